//! Nothing hangs: waits are explained, and signals and timeouts end a build whatever its output does.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::gate::{Gate, Started};
use crate::conformance::eventually;
use crate::engine::tiny;
use crate::fixture::{BINARY, Project};

/// Nothing reads its output.
fn unread(project: &Project) -> Child {
    project.command(&["build", "--json"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn exit_code(mut child: Child) -> Option<i32> {
    eventually("the build ends", || child.try_wait().unwrap().is_some());
    child.wait().unwrap().code()
}

#[apply(test!)]
fn a_timeout_ends_a_build_whose_output_is_not_read() {
    let project = tiny::project("run = 'yes'\ntimeout = 1");
    assert_eq!(exit_code(unread(&project)), Some(1));
}

#[apply(test!)]
fn a_signal_ends_a_build_whose_output_is_not_read() {
    let gate = Gate::new();
    let project = tiny::project(&format!("run = 'yes & sleep 1; {}'", gate.wait()));
    let child = unread(&project);
    gate.holds(1);
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(exit_code(child), Some(143));
    gate.holds(0);
}

#[apply(test!)]
fn a_slow_reader_loses_nothing() {
    let project = tiny::project("run = 'seq 50000; touch made'\ntimeout = '1h'");
    let child = unread(&project);
    std::thread::sleep(std::time::Duration::from_secs(3));
    let stderr = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert_eq!(stderr.lines().filter(|line| line.starts_with("main | ")).count(), 50000);
}

#[apply(test!)]
fn a_hangup_ends_a_build_unless_it_is_under_nohup() {
    for (launcher, code) in [("nohup", 0), ("env --default-signal=HUP", 129)] {
        let gate = Gate::new();
        let project = tiny::project(&format!("run = '{}; touch made'", gate.wait()));
        let mut command = Command::new("env");
        command
            .args(launcher.split(' '))
            .args([BINARY, "build"])
            .current_dir(&project.dir)
            .stdin(Stdio::null());
        let started = Started::new(
            command.envs(project.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?)))),
        );
        gate.holds(1);
        started.send(Signal::HUP);
        std::thread::sleep(std::time::Duration::from_millis(300));
        gate.open();
        started.finish().exits(code);
    }
}

#[apply(test!)]
fn a_wait_names_the_process_that_it_waits_for() {
    let project = tiny::project("run = 'touch made'");
    project.hermetic(&["build"]).succeeds();
    for (held, what) in [("../cache/v1/locks/gate", "the cache"), ("hermetic-out", "the output folder")] {
        let lock = File::open(project.path(held)).unwrap();
        lock.lock().unwrap();
        let mut child = unread(&project);
        let line = BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        let holder = format!("held by process {} (", std::process::id());
        assert!(line.contains(&format!("waiting for {what}")) && line.contains(&holder), "{line}");
        lock.unlock().unwrap();
        assert_eq!(exit_code(child), Some(0));
    }
}

#[apply(test!)]
fn builds_with_different_caches_publish_one_at_a_time() {
    let step = "run = 'mkdir made; for i in $(seq 200); do echo >made/{{v}}$i; done'\n[options]\nv = 'a'";
    let project = tiny::project(step);
    for _ in 0..12 {
        let start = |v| {
            Started::new(&mut project.command(&[
                "--cache-dir",
                &format!("../{v}"),
                "build",
                "--set",
                &format!("v={v}"),
            ]))
        };
        for started in ["a", "b"].map(start) {
            started.finish().succeeds();
        }
        project.hermetic(&["verify"]).succeeds();
        project.sh("rm -r hermetic-out");
    }
}

#[apply(test!)]
fn builds_that_fail_together_each_report_their_own_failure() {
    let step =
        "run = 'for i in $(seq 200); do echo >$i; done; echo {{v}} | tee v; exit 1'\n[options]\nv = 'a'";
    let project = tiny::project(step);
    for _ in 0..10 {
        let start = |v| (v, Started::new(&mut project.command(&["build", "--set", &format!("v={v}")])));
        for (v, started) in ["a", "b", "c"].map(start) {
            assert!(!started.finish().exits(1).says(&format!("  | {v}")).stderr.contains("cannot"));
        }
    }
    let log = project.hermetic(&["log"]).succeeds().stdout;
    assert_eq!(project.hermetic(&["shell", "--failed", "--", "cat", "v"]).succeeds().stdout, log);
}

#[apply(test!)]
fn log_shows_the_run_that_was_cut_short() {
    for signal in [Signal::TERM, Signal::KILL] {
        let (gate, project) = (Gate::new(), tiny::project("run = 'echo old; touch made'"));
        project.hermetic(&["build"]).succeeds();
        tiny::set_step(&project, &format!("run = 'echo new; {}; touch made'", gate.wait()));
        let started = Started::new(&mut project.command(&["build"]));
        gate.holds(1);
        eventually("the log is there", || project.hermetic(&["log"]).stdout == "new\n");
        started.send(signal);
        started.finish();
        assert_eq!(project.hermetic(&["log"]).succeeds().says("has not come to its end").stdout, "new\n");
    }
}

#[apply(test!)]
fn log_does_not_pass_an_earlier_run_off_as_this_one() {
    let steps = "needs = ['first']\nrun = 'echo {{v}}; touch made'\n[step.first]\nrun = 'test -e a'\n[options]\nv = 'a'";
    let project = tiny::project(steps);
    project.write("a", "").hermetic(&["build"]).succeeds();
    project.hermetic(&["build", "--set", "v=b"]).succeeds();
    project.hermetic(&["log", "main"]).prints("b").says("other inputs");
    project.hermetic(&["log", "main", "--set", "v=a"]).prints("a").says("cached result");
    project.hermetic(&["log", "main", "--set", "v=c"]).exits(2).says("has not run");
    project.sh("rm a");
    project.hermetic(&["build"]).exits(1);
    project.hermetic(&["log", "main"]).exits(2).says("before `main` could run");
}
