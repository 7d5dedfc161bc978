//! Holding a step at a known point, which it cannot be told through any file or socket.

use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::conformance::{eventually, unique_sleep};
use crate::fixture::Output;

pub struct Gate(String);

impl Gate {
    pub fn new() -> Self {
        Self(unique_sleep())
    }

    /// The shell command that waits here.
    pub fn wait(&self) -> String {
        format!("{} || true", self.0)
    }

    fn waiting(&self) -> Vec<Pid> {
        let wanted = self.0.replace(' ', "\0") + "\0";
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        processes
            .filter(|found| {
                std::fs::read(found.path().join("cmdline")).is_ok_and(|line| line == wanted.as_bytes())
            })
            .filter_map(|found| Pid::from_raw(found.file_name().to_str()?.parse().ok()?))
            .collect()
    }

    #[track_caller]
    pub fn holds(&self, steps: usize) {
        eventually(&format!("{steps} steps wait at the gate"), || self.waiting().len() == steps);
    }

    pub fn count(&self) -> usize {
        self.waiting().len()
    }

    pub fn open_for_one(&self) {
        self.waiting()
            .into_iter()
            .take(1)
            .for_each(|pid| kill_process(pid, Signal::TERM).unwrap_or_default());
    }

    /// Lets the steps that wait go on.
    pub fn open(&self) {
        self.waiting().into_iter().for_each(|pid| kill_process(pid, Signal::TERM).unwrap_or_default());
    }
}

/// A command that runs while the test goes on, and is killed if the test ends first.
pub struct Started(Option<Child>);

impl Started {
    /// It must print less than a pipe holds.
    pub fn new(command: &mut Command) -> Self {
        Self(Some(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()))
    }

    pub fn finish(mut self) -> Output {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }

    pub fn send(&self, signal: Signal) {
        kill_process(Pid::from_child(self.0.as_ref().unwrap()), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.as_mut().unwrap().try_wait().unwrap().is_some()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            drop(child.kill().and_then(|()| child.wait()));
        }
    }
}
