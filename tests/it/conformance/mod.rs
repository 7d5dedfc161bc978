//! One suite for what a step sees, run through the binary on every runtime.

mod caches;
mod endings;
mod failed;
mod isolation;
mod jobserver;
mod leftovers;
mod limits;
mod ordinary;
mod paths;
mod runtimes;
mod secrets;
mod service;
mod shell;
mod view;

pub use runtimes::{Runner, Runtime, eventually, find_process, is_running, need_docker, unique_sleep};
pub use service::Service;

use crate::fixture::Project;

/// Makes a test of each function for each runtime.
macro_rules! on_every_runtime {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            crate::conformance::on_every_runtime!(@each $test: native Native, copy NativeCopy, docker Docker, podman Podman);
        })+
    };
    (@each $test:ident: $($name:ident $runtime:ident),+) => {
        $(#[apply(test!)]
        fn $name() {
            super::$test(&crate::conformance::Runtime::$runtime.runner());
        })+
    };
}
pub(crate) use on_every_runtime;

/// A project on the shell toolchain whose step `probe` runs `script`, with more `keys` after it.
/// What the script prints becomes its output, and `refused` fails the step if its command works.
fn probe(script: &str, keys: &str) -> Project {
    Project::new(&format!(
        r#"lock = "shell.lock"
[step.probe]
outputs = ["report"]
run = '''
refused() {{ if ("$@") >/dev/null 2>&1; then echo "allowed: $*" >&2; exit 1; fi; }}
report=$(
set -e
{script}
)
echo "$report" > /src/report
'''
{keys}"#
    ))
}

const REPORT: &str = "hermetic-out/probe/report";

/// Builds a `probe` project, and returns what its script printed.
#[track_caller]
fn report(runner: &Runner, project: &Project) -> String {
    runner.hermetic(project, &["build"]).succeeds();
    project.read(REPORT)
}
