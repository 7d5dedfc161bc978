//! Running the git program, in the user's work tree or in a bare repository that hermetic fetches into.

use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::base::Cancel;

/// The length is fixed because git's own choice grows with the number of objects in a clone.
pub const DESCRIBE: [&str; 4] = ["describe", "--tags", "--always", "--abbrev=12"];

/// If a git hook started hermetic, these would point git at the hook's repository.
const REPOSITORY_VARIABLES: [&str; 8] = [
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
    "GIT_NAMESPACE",
    "GIT_SHALLOW_FILE",
];

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How much of the end of stderr is kept.
const KEPT_BYTES: usize = 64 << 10;

/// Which settings git runs under.
#[derive(Clone, Copy)]
pub enum Config {
    /// Only the repository's own, with no environment but `PATH`.
    Repository,
    /// Also the system's and the user's, with the user's environment and locale.
    User,
}

pub enum Failure {
    NotStarted(io::Error),
    Exited { code: Option<i32>, stderr: String },
}

pub fn command(config: Config) -> Command {
    let mut git = Command::new("git");
    match config {
        Config::Repository => {
            git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
            git.env("GIT_CONFIG_NOSYSTEM", "1");
        }
        Config::User => REPOSITORY_VARIABLES.iter().for_each(|name| _ = git.env_remove(name)),
    }
    git.stdin(Stdio::null());
    git
}

/// A command that only reads the work tree at `top`.
pub fn in_work_tree(top: &Path, config: Config) -> Command {
    let mut git = command(config);
    // Naming the repository skips git's check of its owner, which fails in most CI containers.
    // That check would keep the repository's file system monitor from running, so it is turned off.
    git.args(["--git-dir=.git", "--work-tree=.", "-c", "core.fsmonitor="]);
    git.env("GIT_OPTIONAL_LOCKS", "0").current_dir(top);
    git
}

/// A command in the bare repository `folder`. It has the user's settings, for their logins and proxies.
pub fn in_bare_repository(folder: &Path) -> Command {
    let mut git = command(Config::User);
    git.args(["--git-dir=.", "--no-replace-objects", "-c", "core.hooksPath=/dev/null"]);
    git.args(["-c", "gc.auto=0", "-c", "maintenance.auto=false"]);
    // Other transports, such as `ext::`, run commands.
    git.env("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file").current_dir(folder);
    git
}

/// Runs `git` to its end, and returns its stdout.
pub fn run(git: &mut Command) -> Result<Vec<u8>, Failure> {
    let output = git.output().map_err(Failure::NotStarted)?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr).trim().to_owned();
        return Err(Failure::Exited { code: output.status.code(), stderr });
    }
    Ok(output.stdout)
}

pub enum Ended {
    /// With what it wrote to stderr.
    Exited(ExitStatus, Vec<u8>),
    TimedOut,
    Cancelled,
}

/// Runs a fetch, and kills it if for `limit` it neither writes to stderr nor makes `folder` grow.
/// Git has such a timeout only for HTTP. The caller says where its stdout goes.
pub fn run_until_idle(
    git: &mut Command,
    folder: &Path,
    limit: Duration,
    cancel: &Cancel,
) -> io::Result<Ended> {
    let Ok(_cancel_guard) = cancel.guard(|| {}) else { return Ok(Ended::Cancelled) };
    let mut child = git.stderr(Stdio::piped()).spawn()?;
    let (mut stderr, (send, pieces)) = (child.stderr.take().expect("it was piped"), mpsc::channel());
    // Not joined: a program that git started, such as a shared ssh connection, may keep the pipe open.
    std::thread::spawn(move || {
        let mut piece = [0; 4096];
        while let Ok(count @ 1..) = stderr.read(&mut piece)
            && send.send(piece[..count].to_vec()).is_ok()
        {}
    });
    let (mut written, mut size, mut last_progress) = (Vec::new(), 0, Instant::now());
    let ended = loop {
        match pieces.recv_timeout(POLL_INTERVAL) {
            Ok(piece) => {
                written.extend(piece);
                written.drain(..written.len().saturating_sub(KEPT_BYTES));
                last_progress = Instant::now();
            }
            Err(RecvTimeoutError::Disconnected) => return Ok(Ended::Exited(child.wait()?, written)),
            Err(RecvTimeoutError::Timeout) => {
                if let Some(status) = child.try_wait()? {
                    return Ok(Ended::Exited(status, written));
                }
                let now = bytes_in(folder);
                if std::mem::replace(&mut size, now) != now {
                    last_progress = Instant::now();
                }
            }
        }
        if cancel.check().is_err() {
            break Ended::Cancelled;
        }
        if last_progress.elapsed() > limit {
            break Ended::TimedOut;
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
        run_until_idle(&mut command, folder.path(), Duration::from_secs(2), &Cancel::default()).unwrap()
    }

    #[test]
    fn only_a_command_that_makes_no_progress_is_killed() {
        let slowly = |work: &str| format!("for round in 1 2 3 4 5 6 7 8; do {work}; sleep 0.4; done");
        let scripts = ["sleep 600; true".to_owned(), slowly("echo . >&2"), slowly("echo . >>pack")];
        let ended = std::thread::scope(|scope| {
            scripts.each_ref().map(|script| scope.spawn(|| run_script(script))).map(|run| run.join().unwrap())
        });
        assert!(matches!(ended, [Ended::TimedOut, Ended::Exited(..), Ended::Exited(..)]));
    }
}
