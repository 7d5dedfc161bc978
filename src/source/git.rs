//! Running `git fetch` under a limit on silence, which git has only for HTTP.

use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::base::Cancel;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// How much of the end of stderr is kept.
const KEPT_BYTES: usize = 64 << 10;

pub enum Ended {
    /// With what it wrote to stderr.
    Exited(ExitStatus, Vec<u8>),
    Silent,
    Cancelled,
}

/// Ends the command if for `limit` it neither writes to stderr nor makes `folder` grow.
pub fn run(command: &mut Command, folder: &Path, limit: Duration, cancel: &Cancel) -> io::Result<Ended> {
    let Ok(_winding_down) = cancel.guard(|| {}) else { return Ok(Ended::Cancelled) };
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let (mut stderr, (send, pieces)) = (child.stderr.take().expect("it was piped"), mpsc::channel());
    // Not joined: a program that git started, such as a shared ssh connection, may keep the pipe open.
    std::thread::spawn(move || {
        let mut piece = [0; 4096];
        while let Ok(count @ 1..) = stderr.read(&mut piece)
            && send.send(piece[..count].to_vec()).is_ok()
        {}
    });
    let (mut said, mut size, mut heard) = (Vec::new(), 0, Instant::now());
    let ended = loop {
        match pieces.recv_timeout(LOOK_EVERY) {
            Ok(piece) => {
                said.extend(piece);
                said.drain(..said.len().saturating_sub(KEPT_BYTES));
                heard = Instant::now();
            }
            Err(RecvTimeoutError::Disconnected) => return Ok(Ended::Exited(child.wait()?, said)),
            Err(RecvTimeoutError::Timeout) => {
                if let Some(status) = child.try_wait()? {
                    return Ok(Ended::Exited(status, said));
                }
                let now = bytes_in(folder);
                if std::mem::replace(&mut size, now) != now {
                    heard = Instant::now();
                }
            }
        }
        if cancel.check().is_err() {
            break Ended::Cancelled;
        }
        if heard.elapsed() > limit {
            break Ended::Silent;
        }
    };
    kill_with_children(Pid::from_child(&child));
    child.wait().map(|_| ended)
}

fn bytes_in(folder: &Path) -> u64 {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten();
    files.filter_map(|file| file.path().symlink_metadata().ok()).map(|found| found.len()).sum()
}

/// git must stay in the terminal's process group to ask for a password, so its helpers are found one by one.
fn kill_with_children(pid: Pid) {
    let threads =
        std::fs::read_dir(format!("/proc/{}/task", pid.as_raw_pid())).into_iter().flatten().flatten();
    let lists: Vec<_> =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
    let children = lists.iter().flat_map(|list| list.split_whitespace());
    children.filter_map(|child| Pid::from_raw(child.parse().ok()?)).for_each(kill_with_children);
    let _ = kill_process(pid, Signal::KILL);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_script(script: &str) -> Ended {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(folder.path());
        run(&mut command, folder.path(), Duration::from_secs(2), &Cancel::default()).unwrap()
    }

    #[test]
    fn only_a_command_that_shows_no_life_is_ended() {
        let slowly = |work: &str| format!("for round in 1 2 3 4 5 6 7 8; do {work}; sleep 0.4; done");
        let scripts = ["sleep 600; true".to_owned(), slowly("echo . >&2"), slowly("echo . >>pack")];
        let ended = std::thread::scope(|scope| {
            scripts.each_ref().map(|script| scope.spawn(|| run_script(script))).map(|run| run.join().unwrap())
        });
        assert!(matches!(ended, [Ended::Silent, Ended::Exited(..), Ended::Exited(..)]));
    }
}
