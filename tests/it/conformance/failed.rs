//! `hermetic shell --failed` has all that the step left.

use super::{Runner, on_every_runtime};
use crate::build::project;

on_every_runtime!(every_folder_is_kept_however_the_step_failed);

const WRITE: &str = "mkdir /tmp/build dist; mkfifo /tmp/pipe; rm given
    for file in /tmp/build/a /var/tmp/b ~/.c d dist/e; do echo $file > $file; done";
const READ: &str =
    "cat /tmp/build/a /var/tmp/b ~/.c d dist/e; ls -A; stat -c %a /tmp; echo more >> /tmp/build/a";
const LEFT: &str = "/var/tmp/b\n/home/hermetic/.c\nd\ndist/e\nd\ndist\n1777\n";

fn every_folder_is_kept_however_the_step_failed(runner: &Runner) {
    for (ending, keys, message) in [
        ("exit 1", "", "exit code 1"),
        ("true", "outputs = ['dist', 'missing']", "made no file"),
        ("true", "outputs = ['**/missing']", "made no file"),
        ("sleep 900", "timeout = 5", "timed out"),
    ] {
        let project = project(&format!("[step.a]\nrun = '''{WRITE}; {ending}'''\n{keys}"));
        project.write("given", "");
        runner.hermetic(&project, &["build"]).exits(1).says(message);
        let look = ["shell", "--failed", "--", "sh", "-ec", READ];
        assert_eq!(runner.hermetic(&project, &look).succeeds().stdout, format!("/tmp/build/a\n{LEFT}"));
        // The runtime that has the files is used, without being named.
        let mut again = project.command(&look);
        again.envs(
            runner.command(&project, &look).get_envs().filter_map(|(name, value)| Some((name, value?))),
        );
        assert_eq!(crate::fixture::run(&mut again).succeeds().stdout, format!("/tmp/build/a\nmore\n{LEFT}"));
    }
}

#[apply(test!)]
fn what_was_left_in_tmp_counts_towards_the_size_of_the_cache() {
    let project = project("[step.a]\nrun = 'head -c 20000000 /dev/urandom > /tmp/large; exit 1'");
    project.hermetic(&["build"]).exits(1);
    let info = project.hermetic(&["cache", "info", "--json"]).succeeds().json();
    let sources = info["kinds"].as_array().unwrap().iter().find(|share| share["kind"] == "sources").unwrap();
    assert!(sources["bytes"].as_u64().unwrap() >= 20_000_000, "{info}");
}
