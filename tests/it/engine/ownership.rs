//! What an engine makes belongs to the caller, who can remove all of it.

use std::os::unix::process::CommandExt;
use std::process::Command;

use super::{dockerd, tiny};
use crate::conformance::{Runner, Service};
use crate::fixture::{BINARY, run};

#[apply(test!)]
fn with_an_engine_that_runs_as_root() {
    all_belongs_to_the_caller(&dockerd());
}

#[apply(test!)]
fn with_a_rootless_engine() {
    all_belongs_to_the_caller(&Service::rootless_podman());
}

fn all_belongs_to_the_caller(engine: &Service) {
    let script = "mkdir -p made/closed; id -u > made/closed/file; chmod 500 made/closed";
    let project = tiny::project("");
    let nobody = Service::NOBODY;
    std::fs::copy(BINARY, project.outside("hermetic")).unwrap();
    for (ending, code) in [("chmod 0 made; false", 1), ("true", 0)] {
        tiny::set_step(&project, &format!("run = '{script}; {ending}'"));
        project.sh(&format!("chown -R {nobody}:{nobody} .."));
        let usual = Runner::on(engine).command(&project, &["build"]);
        let mut build = Command::new(project.outside("hermetic"));
        build.args(usual.get_args()).envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
        run(build.current_dir(&project.dir).uid(nobody).gid(nobody)).exits(code);
        assert_eq!(project.sh(&format!("find .. ! -user {nobody} -o ! -group {nobody}")).stdout, "");
    }
    assert_eq!(project.read("hermetic-out/main/made/closed/file"), "1000\n");
    assert_eq!(engine.leftovers(), "");
}
