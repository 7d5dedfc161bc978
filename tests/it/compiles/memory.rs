//! Compiles that do not fit side by side.

use super::{counts, project};
use crate::conformance::{Runner, Runtime, on_every_runtime};
use crate::fixture::Project;
use crate::harness::need_root;

on_every_runtime!(compiles_are_held_back_and_a_killed_one_runs_alone);

/// `make -j8` of compiles that each hold so many megabytes for a while, in a script around the assembler.
fn hungry(count: usize, megabytes: usize) -> Project {
    need_root("making cgroups");
    let project = project("gcc12.lock", "make -j8; cat *.o | wc -c >out/size");
    project.write("Makefile", "all: $(patsubst %.c,%.o,$(wildcard *.c))\n%.o: %.c ; gcc -B. -c $<\n");
    let hold = format!(
        "LC_ALL=C; for ((n = 0; n < {megabytes}; n++)); do printf -v held$n %1000000s; done; for ((n = 0; n < 99999; n++)); do :; done"
    );
    project.write("as", format!("#!/bin/bash\n{hold}\nexec as \"$@\"\n")).sh("chmod +x as");
    project.sh(&format!("for number in $(seq {count}); do echo 'int a;' >$number.c; done"));
    project
}

fn compiles_are_held_back_and_a_killed_one_runs_alone(runner: &Runner) {
    let (project, args) = (hungry(3, 440), ["build", "--json", "--max-memory", "600M"]);
    let first = runner.hermetic(&project, &args).succeeds().says("it will run again alone");
    assert_eq!(counts(&first), [0, 3, 0]);
    project.sh("for source in *.c; do echo 'int b;' >$source; done");
    let second = runner.hermetic(&project, &args).succeeds();
    assert!(counts(&second) == [0, 3, 0] && !second.stderr.contains("killed"), "{}", second.stderr);
}

#[apply(test!)]
fn eight_compiles_of_280_megabytes_fit_in_700_only_with_the_cache() {
    let (project, native) = (hungry(8, 280), Runtime::Native.runner());
    native
        .hermetic(&project, &["build", "--no-cache", "--max-memory", "700M"])
        .exits(1)
        .says("for lack of memory");
    native.hermetic(&project, &["build", "--max-memory", "700M"]).succeeds();
}

#[apply(test!)]
fn a_compile_that_does_not_fit_alone_fails_and_is_not_kept() {
    let (project, native) = (hungry(1, 200), Runtime::Native.runner());
    native.hermetic(&project, &["build", "--max-memory", "100M"]).exits(1).says("for lack of memory");
    assert_eq!(counts(&native.hermetic(&project, &["build", "--json"]).succeeds()), [0, 1, 0]);
}
