//! The causes that a step is rid of by default, with real tools. nvcc's are in `nvcc`.

mod gcc;
mod packaging;
mod pip;
mod preload;

use crate::conformance::{Runner, Runtime};
use crate::fixture::Project;

/// A project of one step, with more `keys`. All that `script` prints, errors too, becomes its output.
fn project(lock: &str, keys: &str, script: &str) -> Project {
    Project::new(&format!(
        "lock = '{lock}'\n[step.s]\noutputs = ['report']\n{keys}\nrun = '''
exec 3>&2 > report 2>&1; trap 'test $? = 0 || cat /src/report >&3' EXIT
{script}\n'''"
    ))
}

#[track_caller]
fn report_on(runner: &Runner, project: &Project) -> String {
    runner.hermetic(project, &["build", "--no-cache"]).succeeds();
    project.read("hermetic-out/s/report")
}

#[track_caller]
fn report(project: &Project) -> String {
    report_on(&Runtime::Native.runner(), project)
}

/// The report, which two builds must agree on.
#[track_caller]
fn steady_report(project: &Project) -> String {
    let first = report(project);
    assert_eq!(first, report(project));
    first
}
