//! Running a toolchain's own programs while it is locked or assembled.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Toolchain, rootfs};
use crate::base::{Digest, Error, Result};
use crate::formats::confined::Confined;
use crate::model::{Env, contract};
use crate::sandbox::{Console, Exit, Mount, Process, Root, RuntimeChoice, Wanted, Workspace};
use crate::store::{Context, Scratch};

const KEPT_LOG_BYTES: usize = 1 << 20;
const SHOWN_LOG_LINES: usize = 20;
const TIME_LIMIT: Duration = Duration::from_hours(2);

pub struct Sandbox<'a> {
    pub cx: &'a Context,
    runtime: &'a RuntimeChoice,
    /// Of a read-only root; a draft has none.
    id: Option<Digest>,
    dir: PathBuf,
    /// The whole environment.
    pub env: Env,
}

/// A process that is being set up. Its `/src` is its way to hand files back.
pub struct Command<'a> {
    sandbox: &'a Sandbox<'a>,
    pub process: Process,
    scratch: Scratch,
}

pub struct Ran {
    pub exit: Exit,
    /// The end of what it wrote to stdout and stderr.
    pub log: String,
    /// What it left in `/src`.
    pub files: Confined,
    _workspace: Workspace,
    _scratch: Scratch,
}

impl<'a> Sandbox<'a> {
    pub fn fixed(cx: &'a Context, runtime: &'a RuntimeChoice, toolchain: &Toolchain) -> Self {
        Self { id: Some(toolchain.id), ..Self::draft(cx, runtime, &toolchain.dir, toolchain.env.clone()) }
    }

    /// No file in `dir` may be a hard link into the cache.
    pub(super) fn draft(cx: &'a Context, runtime: &'a RuntimeChoice, dir: &Path, own: Env) -> Self {
        let mut env = contract::base_env();
        env.extend(own);
        Self { cx, runtime, id: None, dir: dir.to_owned(), env }
    }

    /// `args` reach `script` as `$@`, so they are never shell text.
    pub fn script(&self, script: &str, args: &[&str]) -> Result<Command<'_>> {
        self.command(&[&["/bin/sh", "-ec", script, "sh"], args].concat())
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
        Ok(Command { sandbox: self, process, scratch })
    }
}

impl Command<'_> {
    pub fn env(&mut self, name: &str, value: &str) {
        self.process.env.insert(name.to_owned(), value.to_owned());
    }

    /// An empty folder, which the process will see at `/in/files`.
    pub fn input(&mut self) -> Result<Confined> {
        let folder = rootfs::create(&self.scratch.path().join("input"))?;
        self.process.mounts.push(Mount { host: folder.path().to_owned(), at: "/in/files".into() });
        Ok(folder)
    }

    pub fn run(self) -> Result<Ran> {
        let Self { sandbox: Sandbox { cx, runtime, .. }, process, scratch } = self;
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
        Ok(Ran { exit: finished.exit, log, files, _workspace: finished.workspace, _scratch: scratch })
    }
}

impl Ran {
    /// Itself if the process succeeded; otherwise `error`, with the end of the log.
    pub fn or(self, error: impl FnOnce(&Self) -> Error) -> Result<Self> {
        if self.exit == Exit::Code(0) { Ok(self) } else { Err(self.explain(error(&self))) }
    }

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
    pub fn text(&self, name: &str) -> Result<String> {
        rootfs::read(&self.files, name).map(Option::unwrap_or_default)
    }
}
