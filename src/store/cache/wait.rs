//! Taking a file lock, and saying who holds it if that takes a while.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::base::Events;

/// A shorter wait is not worth a line.
const QUIET_FOR: Duration = Duration::from_millis(700);

#[derive(Clone, Copy)]
pub enum Access {
    Shared,
    Exclusive,
}

/// Locks `file` until it is closed. `what` names the thing that the lock protects.
pub fn acquire(file: &File, access: Access, what: &str, events: &Events) -> io::Result<()> {
    let tried = match access {
        Access::Shared => file.try_lock_shared(),
        Access::Exclusive => file.try_lock(),
    };
    match tried {
        Err(TryLockError::WouldBlock) => {}
        other => return Ok(other?),
    }
    let (waiting, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            if ended.recv_timeout(QUIET_FOR) == Err(RecvTimeoutError::Timeout)
                && let Some(holder) = holder(file)
            {
                events.notice(format!("waiting for {what}: the lock is held by {holder}"));
            }
        });
        let _waiting = waiting;
        match access {
            Access::Shared => file.lock_shared(),
            Access::Exclusive => file.lock(),
        }
    })
}

/// `None` if it is only another thread of this process, whose work is shown already.
fn holder(file: &File) -> Option<String> {
    let inode = file.metadata().map(|found| format!(":{}", found.ino())).unwrap_or_default();
    let locks = fs::read_to_string("/proc/locks").unwrap_or_default();
    let pid = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [_, "FLOCK", _, _, pid, place, ..] if place.ends_with(&inode) => pid.parse::<u32>().ok(),
        _ => None,
    };
    let pids: Vec<u32> = locks.lines().filter_map(pid).collect();
    let other = pids.iter().find(|&&pid| pid != std::process::id());
    if other.is_none() && !pids.is_empty() {
        return None;
    }
    let described = other.and_then(|&pid| describe(pid));
    Some(described.unwrap_or_else(|| "a process in another container or on another machine".to_owned()))
}

fn describe(pid: u32) -> Option<String> {
    let line = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cmdline")).ok()?).into_owned();
    let mut words = line.split_terminator('\0');
    let program = words.next()?.rsplit('/').next()?;
    let command = Vec::from_iter([program].into_iter().chain(words)).join(" ");
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let state = if status.contains("State:\tT") { ", which is stopped" } else { "" };
    Some(format!("process {pid} (`{:.100}`){state}", crate::base::secret::mask(&command)))
}
