//! Running a toolchain's own programs while it is locked or assembled.

use std::path::PathBuf;
use std::time::Duration;

use super::rootfs;
use super::variables::over_base_env;
use crate::base::{Digest, Error, Result};
use crate::formats::confined::Confined;
use crate::model::{Env, Pin};
use crate::sandbox::{Console, Exit, Mount, Process, Root, RuntimeChoice, Wanted, Workspace};
use crate::store::{Context, Scratch};

const KEPT_LOG_BYTES: usize = 1 << 20;
const SHOWN_LOG_LINES: usize = 20;
const TIME_LIMIT: Duration = Duration::from_hours(2);

/// Starts processes in a sandbox on one root.
pub struct Runner<'a> {
    pub cx: &'a Context,
    runtime: &'a RuntimeChoice,
    /// Identifies the content of a read-only root. A writable root has none.
    id: Option<Digest>,
    dir: PathBuf,
    /// The whole environment.
    pub env: Env,
}

/// A process that is being set up. It can hand files back by writing them in `/src`.
pub struct Command<'a> {
    runner: &'a Runner<'a>,
    pub process: Process,
    scratch: Scratch,
}

/// The result of a process that has ended.
pub struct Output {
    pub exit: Exit,
    /// The end of what it wrote to stdout and stderr.
    pub log: String,
    /// What it left in `/src`.
    pub files: Confined,
    _workspace: Workspace,
    _scratch: Scratch,
}

impl<'a> Runner<'a> {
    pub fn read_only(
        cx: &'a Context,
        runtime: &'a RuntimeChoice,
        id: Digest,
        dir: PathBuf,
        own: Env,
    ) -> Self {
        Self { cx, runtime, id: Some(id), dir, env: over_base_env(own) }
    }

    /// No file in `root` may be a hard link into the cache.
    pub fn writable(cx: &'a Context, runtime: &'a RuntimeChoice, root: &Confined, own: Env) -> Self {
        Self { cx, runtime, id: None, dir: root.path().to_owned(), env: over_base_env(own) }
    }

    /// Arguments that are added to the command reach `script` as `$@`, so they are never shell text.
    pub fn script(&self, script: &str) -> Result<Command<'_>> {
        self.command(&["/bin/sh", "-ec", script, "sh"])
    }

    pub fn command(&self, argv: &[&str]) -> Result<Command<'_>> {
        let dir = self.dir.clone();
        let root = match self.id {
            Some(id) => Root::Fixed { id, dir },
            None => Root::Draft { dir },
        };
        let scratch = self.cx.store.scratch()?;
        let own = rootfs::create(&scratch.path().join("runtime"))?;
        let argv = argv.iter().map(|&word| word.to_owned()).collect();
        let mut process = Process::new(root, argv, self.env.clone(), own.path());
        process.wanted = Wanted::Everything;
        process.timeout = Some(TIME_LIMIT);
        Ok(Command { runner: self, process, scratch })
    }
}

impl Command<'_> {
    pub fn args(mut self, args: impl IntoIterator<Item = impl ToString>) -> Self {
        self.process.argv.extend(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    pub fn env(&mut self, name: &str, value: &str) {
        self.process.env.insert(name.to_owned(), value.to_owned());
    }

    /// An empty folder, which the process will see at `/in/files`.
    pub fn input_dir(&mut self) -> Result<Confined> {
        let folder = rootfs::create(&self.scratch.path().join("input"))?;
        self.process.mounts.push(Mount { host: folder.path().to_owned(), at: "/in/files".into() });
        Ok(folder)
    }

    /// Copies pinned files from the store to `/in/files`, hashing each.
    pub fn with_files(mut self, pins: &[impl Pin]) -> Result<Self> {
        let folder = self.input_dir()?;
        for pin in pins {
            self.runner.cx.store.copy_blob(pin.blob().digest, folder.create_file(pin.file_name(), 0o644)?)?;
        }
        Ok(self)
    }

    pub fn run(self) -> Result<Output> {
        let Self { runner: Runner { cx, runtime, .. }, process, scratch } = self;
        let mut log = Vec::new();
        let mut keep = |bytes: &[u8]| {
            log.extend_from_slice(bytes);
            if log.len() > 2 * KEPT_LOG_BYTES {
                log.drain(..log.len() - KEPT_LOG_BYTES);
            }
        };
        let finished = runtime.get(cx)?.run(cx, &process, Console::Capture(&mut keep))?;
        let log = crate::base::secret::mask(&String::from_utf8_lossy(&log)).into_owned();
        tracing::debug!(exit = ?finished.exit, "{log}");
        let files = Confined::open(finished.workspace.path())?;
        Ok(Output { exit: finished.exit, log, files, _workspace: finished.workspace, _scratch: scratch })
    }
}

impl Output {
    /// Itself if the process succeeded; otherwise `error`, with the end of the log.
    pub fn success_or(self, error: impl FnOnce(&Self) -> Error) -> Result<Self> {
        if self.exit == Exit::Code(0) { Ok(self) } else { Err(self.explain(error(&self))) }
    }

    /// Adds the exit status and the last lines of the log to `error`.
    pub fn explain(&self, mut error: Error) -> Error {
        match self.exit {
            Exit::Code(0) => {}
            Exit::Code(code) => error.message += &format!(" (exit status {code})"),
            Exit::TimedOut => error.message += " (stopped after two hours)",
        }
        let lines: Vec<&str> = self.log.lines().filter(|line| !line.trim().is_empty()).collect();
        for line in &lines[lines.len().saturating_sub(SHOWN_LOG_LINES)..] {
            error.message += &format!("\n  {:.300}", line.replace(char::is_control, " "));
        }
        error
    }

    /// A file that the process wrote in `/src`; empty if it did not.
    pub fn read(&self, name: &str) -> Result<String> {
        rootfs::read(&self.files, name).map(Option::unwrap_or_default)
    }
}
