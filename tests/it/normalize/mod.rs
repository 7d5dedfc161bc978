//! Archives among a step's outputs, made and then checked by programs that are not ours.

mod access;
mod checksums;
mod cpio;
mod in_the_field;
mod layout;
mod left_alone;
mod libraries;
mod python;
mod tars;
mod test_data;
mod times;
mod zips;

use crate::fixture::{Output, Project};

const COPY: &str = r#"lock = "shell.lock"
[step.s]
run = "cp -R in out"
inputs = ["in"]
outputs = ["out"]
"#;

/// What two runs of a build could differ in. `$OWNER` is root or the step's user, and `$ORDER` sorts a list of names one way or the other.
const CIRCUMSTANCES: [&str; 2] = [
    "umask 022; export TZ=UTC WHEN='2021-03-04 05:06:08' NUMBER=11 OWNER=0 ORDER=sort THREADS=1",
    "umask 002; export TZ=JST-9 WHEN='2024-10-11 12:13:14' NUMBER=22 OWNER=1000 ORDER='sort -r' THREADS=2",
];

/// `age` gives files the circumstances' time, and `list` names a folder's files in their order.
const PRELUDE: &str = r#"
age() { find "$@" -exec touch -h -d "$WHEN" {} +; }
list() { find "$@" | $ORDER; }
mkdir in work; cd work
"#;

/// A project whose step passes on what `script` wrote to `../in`, from the folder `work` on the host.
/// The results will be in `out`.
fn project(circumstances: &str, script: &str) -> Project {
    let project = Project::new(COPY);
    project.sh(&format!("ln -s hermetic-out/s/out out\n{circumstances}\n{PRELUDE}{script}"));
    project
}

fn build(script: &str) -> (Project, Output) {
    let project = project(CIRCUMSTANCES[0], script);
    let output = project.hermetic(&["build"]);
    (project, output)
}

/// Like `build`, for a build that must succeed.
#[track_caller]
fn built(script: &str) -> Project {
    let (project, output) = build(script);
    output.succeeds();
    project
}

/// Builds under both circumstances. Every file must differ as it was made, and none as it came out.
#[track_caller]
fn same_either_way(script: &str) -> Project {
    let [one, other] = CIRCUMSTANCES.map(|circumstances| project(circumstances, script));
    for project in [&one, &other] {
        let output = project.hermetic(&["build"]).succeeds();
        assert!(!output.stderr.contains("left as it is"), "{}", output.stderr);
    }
    for file in std::fs::read_dir(one.path("in")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        let alike = |folder| {
            let [one, other] = [&one, &other].map(|project| std::fs::read(project.path(folder).join(&name)));
            one.unwrap() == other.unwrap()
        };
        assert!(!alike("in"), "{name} was the same to begin with");
        assert!(alike("out"), "{name} still differs");
    }
    other
}
