//! What executors and runtimes share: a process to run, described by host paths, and how it ended.

use std::any::Any;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};

use super::compiles::Compilers;
use crate::base::secret::{PROXY_VARIABLES, Secrets};
use crate::base::{Cause, Digest, Error, IoContext, RelPath, Result};
use crate::formats::confined::Confined;
use crate::model::{Env, contract};
use crate::store::Context;

/// Holds hermetic's own files in a sandbox.
pub const OWN_DIR: &str = "/.hermetic";
/// Holds the GPU driver's libraries under the names that programs load them by.
pub const GPU_LIBRARY_DIR: &str = "/.hermetic/gpu/lib";
/// Where NVIDIA's images keep a libcuda that runs their CUDA on an older driver.
const CUDA_COMPAT_DIR: &str = "/usr/local/cuda/compat";
pub const GPU_PROGRAM_DIR: &str = "/.hermetic/gpu/bin";

/// Where a process with the network finds the host's certificate authorities, if the host has a bundle.
pub const CA_BUNDLE: &str = "/.hermetic/ca.pem";
const HOST_CA_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// OpenSSL reads the first; each of the others belongs to a client that overrides OpenSSL's choice.
const CA_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];

pub trait Runtime: Send + Sync {
    /// "native" or "docker".
    fn name(&self) -> &'static str;

    /// The variations that really take effect with this runtime on this machine.
    fn honours(&self) -> Variation;

    /// Starts what the next `run` will need, while its caller gets the process ready.
    fn warm_up(&self, _limits: Limits) {}

    /// Runs `process` as `model::contract` says. When this returns, nothing that it started is alive.
    /// A cancel ends it with `Error::cancelled`, and reaching a limit with `Cause::OverLimit`.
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
    /// The whole environment, but for `secrets`.
    pub env: Env,
    /// More variables, which a runtime must not put in arguments or leave stored.
    pub secrets: Env,
    /// What its jobserver follows, if it has one.
    pub share: Option<Share>,
    /// Gets the connections of its compilers. It must have no network.
    pub compilers: Option<Compilers>,
    /// `/src` is a private, writable view of this folder, which is itself never written.
    /// Without one it starts empty. The folder is called `src`, and is alone in its parent.
    pub source: Option<PathBuf>,
    /// The time of the files in `source`.
    pub epoch: u64,
    /// Files of `source`, from its top, that the process finds dated `contract::outdated`.
    pub outdated: Vec<PathBuf>,
    /// Read-only files and folders. They lie under `/in`, `/.hermetic` or `/etc`, or where the root has nothing.
    pub mounts: Vec<Mount>,
    /// The libraries that its programs load, in order. Only `preload` adds to them.
    pub preloaded: Vec<String>,
    pub caches: Vec<Cache>,
    /// A folder for the runtime's own use, which the caller removes. It is empty, or an earlier
    /// process with the same `source` used it; this one then starts with `/src` and the temporary folders as
    /// that one left them.
    pub scratch: PathBuf,
    /// If it fails, another process may be started in `scratch`.
    pub keeps_files: bool,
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
    /// The file lock that keeps other builds out of it. `None` if the folder is thrown away afterwards.
    pub turn: Option<Arc<File>>,
}

/// How many of the machine's cores a job may use now. Clones are the same share.
#[derive(Clone)]
pub struct Share {
    now: Arc<AtomicUsize>,
    pub(super) machine: usize,
}

impl Share {
    pub fn new(machine: usize) -> Self {
        Self { now: Arc::default(), machine }
    }

    pub fn set(&self, cores: usize) {
        self.now.store(cores, Ordering::Relaxed);
    }

    pub fn cores(&self) -> usize {
        self.now.load(Ordering::Relaxed)
    }

    /// A tool runs its first job without a token.
    pub(super) fn tokens(&self) -> usize {
        self.cores().saturating_sub(1)
    }
}

