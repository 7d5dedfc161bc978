//! No container or volume outlives a build, and an engine's death is not the step's fault.

use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{dockerd, on_own_engines, tiny};
use crate::conformance::{Runner, Runtime, Service, eventually, is_running, unique_sleep};
use crate::fixture::{Output, Project};

on_own_engines!(
    nothing_is_left,
    the_dead_are_swept_and_the_living_spared,
    a_killed_container_is_no_failed_step
);

/// A build whose step has started, and waits.
struct Waiting {
    build: Child,
    sleep: String,
}

impl Waiting {
    fn start(engine: &Service, project: &Project) -> Self {
        let sleep = unique_sleep();
        tiny::set_step(project, &format!("run = '/bin/{sleep}'"));
        let sleep = format!("/bin/{sleep}");
        let mut build =
            Runner::on(engine).command(project, &["build"]).stderr(Stdio::piped()).spawn().unwrap();
        eventually("the step runs", || is_running(&sleep) || build.try_wait().unwrap().is_some());
        Self { build, sleep }
    }

    fn send(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.build), signal).unwrap();
    }

    fn output(self) -> Output {
        self.build.wait_with_output().unwrap().into()
    }

    /// The build's only child.
    fn janitor(&self) -> Pid {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.build.id())).unwrap().flatten();
        let children: String =
            tasks.filter_map(|task| std::fs::read_to_string(task.path().join("children")).ok()).collect();
        Pid::from_raw(children.trim().parse().unwrap()).unwrap()
    }
}

fn nothing_is_left(engine: &Service) {
    let project = tiny::project("run = 'touch made'");
    let runner = Runner::on(engine);
    runner.hermetic(&project, &["build"]).succeeds();
    tiny::set_step(&project, "run = 'false'");
    runner.hermetic(&project, &["build"]).exits(1);
    assert_eq!(engine.leftovers(), "");

    let interrupted = Waiting::start(engine, &project);
    assert_ne!(engine.leftovers(), "");
    interrupted.send(Signal::INT);
    interrupted.output().exits(130);
    assert_eq!(engine.leftovers(), "");

    let killed = Waiting::start(engine, &project);
    killed.send(Signal::KILL);
    killed.output();
    eventually("nothing is left", || engine.leftovers().is_empty());
}

fn the_dead_are_swept_and_the_living_spared(engine: &Service) {
    let project = tiny::project("");
    let living = Waiting::start(engine, &project);
    let of_the_living = engine.leftovers();

    let dead = Waiting::start(engine, &project);
    kill_process(dead.janitor(), Signal::KILL).unwrap();
    dead.send(Signal::KILL);
    eventually("the step ends, though nobody removes it", || !is_running(&dead.sleep));
    dead.output();
    assert_ne!(engine.leftovers(), of_the_living);

    tiny::set_step(&project, "run = 'touch made'");
    Runner::on(engine).hermetic(&project, &["build"]).succeeds();
    assert_eq!(engine.leftovers(), of_the_living);
    assert!(is_running(&living.sleep));
    living.send(Signal::TERM);
    living.output().exits(143);
}

fn a_killed_container_is_no_failed_step(engine: &Service) {
    let project = tiny::project("");
    let waiting = Waiting::start(engine, &project);
    engine.docker(&["kill", engine.docker(&["ps", "--quiet"]).trim()]);
    waiting.output().exits(4).says("ended from outside");
    assert_eq!(engine.leftovers(), "");
}

#[apply(test!)]
fn an_engine_that_dies_is_no_failed_step() {
    for signal in ["TERM", "KILL"] {
        let (engine, project) = (dockerd(), tiny::project(""));
        let waiting = Waiting::start(&engine, &project);
        engine.signal_dockerd(signal);
        waiting.output().exits(4).says("engine");
    }
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn nothing_is_left_after_a_kill_at_any_moment() {
    for engine in &[dockerd(), Service::podman()] {
        let project = tiny::project("run = 'touch made'");
        let mut build = Runner::on(engine).command(&project, &["build", "--no-cache"]);
        // Later and later, until a build gets to its end.
        for delay in (0..).step_by(15).map(Duration::from_millis) {
            let mut build = build.stderr(Stdio::null()).spawn().unwrap();
            std::thread::sleep(delay);
            build.kill().unwrap();
            if let Some(code) = build.wait().unwrap().code() {
                assert_eq!(code, 0);
                break;
            }
            eventually("nothing is left", || engine.leftovers().is_empty());
        }
    }
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_silent_step_is_not_cut_off() {
    std::thread::scope(|scope| {
        for runner in [Runtime::Docker, Runtime::Podman].map(Runtime::runner) {
            scope.spawn(move || {
                let project = Project::new("lock = 'shell.lock'\n[step.main]\nrun = 'sleep 310; echo awake | tee made'\noutputs = ['made']");
                runner.hermetic(&project, &["build"]).succeeds().says("awake");
            });
        }
    });
}
