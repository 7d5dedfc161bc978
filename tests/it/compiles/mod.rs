//! The compile cache, with real compilers. A build from it is held against one with `--no-cache`.

mod hard_cases;
mod memory;
mod other_compilers;
mod random;
mod reports;

use crate::conformance::Runner;
use crate::fixture::{Output, Project};

/// Its step `c` runs `build.sh`, and publishes `out`.
pub fn project(lock: &str, script: &str) -> Project {
    let project = Project::new(&format!(
        "lock = '{lock}'\n[step.c]\noutputs = ['out']\nrun = 'mkdir out; . ./build.sh'\n"
    ));
    project.write("build.sh", script);
    project
}

/// The hits, the misses and the uncached compiles of a `build --json`.
#[track_caller]
pub fn counts(built: &Output) -> [u64; 3] {
    let counts = &built.json()["jobs"][0]["compiles"];
    ["hits", "misses", "uncached"].map(|name| counts[name].as_u64().unwrap())
}

/// Runs the step, whether or not it is up to date.
#[track_caller]
fn build(runner: &Runner, project: &Project) -> Output {
    project.sh("echo >>builds");
    runner.hermetic(project, &["build", "--json", "-v"]).succeeds()
}

/// The same, and asserts that a clean build gives the same files and receipt.
#[track_caller]
fn build_as_if_clean(runner: &Runner, project: &Project) -> Output {
    let built = build(runner, project);
    let clean = runner.hermetic(project, &["build", "--json", "--no-cache", "--out", "../clean"]).succeeds();
    assert_eq!(counts(&clean), [0; 3]);
    project.sh("diff -r hermetic-out/c ../clean/c; cmp hermetic-out/receipt.json ../clean/receipt.json");
    built
}
