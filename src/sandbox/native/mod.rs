//! The native runtime: rootless Linux namespaces, with no daemon.
//!
//! ```text
//! hermetic     this file: sends a `Plan`, relays the console, enforces the timeout
//!  └ monitor   this binary again, with one thread: makes the namespaces, and kills init when the
//!    │         channel to hermetic closes, which is how a cancel, a timeout and `kill -9` all arrive
//!    └ init    process 1: builds the file system, drops its capabilities, starts the step and reaps
//!      └ step
//! ```
//!
//! The kernel kills everything in a PID namespace when its init ends, and only then lets the monitor
//! reap it. So once the monitor has exited, nothing is left.

#![allow(unsafe_code)]

mod cgroup;
mod channel;
mod confine;
mod extra_mounts;
mod failure;
mod frame;
mod init;
mod kernel_files;
mod loopback;
mod monitor;
mod mounts;
mod namespaces;
mod order;
mod plan;
mod rootfs;
mod seccomp;
mod source;
mod terminal;
mod tokens;
mod variation;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Once, OnceLock};
use std::time::Duration;

pub use failure::Failure;
pub use monitor::reenter;
pub use plan::{FOLDER, SourceMode, View, source_mode};

use parking_lot::Mutex;

use self::cgroup::Cgroups;
use self::channel::Channel;
use self::failure::Symptoms;
use self::plan::{Plan, Report};
use super::terminal::Streams;
use super::{Console, Exit, Finished, Limits, Process, Root, Runtime, Variation, Workspace};
use crate::base::{Error, IoContext, Result, remove_tree};
use crate::model::definition::MOUNT_POINTS;
use crate::store::Context;

pub struct Native {
    cx: Context,
    probed: OnceLock<Result<View, Failure>>,
    told_of_copy: Once,
    /// Monitors that have been started and have no plan yet.
    spares: Mutex<Vec<Monitor>>,
}

impl Native {
    pub fn new(cx: &Context) -> Self {
        Self { cx: cx.clone(), probed: OnceLock::new(), told_of_copy: Once::new(), spares: Mutex::default() }
    }

    /// Builds a whole sandbox around an empty root, to learn whether and how one can be had.
    pub fn probe(&self) -> Result<View, Failure> {
        let probe = || {
            let scratch = self.cx.store.scratch()?;
            let (root, source) = (scratch.path().join("root"), scratch.path().join("source/src"));
            for folder in MOUNT_POINTS.iter().map(|point| root.join(&point[1..])).chain([source.clone()]) {
                std::fs::create_dir_all(&folder).cannot("create", &folder)?;
            }
            let mut process =
                Process::new(Root::Draft { dir: root }, Vec::new(), Default::default(), scratch.path());
            process.source = Some(source);
            Ok(launch(&self.cx, None, &process, &mut Console::Capture(&mut |_| {}), |_| {})?.1)
        };
        self.probed.get_or_init(probe).clone()
    }

    /// As `run`, but a denied sandbox, in which nothing has run, is kept apart from other failures.
    pub fn attempt(
        &self,
        cx: &Context,
        process: &Process,
        console: &mut Console<'_>,
    ) -> Result<Finished, Failure> {
        let tell = |view: &View| {
            if let View::Copy { forced_by: Some(reason), sorted: false } = view {
                self.told_of_copy.call_once(|| {
                    cx.events.notice(format!(
                        "/src is a copy whose folders list in no set order, because {reason}; see `hermetic doctor`"
                    ));
                });
            }
        };
        let spare = self.spares.lock().pop();
        Ok(launch(cx, spare, process, console, tell)?.0)
    }
}

impl Runtime for Native {
    fn name(&self) -> &'static str {
        "native"
    }

    fn honours(&self) -> Variation {
        variation::honoured(self.probe().is_ok_and(|view| view.sorted()))
    }

    fn warm_up(&self, limits: Limits) {
        // To set a limit under cgroups v2, hermetic must be alone in its group.
        if !limits.any() {
            let started = Monitor::start();
            self.spares.lock().extend(started.ok());
        }
    }

    fn run(&self, cx: &Context, process: &Process, mut console: Console<'_>) -> Result<Finished> {
        self.attempt(cx, process, &mut console).map_err(Failure::into_error)
    }
}

