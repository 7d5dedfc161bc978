//! What a build on the host left in the source is made anew.

use super::{Runner, on_every_runtime};
use crate::fixture::Project;

on_every_runtime!(a_program_and_its_objects_are_out_of_date);

fn a_program_and_its_objects_are_out_of_date(runner: &Runner) {
    let project = Project::new(
        "lock = 'shell.lock'\n[step.it]\nrun = 'make'\noutputs = ['bin', 'header']\noptional-outputs = ['extra']",
    );
    project.write(
        "Makefile",
        "all: bin/app extra\nbin/app: app.o\n\tcp $< $@\napp.o extra: app.c\n\tcp $< $@\n",
    );
    project.write("app.c", "source").write("header", "source");
    ["app.o", "bin/app", "extra"].iter().for_each(|name| _ = project.write(name, "host"));
    runner.hermetic(&project, &["build"]).succeeds();
    for name in ["bin/app", "extra", "header"] {
        assert_eq!(project.read(&format!("hermetic-out/it/{name}")), "source", "{name}");
    }
}
