//! The process that stands outside the PID namespace and ends it when the channel to hermetic closes.

use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, set_parent_process_death_signal, waitpid};

use super::channel::Channel;
use super::failure::Failure;
use super::plan::{Plan, Report};
use super::{init, namespaces};
use crate::base::IoContext;

/// The `argv[0]` that makes this binary a monitor.
pub const NAME: &str = "hermetic-sandbox";

pub fn reenter() -> Option<ExitCode> {
    if std::env::args_os().next()? != NAME {
        return None;
    }
    reset_signals();
    let served = close_inherited().and_then(|()| {
        let channel = Channel::from_stdin()?;
        let (plan, fds) = channel.receive()?;
        supervise(&channel, &plan, fds).or_else(|failure| channel.send(&Report::from(failure), &[]))
    });
    Some(if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns twice: in the monitor and in init.
fn supervise(channel: &Channel, plan: &Plan, fds: Vec<OwnedFd>) -> Result<(), Failure> {
    namespaces::enter(plan)?;
    // Each of the two processes sees its end close when the other dies.
    let (monitors_end, inits_end) = UnixStream::pair().cannot("start", "the sandbox")?;
    // SAFETY: this process has one thread, so the child may do whatever the parent could.
    let forked = unsafe { libc::fork() };
    if forked < 0 {
        Err(io::Error::last_os_error()).cannot("start", "the sandbox")?;
    }
    let Some(init) = Pid::from_raw(forked) else {
        drop(monitors_end);
        set_parent_process_death_signal(Some(Signal::KILL)).cannot("start", "the sandbox")?;
        // The monitor may have died before that call.
        io::Write::write_all(&mut &inits_end, &[0]).cannot("start", "the sandbox")?;
        // It closes only as init dies, so that init is not killed before it has reported.
        std::mem::forget(inits_end);
        return init::run(channel, plan, fds);
    };
    drop((inits_end, fds));
    let mut ends = [PollFd::new(channel, PollFlags::IN), PollFd::new(&monitors_end, PollFlags::RDHUP)];
    let watched = retry_on_intr(|| poll(&mut ends, None));
    kill_process(init, Signal::KILL).cannot("end", "the sandbox")?;
    retry_on_intr(|| waitpid(Some(init), WaitOptions::empty()))
        .and(watched)
        .cannot("wait for", "the sandbox")?;
    Ok(())
}

/// Ignored and blocked signals survive `exec`, so `nohup hermetic` would otherwise show in a step.
fn reset_signals() {
    // The kernel's own layouts, in which zeros mean the default action and the empty set. The C
    // library's wrappers would skip the two signals that it reserves.
    let zeros = [0_u64; 4];
    let (null, set_size) = (std::ptr::null_mut::<u64>(), size_of::<u64>());
    // SAFETY: `zeros` is as large as either structure, and no handler is relied on in this process.
    unsafe {
        for signal in 1..=64 {
            libc::syscall(libc::SYS_rt_sigaction, signal, zeros.as_ptr(), null, set_size);
        }
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, zeros.as_ptr(), null, set_size);
    }
}

/// Closes what hermetic's own caller left open, such as make's job server or a CI runner's socket.
fn close_inherited() -> io::Result<()> {
    let names = std::fs::read_dir("/proc/self/fd")?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<io::Result<Vec<_>>>()?;
    for fd in names.iter().filter_map(|name| name.to_str()?.parse::<RawFd>().ok()).filter(|fd| *fd > 2) {
        // SAFETY: nothing in this process owns a descriptor yet. The listing's own is closed already.
        unsafe { libc::close(fd) };
    }
    Ok(())
}
