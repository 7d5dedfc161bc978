//! Process 1 of the sandbox: it runs the remaining stages in order, starts the step, and reaps.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::Mode;
use rustix::io::retry_on_intr;
use rustix::process::{WaitOptions, ioctl_tiocsctty, setsid, umask, wait};

use super::channel::Channel;
use super::failure::Failure;
use super::plan::{Plan, Report};
use super::{confine, rootfs, terminal, variation};
use crate::base::{Error, IoContext, Result};
use crate::model::contract::{SOURCE_DIR, UMASK};
use crate::sandbox::compiles;
use crate::sandbox::terminal::Streams;

/// Threads take process ids, so their number must not follow the machine's cores.
const THREADS: usize = 4;
/// What a limit on processes counts before the step starts: the monitor, init and its threads.
pub const TASKS: u32 = 2 + THREADS as u32;

pub fn run(channel: &Channel, plan: &Plan, fds: Vec<OwnedFd>) -> Result<(), Failure> {
    setsid().cannot("start a session in", "the sandbox")?;
    umask(Mode::from_raw_mode(UMASK));
    rayon::ThreadPoolBuilder::new()
        .num_threads(THREADS)
        .build_global()
        .map_err(|cause| Error::machine(format!("cannot start threads in the sandbox: {cause}")))?;

    variation::apply(&plan.variation)?;
    let view = rootfs::enter(plan)?;
    let source = File::open(SOURCE_DIR).cannot("open", SOURCE_DIR)?;
    let (streams, master) = open_streams(plan.streams, fds).cannot("open", "the step's input and output")?;
    confine::apply(plan)?;

    let listener = plan.compilers.then(compiles::listen).transpose().cannot("listen for", "compilers")?;
    let handed: Vec<_> =
        [source.as_fd()].into_iter().chain(master.iter().chain(&listener).map(AsFd::as_fd)).collect();
    channel.send(&Report::Ready(view), &handed).cannot("report to", "hermetic")?;
    drop((source, master, listener));
    let code = run_step(plan, &streams).cannot("run", "the step")?;
    Ok(channel.send(&Report::Exited(code), &[]).cannot("report to", "hermetic")?)
}

/// The step's three streams, and the master side of its terminal if it has one.
fn open_streams(kind: Streams, fds: Vec<OwnedFd>) -> io::Result<([OwnedFd; 3], Option<OwnedFd>)> {
    let mut fds = fds.into_iter();
    let mut next = || fds.next().ok_or(io::ErrorKind::InvalidInput);
    Ok(match kind {
        Streams::Captured => {
            let log = next()?;
            ([File::open("/dev/null")?.into(), log.try_clone()?, log], None)
        }
        Streams::Inherited => ([next()?, next()?, next()?], None),
        Streams::Terminal => {
            let (master, slave) = terminal::open_like(&next()?)?;
            let stderr = next()?;
            let stderr = if rustix::termios::isatty(&stderr) { slave.try_clone()? } else { stderr };
            ([slave.try_clone()?, slave, stderr], Some(master))
        }
    })
}

/// The exit status, as a shell would give it.
fn run_step(plan: &Plan, [stdin, stdout, stderr]: &[OwnedFd; 3]) -> io::Result<i32> {
    let Some((program, args)) = plan.argv.split_first() else { return Ok(0) };
    let mut command = Command::new(program);
    command.args(args).env_clear().envs(&plan.env).current_dir(SOURCE_DIR);
    command.stdin(stdin.try_clone()?).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let has_terminal = matches!(plan.streams, Streams::Terminal);
    // SAFETY: between fork and exec this makes two system calls, and neither allocates nor locks.
    unsafe {
        command.pre_exec(move || {
            setsid()?;
            if has_terminal {
                ioctl_tiocsctty(rustix::stdio::stdin())?;
            }
            Ok(())
        });
    }
    let step = match command.spawn() {
        Ok(step) => step.id(),
        Err(cause) => {
            writeln!(File::from(stderr.try_clone()?), "hermetic: cannot run `{program}`: {cause}")?;
            return Ok(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    loop {
        if let Some((pid, status)) = retry_on_intr(|| wait(WaitOptions::empty()))?
            && pid.as_raw_pid().unsigned_abs() == step
        {
            let signal = status.terminating_signal().unwrap_or(0);
            return Ok(status.exit_status().unwrap_or(128 + signal));
        }
    }
}
