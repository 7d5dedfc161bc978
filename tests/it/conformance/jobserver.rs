//! Steps that run together share the cores, and the last one gets them all. Jobs are counted while they wait at gates.

use std::thread::available_parallelism;
use std::time::Duration;

use super::{Runner, Runtime, eventually, on_every_runtime};
use crate::build::gate::{Gate, Started};
use crate::fixture::Project;
use crate::harness::skip;

on_every_runtime!(make_follows_its_share);

fn cores() -> usize {
    let cores = available_parallelism().unwrap().get();
    if cores < 2 { skip("this machine has one core") } else { cores }
}

/// Opens `gate` until the build ends, which it must do well.
fn finish(mut build: Started, gates: &[&Gate]) {
    eventually("the build has ended", || {
        gates.iter().for_each(|gate| gate.open());
        build.has_ended()
    });
    build.finish().succeeds();
}

/// A Makefile with more independent jobs than cores, which run `job`.
fn write_jobs(project: &Project, job: &str) {
    let names = Vec::from_iter((0..10 * cores()).map(|n| format!("t{n}")));
    project.write("Makefile", format!("all: {0}\n{0}:\n\t@{job}\n", names.join(" ")));
}

/// Builds the step `run` beside another, which ends first. `prepare` writes jobs that wait at the gate that it is given.
fn grows_to_every_core(runner: &Runner, lock: &str, run: &str, prepare: impl Fn(&Project, &Gate)) {
    let (jobs, other) = (Gate::new(), Gate::new());
    let project = Project::new(&format!(
        "lock = '{lock}'\n[step.long]\nrun = '''{run}'''\n[step.short]\nrun = '{}'",
        other.wait()
    ));
    prepare(&project, &jobs);
    let build = Started::new(&mut runner.command(&project, &["build", "-j", "2"]));
    other.holds(1);
    jobs.holds(cores().div_ceil(2));
    other.open();
    if run.contains("Ninja") {
        // It looks for tokens only when a job ends.
        eventually("Ninja has every core", || {
            jobs.open_for_one();
            eventually("another job has started", || jobs.count() > 0);
            std::thread::sleep(Duration::from_secs(1));
            jobs.count() == cores()
        });
    }
    jobs.holds(cores());
    finish(build, &[&jobs]);
}

fn make_follows_its_share(runner: &Runner) {
    let (jobs, first, second) = (Gate::new(), Gate::new(), Gate::new());
    // `first` takes every token that it can get, and dies with them.
    let project = Project::new(&format!(
        "lock = 'shell.lock'\n[step.long]\nrun = 'make -sj$JOBS'
        [step.first]\nrun = 'cat /.hermetic/jobserver & {}'\n[step.second]\nrun = '{}'",
        first.wait(),
        second.wait()
    ));
    write_jobs(&project, &jobs.wait());
    let build = Started::new(&mut runner.command(&project, &["build", "-j", "3"]));
    first.holds(1);
    second.holds(1);
    jobs.holds(cores().div_ceil(3));
    first.open();
    jobs.holds(cores().div_ceil(2));
    second.open();
    jobs.holds(cores());
    finish(build, &[&jobs]);
}

#[apply(test!)]
fn only_a_make_that_is_asked_for_the_default_joins() {
    let other = cores() + 7;
    let cases = [
        ("make -j$JOBS", true),
        ("make -j$JOBS 2>&1", true),
        ("make -k --jobs $JOBS -f Makefile", true),
        ("make --jobs=$JOBS A=1", true),
        ("MAKEFLAGS=\"s -j$JOBS -- A=1\" make", true),
        ("make", false),
        ("make -j1", false),
        ("MAKEFLAGS=-j$JOBS make -j1", false),
        (&format!("make -j{other}"), false),
        ("env", false),
    ];
    let each = cases.iter().enumerate().map(|(index, (run, _))| format!("{run} > seen{index}\n"));
    let own = "run = 'make -j$JOBS > seen; echo JOBS=$JOBS >> seen'\noutputs = ['seen']";
    let project = Project::new(&format!(
        "lock = 'shell.lock'\n[step.a]\nrun = '''{}'''\noutputs = ['seen*']
        [step.set]\nenv.JOBS = 2\n{own}\n[step.flags]\nenv.MAKEFLAGS = '-j{}'\n{own}\n[step.stable]\nstabilize = ['cores']\n{own}",
        String::from_iter(each),
        cores()
    ));
    project.write("Makefile", "all:\n\t@echo \"$(MAKEFLAGS) A=$(A).\"\n");
    project.hermetic(&["build", "-j", "4"]).succeeds();
    for (index, (run, joins)) in cases.iter().enumerate() {
        let seen = project.read(&format!("hermetic-out/a/seen{index}"));
        assert_eq!(seen.contains("/.hermetic/jobserver"), *joins, "{run}: {seen}");
        assert_eq!(seen.contains(" A=1."), run.contains("A=1"), "{run}: {seen}");
    }
    for step in ["set", "flags", "stable"] {
        assert!(!project.read(&format!("hermetic-out/{step}/seen")).contains("/.hermetic"), "{step}");
    }
    assert!(project.read("hermetic-out/stable/seen").ends_with("JOBS=1\n"));
}

#[apply(test!)]
fn ninja_joins_under_cmake_and_hides_the_jobserver_from_its_commands() {
    let run = "cmake -B /tmp/build -G Ninja; cmake --build /tmp/build -j \"$JOBS\"";
    grows_to_every_core(&Runtime::Native.runner(), "cmake.lock", run, |project, gate| {
        project.write("job", format!("test -z \"$MAKEFLAGS\" || exit; {}", gate.wait()));
        let targets = format!(
            "foreach(n RANGE {})\nadd_custom_target(t${{n}} ALL sh /src/job)\nendforeach()",
            20 * cores()
        );
        project.write(
            "CMakeLists.txt",
            format!("cmake_minimum_required(VERSION 3.20)\nproject(p NONE)\n{targets}"),
        );
    });
}

#[apply(test!)]
#[ignore = "slow: it needs the Rust toolchain"]
fn cargo_joins() {
    let run = "cargo build --offline -j \"$JOBS\" 2> log; ! grep ignoring log";
    grows_to_every_core(&Runtime::Native.runner(), "rust.lock", run, |project, gate| {
        project.write("Cargo.toml", "[workspace]\nresolver = '2'\nmembers = ['c*']");
        for name in (0..20 * cores()).map(|n| format!("c{n}")) {
            project.write(
                &format!("{name}/Cargo.toml"),
                format!("[package]\nname = '{name}'\nedition = '2021'"),
            );
            project.write(&format!("{name}/src/lib.rs"), "");
        }
        let wrapper = format!("#!/bin/sh\ncase \"$*\" in *lib.rs*) {};; esac\nexec \"$@\"", gate.wait());
        project.write("wrapper", wrapper).write(".cargo/config.toml", "build.rustc-wrapper = '/src/wrapper'");
        project.sh("chmod +x wrapper");
    });
}

#[apply(test!)]
#[ignore = "slow: it locks toolchains"]
fn older_makes_join() {
    for version in ["4.2.1", "4.3"] {
        grows_to_every_core(&Runtime::Native.runner(), "old.lock", "make -j$JOBS", |project, gate| {
            let packages = format!("['sysroot_linux-64=2.17', 'bash', 'coreutils', 'make={version}']");
            project.write("old.toml", format!("[conda]\nbase = {packages}"));
            project.hermetic(&["lock", "old.toml"]).succeeds();
            write_jobs(project, &gate.wait());
        });
    }
}