fn launch(
    cx: &Context,
    spare: Option<Monitor>,
    process: &Process,
    console: &mut Console<'_>,
    on_ready: impl FnOnce(&View),
) -> Result<(Finished, View), Failure> {
    let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
    let (log, log_end) = io::pipe().cannot("create", "a pipe")?;
    let streams = Streams::of(console);
    let fds = match streams {
        Streams::Captured => vec![log_end.as_fd()],
        Streams::Inherited => vec![stdin.as_fd(), stdout.as_fd(), stderr.as_fd()],
        Streams::Terminal => vec![stdin.as_fd(), stderr.as_fd()],
    };
    process.write_preload_list()?;
    let supply = tokens::Supply::start(process);
    let plan = Plan::new(process, supply.as_ref().map(|supply| &supply.mount), streams)?;

    let cgroups = Cgroups::new(process.limits, init::TASKS)?;
    let mut monitor = spare.map_or_else(Monitor::start, Ok)?;
    cgroups.add_process(monitor.child.id())?;
    let channel = monitor.channel.try_clone().cannot("start", "the sandbox")?;
    let _guard = cx.cancel.guard(move || channel.hang_up())?;
    let ready = monitor.prepare(&plan, &fds);
    drop(log_end);
    let (view, fds) = ready.or_else(|failure| {
        monitor.end();
        cx.cancel.check()?;
        cgroups.check(0)?;
        if let Failure::Denied(_) = failure {
            // An engine may be given the same scratch folder next.
            remove_tree(plan.scratch()).cannot("remove", plan.scratch())?;
        }
        Err(failure)
    })?;
    on_ready(&view);
    let mut fds = fds.into_iter();
    let source = fds.next().ok_or_else(|| Error::machine("the sandbox did not hand over /src"))?;

    let mut symptoms = Symptoms::new();
    let mut wait = || monitor.wait(process.timeout);
    let exit = match (console, fds.next()) {
        (Console::Capture(sink), listener) => std::thread::scope(|scope| {
            let on_output = |bytes: &[u8]| {
                symptoms.read(bytes);
                sink(bytes);
            };
            scope.spawn(|| terminal::forward_output(log, on_output));
            match process.compilers.as_ref().zip(listener) {
                Some((compilers, listener)) => compilers.accept_during(listener, wait),
                None => wait(),
            }
        }),
        (Console::Inherit, Some(master)) => {
            terminal::relay(&File::from(master), wait).cannot("set up", "the terminal")?
        }
        (Console::Inherit, None) => wait(),
    };
    cx.cancel.check()?;
    cgroups.check(process.compilers.as_ref().map_or(0, |compilers| compilers.excused.count()))?;
    let exit = exit?;
    for hint in symptoms.hints(exit, plan.root(), matches!(view, View::Overlay { .. })) {
        cx.events.notice(hint);
    }
    Ok((
        Finished { exit, workspace: workspace(&plan, &view, source), copied: view.is_copy(), rest: None },
        view,
    ))
}

/// An overlay outlives its mount namespace for as long as a folder in it is open.
fn workspace(plan: &Plan, view: &View, source: OwnedFd) -> Workspace {
    match view {
        View::Overlay { .. } => {
            Workspace::new(format!("/proc/self/fd/{}/.", source.as_raw_fd()).into(), source)
        }
        View::Copy { .. } => Workspace::new(source::copy_in(plan.scratch()), ()),
    }
}

/// The monitor process, seen from outside. Dropping it ends the sandbox.
struct Monitor {
    child: Child,
    channel: Channel,
}

impl Monitor {
    fn start() -> Result<Self> {
        let (channel, far_end) = Channel::pair().cannot("start", "the sandbox")?;
        let child = Command::new("/proc/self/exe")
            .arg0(monitor::NAME)
            .env_clear()
            .stdin(far_end)
            .stdout(Stdio::null())
            // Ctrl-C is for hermetic, which then closes the channel.
            .process_group(0)
            .spawn()
            .cannot("start the sandbox from", "/proc/self/exe")?;
        Ok(Self { child, channel })
    }

    fn prepare(&self, plan: &Plan, fds: &[BorrowedFd<'_>]) -> Result<(View, Vec<OwnedFd>), Failure> {
        match self.channel.send(plan, fds).and_then(|()| self.channel.receive()) {
            Ok((Report::Ready(view), fds)) => Ok((view, fds)),
            Ok((Report::Denied(reason), _)) => Err(Failure::Denied(reason)),
            Ok((Report::Failed { message, hints }, _)) => {
                Err(hints.into_iter().fold(Error::machine(message), Error::hint).into())
            }
            Ok((Report::Exited(_), _)) | Err(_) => Err(lost().into()),
        }
    }

    fn wait(&mut self, timeout: Option<Duration>) -> Result<Exit> {
        let exit = match self.channel.wait(timeout) {
            Ok(false) => Ok(Exit::TimedOut),
            _ => match self.channel.receive() {
                Ok((Report::Exited(code), _)) => Ok(Exit::Code(code)),
                _ => Err(lost()),
            },
        };
        self.end();
        exit
    }

    fn end(&mut self) {
        self.channel.hang_up();
        // Its status says nothing that the channel has not.
        drop(self.child.wait());
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.end();
    }
}

fn lost() -> Error {
    Error::machine("the sandbox was killed from outside")
        .hint("`dmesg` shows whether the machine ran out of memory")
}