/// GPUs, with all that a sandbox needs to use them.
#[derive(Clone, Debug, Default)]
pub struct Gpus {
    /// Device nodes. Each `at` is under `/dev`.
    pub devices: Vec<Mount>,
    /// The driver's files, read-only, at any path. A link that a hook would make is one more mount
    /// of its target, so a runtime has nothing to do but mount.
    pub mounts: Vec<Mount>,
    /// The NVIDIA UUID of each chosen GPU, for an engine's device request. Empty if no NVIDIA driver answers.
    pub uuids: Vec<String>,
    /// The CDI files that describe them; none if they were discovered.
    pub described_by: Vec<PathBuf>,
    pub(super) env: Env,
    pub(super) facts: BTreeMap<String, String>,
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
    /// After a success, `scratch` may hold only what was wanted. This fetches the rest, as `keeps_files` asks.
    pub rest: Option<FetchRest>,
}

pub type FetchRest = Box<dyn FnOnce(&Context) -> Result<()> + Send>;

/// What the process left in `/src`, as the host can read it while this lives.
pub struct Workspace {
    path: PathBuf,
    _owner: Box<dyn Any + Send + Sync>,
}

impl Process {
    /// No source, mounts, network, GPU or limit, and nothing wanted back.
    pub fn new(root: Root, argv: Vec<String>, env: Env, scratch: &Path) -> Self {
        Self {
            root,
            argv,
            env,
            secrets: Env::new(),
            share: None,
            compilers: None,
            source: None,
            epoch: crate::model::contract::EPOCH,
            outdated: Vec::new(),
            mounts: Vec::new(),
            preloaded: Vec::new(),
            caches: Vec::new(),
            scratch: scratch.to_owned(),
            keeps_files: false,
            wanted: Wanted::Paths(Vec::new()),
            network: false,
            gpus: None,
            timeout: None,
            limits: Limits::default(),
            variation: Variation::default(),
        }
    }

    /// Gives it the host's network, proxies and certificate authorities. These are in no cache key, so all
    /// that it fetches must be checked against a hash.
    pub fn connect(&mut self) {
        self.network = true;
        for lower in PROXY_VARIABLES.into_iter().chain(["no_proxy"]) {
            let upper = lower.to_ascii_uppercase();
            if let Ok(value) = std::env::var(lower).or_else(|_| std::env::var(&upper)) {
                self.env.extend([(lower.to_owned(), value.clone()), (upper, value)]);
            }
        }
        let chosen = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
        let mut bundles = chosen.into_iter().chain(HOST_CA_BUNDLES.map(PathBuf::from));
        if let Some(host) = bundles.find_map(|path| path.canonicalize().ok()) {
            self.mounts.push(Mount { host, at: CA_BUNDLE.into() });
            self.env.extend(CA_VARIABLES.map(|name| (name.to_owned(), CA_BUNDLE.to_owned())));
        }
    }

    /// All that it is given and must not reveal.
    pub fn all_secrets(&self) -> Secrets {
        let mut all = if self.network { Secrets::of_proxies().clone() } else { Secrets::default() };
        self.secrets.iter().for_each(|(name, value)| all.add_variable(name, value));
        all
    }

    /// The mount of a small file that `write_own_file` keeps in `scratch`.
    pub(super) fn own_file(&self, at: &str) -> Mount {
        Mount { host: self.scratch.join(at.replace('/', "_")), at: at.to_owned() }
    }

    pub(super) fn write_own_file(&self, at: &str, text: &str) -> Result<()> {
        let mut file = Confined::open(&self.scratch)?.create_file(at.replace('/', "_"), 0o644)?;
        let time = UNIX_EPOCH + Duration::from_secs(contract::EPOCH);
        file.write_all(text.as_bytes())
            .and_then(|()| file.set_modified(time))
            .cannot("write to", &self.scratch)
    }

