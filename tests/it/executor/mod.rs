//! `build --executor`, on a real `buildbox-casd` whose runner makes the input root a job's `/`.

#![cfg(target_os = "linux")]

mod caching;
mod connection;
mod endings;
mod other_services;
mod receipts;
mod tls;
mod toolchains;
mod usage;

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::casd::Casd;
use crate::fixture::{Output, Project, lasting_cache, run};
use crate::harness::need;

/// It prints something new each time that it really runs.
const NONCE: &str = "cat /proc/sys/kernel/random/uuid";

/// A server whose workers have the tests' lasting cache at `/cache`.
fn cluster(more: &[&str]) -> Casd {
    need(&["buildbox-run", "bwrap"]);
    let path = std::env::var_os("PATH").unwrap();
    let runner = std::env::split_paths(&path).map(|dir| dir.join("buildbox-run")).find(|file| file.is_file());
    fs::create_dir_all(lasting_cache()).unwrap();
    let runner = format!("--buildbox-run={}", runner.unwrap().display());
    let mount = format!("--runner-arg=--bind-mount={}:/cache", lasting_cache().display());
    // Under root, bubblewrap masks parts of /proc. The kernel gives a step its own only if a whole one is in view.
    let whole_proc = "--runner-arg=--bind-mount=/proc:/whole-proc";
    Casd::with(&[&[&runner[..], &mount, whole_proc], more].concat())
}

/// The user's configuration for the service at `url`; `more` are further keys of its table.
fn configure(project: &Project, url: &str, more: &str) {
    let platform = "platform = { unixUID = '1000', unixGID = '1000' }";
    project.write("../config.toml", format!("[executor.'{url}']\n{platform}\n{more}\n"));
}

/// A project whose jobs find their toolchain assembled in the workers' cache.
fn client(casd: &Casd, manifest: &str) -> Project {
    client_of(&casd.url, manifest)
}

fn client_of(url: &str, manifest: &str) -> Project {
    let project = Project::new(manifest);
    configure(&project, url, "worker-cache = '/cache'");
    project
}

fn command(project: &Project, casd: &Casd, args: &[&str]) -> Command {
    project.command(&[&["build", "--executor", &casd.url], args].concat())
}

fn build(project: &Project, casd: &Casd, args: &[&str]) -> Output {
    run(&mut command(project, casd, args))
}

fn spawn(project: &Project, casd: &Casd) -> Child {
    command(project, casd, &[]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// A place in a step's script where it waits until the test lets it go on.
struct Gate(String);

impl Gate {
    fn new() -> Self {
        let unique = fs::read_to_string("/proc/sys/kernel/random/uuid").unwrap();
        Self(format!("600.{}", u64::from_str_radix(&unique.trim()[24..], 16).unwrap()))
    }

    fn script(&self) -> String {
        format!("sleep {} || true", self.0)
    }

    fn waiter(&self) -> Option<Pid> {
        let wanted = format!("sleep\0{}\0", self.0);
        let mut processes = fs::read_dir("/proc").unwrap().flatten();
        let found = processes
            .find(|entry| fs::read(entry.path().join("cmdline")).is_ok_and(|line| line == wanted.as_bytes()));
        Pid::from_raw(found?.file_name().to_str()?.parse().ok()?)
    }

    #[track_caller]
    fn reached(&self, build: &mut Child) -> Pid {
        eventually("the step runs", || {
            if build.try_wait().unwrap().is_some() {
                panic!("the build ended: {}", std::io::read_to_string(build.stderr.take().unwrap()).unwrap());
            }
            self.waiter()
        })
    }

    fn open(&self) {
        kill_process(self.waiter().expect("the step waits"), Signal::TERM).unwrap();
    }
}

/// The limit is there to end a hang.
#[track_caller]
fn eventually<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(300), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}
