//! The seam between executors and runtimes: a process over host paths, and how it ended.

use std::any::Any;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Limits;
use super::gpu::Gpus;
use crate::base::{Digest, RelPath, Result};
use crate::model::Env;
use crate::store::Context;

pub trait Runtime: Send + Sync {
    /// "native" or "docker".
    fn name(&self) -> &'static str;

    /// The variations that really take effect with this runtime on this machine.
    fn honours(&self) -> Variation;

    /// Starts what the next `run` will need, while its caller gets the process ready.
    fn warm_up(&self, _limits: Limits) {}

    /// Runs `process` as `contract` says. When this returns, nothing that it started is alive.
    /// A cancel ends it with `Error::cancelled`, and meeting a limit with `Cause::OverLimit`.
    fn run(&self, cx: &Context, process: &Process, console: Console<'_>) -> Result<Finished>;

    /// Drops whatever was kept in order to run the `Root::Fixed` with this id.
    fn forget(&self, _root: Digest) -> Result<()> {
        Ok(())
    }
}

pub struct Process {
    pub root: Root,
    /// A name without a slash is looked up in `env`'s `PATH`.
    pub argv: Vec<String>,
    /// The whole environment.
    pub env: Env,
    /// `/src` is a private, writable view of this folder, which is itself never written.
    /// Without one it starts empty.
    pub source: Option<PathBuf>,
    /// Files of `source`, from its top, that the process finds dated `contract::OUTDATED`.
    pub outdated: Vec<PathBuf>,
    /// Read-only files and folders. They lie under `/in` or `/.hermetic`.
    pub mounts: Vec<Mount>,
    pub caches: Vec<Cache>,
    /// A folder for the runtime's own use, which the caller removes. It is empty, or it was left
    /// by a process with the same `source`, whose `/src` this one then continues in.
    pub scratch: PathBuf,
    /// What the caller will read from `/src` afterwards. A runtime may bring back more.
    pub wanted: Wanted,
    /// Shares the host's network, name resolution included.
    pub network: bool,
    /// The GPUs to pass through, from `gpu::find`.
    pub gpus: Option<Gpus>,
    pub timeout: Option<Duration>,
    pub limits: Limits,
    pub variation: Variation,
}

/// A root file system. It already holds the empty folders `/src`, `/in`, `/tmp`, `/proc`, `/dev`,
/// `/sys`, `/.hermetic` and the home, and the files `/etc/{passwd,group,hosts,hostname,resolv.conf}`.
pub enum Root {
    /// Read-only. `id` names its content, so an engine need load it only once.
    Fixed { id: Digest, dir: PathBuf },
    /// A root under assembly, changed in place. The process runs as uid 0, and changes of owner
    /// succeed without effect, so that package managers work.
    Draft { dir: PathBuf },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub host: PathBuf,
    /// An absolute path in the sandbox.
    pub at: String,
}

/// A writable folder, whose changes the host has once the process has ended.
pub struct Cache {
    pub host: PathBuf,
    /// An absolute path in the sandbox: in the home, or where the root has nothing.
    pub at: String,
    /// The lock that keeps others from it. `None` if it is thrown away afterwards.
    pub turn: Option<Arc<File>>,
}

pub enum Wanted {
    /// These files and folders, where they exist.
    Paths(Vec<RelPath>),
    Everything,
}

/// Ways to act like another machine, for `check`. The default is the plain contract.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variation {
    /// The process may use only one of the machine's cores.
    pub one_core: bool,
    /// Process ids start far from where they usually do.
    pub shift_pids: bool,
    /// The source's folders list in reverse order.
    pub reverse_folders: bool,
    /// Addresses are not randomised.
    pub fixed_addresses: bool,
    /// `uname` reports another kernel release.
    pub other_kernel: bool,
}

pub enum Console<'a> {
    /// No input; stdout and stderr arrive as one stream.
    Capture(&'a mut (dyn FnMut(&[u8]) + Send)),
    /// The caller's three streams, with a terminal of its own where they are a terminal.
    Inherit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The exit status; 128+N after signal N.
    Code(i32),
    TimedOut,
}

pub struct Finished {
    pub exit: Exit,
    pub workspace: Workspace,
    /// `/src` was a copy, and not the overlay whose folders list sorted.
    pub copied: bool,
}

/// What the process left in `/src`, as the host can read it while this lives.
pub struct Workspace {
    path: PathBuf,
    _anchor: Box<dyn Any + Send + Sync>,
}

impl Process {
    /// No source, mounts, network, GPU or limit, and nothing wanted back.
    pub fn new(root: Root, argv: Vec<String>, env: Env, scratch: &Path) -> Self {
        Self {
            root,
            argv,
            env,
            source: None,
            outdated: Vec::new(),
            mounts: Vec::new(),
            caches: Vec::new(),
            scratch: scratch.to_owned(),
            wanted: Wanted::Paths(Vec::new()),
            network: false,
            gpus: None,
            timeout: None,
            limits: Limits::default(),
            variation: Variation::default(),
        }
    }
}

impl Workspace {
    /// `anchor` is whatever keeps `path` readable.
    pub fn new(path: PathBuf, anchor: impl Any + Send + Sync) -> Self {
        Self { path, _anchor: Box::new(anchor) }
    }

    /// It may lead through `/proc/self/fd`: never canonicalise it, nor hand it to another process.
    pub fn path(&self) -> &Path {
        &self.path
    }
}