    /// `env` with the GPU driver's variables and programs, and with its libraries first on the loader's path.
    pub(super) fn full_env(&self) -> Env {
        let mut env = self.env.clone();
        env.retain(|name, _| !self.secrets.contains_key(name));
        if let Some(gpus) = &self.gpus {
            env.extend(gpus.env.clone());
            append_to_list(&mut env, "PATH", GPU_PROGRAM_DIR);
            let first = match gpus.facts.get("driver").is_some_and(|driver| self.root.has_newer_cuda(driver))
            {
                true => format!("{CUDA_COMPAT_DIR}:{GPU_LIBRARY_DIR}"),
                false => GPU_LIBRARY_DIR.to_owned(),
            };
            let others = env.insert("LD_LIBRARY_PATH".to_owned(), first);
            if let Some(others) = others.filter(|others| !others.is_empty()) {
                append_to_list(&mut env, "LD_LIBRARY_PATH", &others);
            }
        }
        env
    }
}

pub(super) fn append_to_list(env: &mut Env, name: &str, entry: &str) {
    let list = env.entry(name.to_owned()).or_default();
    *list = if list.is_empty() { entry.to_owned() } else { format!("{list}:{entry}") };
}

impl Root {
    pub fn dir(&self) -> &Path {
        let (Self::Fixed { dir, .. } | Self::Draft { dir }) = self;
        dir
    }

    /// Whether its libcuda is of a later series than `driver`, which is when NVIDIA's hook prefers it.
    fn has_newer_cuda(&self, driver: &str) -> bool {
        let series = |version: &str| version.split_once('.')?.0.parse::<u32>().ok();
        let root = crate::formats::confined::Confined::open(self.dir());
        let Ok(Some(folder)) = root.and_then(|root| root.resolve(CUDA_COMPAT_DIR)) else { return false };
        let files = crate::base::entries(&self.dir().join(folder));
        let own =
            files.iter().filter_map(|path| series(path.file_name()?.to_str()?.strip_prefix("libcuda.so.")?));
        own.max().zip(series(driver)).is_some_and(|(own, host)| own > host)
    }

    pub(super) fn is_draft(&self) -> bool {
        matches!(self, Self::Draft { .. })
    }
}

impl Workspace {
    /// `owner` is whatever keeps `path` readable.
    pub fn new(path: PathBuf, owner: impl Any + Send + Sync) -> Self {
        Self { path, _owner: Box::new(owner) }
    }

    /// It may lead through `/proc/self/fd`: never canonicalise it, nor hand it to another process.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Below these, a sandbox cannot be relied on to start.
const LEAST_MEMORY: u64 = 32 << 20;
const PROCESSES: std::ops::RangeInclusive<i64> = 16..=4_000_000;

/// Limits are in no cache key, so a result must never depend on them: a process that reaches one
/// has failed, whatever its exit status.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Limits {
    /// Fail a job that needs more memory than this, such as 8G
    #[arg(long = "max-memory", env = "HERMETIC_MAX_MEMORY", value_name = "SIZE", value_parser = memory)]
    pub memory: Option<u64>,
    /// Fail a job that needs more processes and threads at once than this
    #[arg(long = "max-processes", env = "HERMETIC_MAX_PROCESSES", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(PROCESSES))]
    pub processes: Option<u32>,
}

impl Limits {
    pub fn any(&self) -> bool {
        self.memory.is_some() || self.processes.is_some()
    }

    pub(super) fn out_of_memory(&self) -> Error {
        let limit = HumanBytes(self.memory.unwrap_or_default());
        Error::step(format!("a process was killed for lack of memory, under a limit of {limit}"))
            .because(Cause::OverLimit)
            .hint("raise --max-memory, or run fewer compilers at once; files in /dev/shm count too")
    }

    pub(super) fn out_of_processes(&self) -> Error {
        let limit = self.processes.unwrap_or_default();
        Error::step(format!("a process could not start, under a limit of {limit} processes and threads"))
            .because(Cause::OverLimit)
            .hint("raise --max-processes")
    }
}

fn memory(text: &str) -> Result<u64, &'static str> {
    Some(crate::base::size::parse(text)?).filter(|bytes| *bytes >= LEAST_MEMORY).ok_or("the least is 32M")
}
