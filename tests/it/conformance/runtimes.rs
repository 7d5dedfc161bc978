//! The runtimes that this machine has, and running the binary on one of them.

use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::Service;
use crate::fixture::{Output, Project, run};
use crate::harness::{need, skip};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Native,
    /// Native, with a copy of the source in place of an overlay.
    NativeCopy,
    /// The machine's own engine.
    Docker,
    /// A service that all the tests in this process share.
    Podman,
}

impl Runtime {
    /// Skips the test if this machine lacks the runtime.
    pub fn runner(self) -> Runner {
        static PODMAN: OnceLock<Service> = OnceLock::new();
        match self {
            Self::Native => Runner { flag: "native", env: None },
            Self::NativeCopy => Runner { flag: "native", env: Some(("HERMETIC_SOURCE_MODE", "copy".into())) },
            Self::Docker => {
                need_docker();
                Runner { flag: "docker", env: None }
            }
            Self::Podman => Runner::on(PODMAN.get_or_init(Service::podman)),
        }
    }
}

/// Skips the test unless the machine's own engine answers.
pub fn need_docker() {
    need(&["docker"]);
    if run(Command::new("docker").arg("version")).code != Some(0) {
        skip("no Docker engine answers");
    }
}

pub struct Runner {
    flag: &'static str,
    env: Option<(&'static str, String)>,
}

impl Runner {
    pub fn on(service: &Service) -> Self {
        Self { flag: "docker", env: Some(("DOCKER_HOST", service.address())) }
    }

    /// As `Project::command`, on this runtime. `args` start with a command that takes `--runtime`.
    pub fn command(&self, project: &Project, args: &[&str]) -> Command {
        let mut command = project.command(&[&[args[0], "--runtime", self.flag], &args[1..]].concat());
        command.envs(self.env.clone());
        command
    }

    pub fn hermetic(&self, project: &Project, args: &[&str]) -> Output {
        run(&mut self.command(project, args))
    }
}

/// Waits for `condition`; the limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(600);
    while !condition() {
        assert!(Instant::now() < deadline, "it never came to pass that {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// A command that waits for a quarter of an hour, and that no other process runs.
pub fn unique_sleep() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("sleep 900.{:07}{:03}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

/// The process on this machine that has exactly the words of `command` as its arguments.
pub fn find_process(command: &str) -> Option<Pid> {
    let wanted = command.replace(' ', "\0") + "\0";
    let mut processes = std::fs::read_dir("/proc").unwrap().flatten();
    let found = processes.find(|process| {
        std::fs::read(process.path().join("cmdline")).is_ok_and(|line| line == wanted.as_bytes())
    });
    Pid::from_raw(found?.file_name().to_str()?.parse().ok()?)
}

pub fn is_running(command: &str) -> bool {
    find_process(command).is_some()
}
