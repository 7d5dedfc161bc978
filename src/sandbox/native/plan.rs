//! What hermetic asks of the sandbox, and what it hears back.

use std::ffi::OsString;
use std::path::{self, Path};

use serde::{Deserialize, Serialize};

use super::failure::Failure;
use crate::base::{Error, IoContext, Result};
use crate::model::Env;
use crate::sandbox::terminal::Streams;
use crate::sandbox::{Mount, Process, Variation};

/// The part of `Process::scratch` that this runtime uses.
pub const FOLDER: &str = "native";

/// Host paths are absolute, and `OsString` because they need not be UTF-8.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    root: OsString,
    source: Option<OsString>,
    pub epoch: u64,
    pub outdated: Vec<OsString>,
    scratch: OsString,
    pub draft: bool,
    /// Empty to build the sandbox and run nothing.
    pub argv: Vec<String>,
    pub env: Env,
    pub source_mode: Option<SourceMode>,
    pub mounts: Vec<Bind>,
    /// Device nodes of GPUs.
    pub devices: Vec<Bind>,
    pub network: bool,
    /// Init is to listen for compilers.
    pub compilers: bool,
    pub variation: Variation,
    /// Decides which descriptors come with the plan: the log's pipe; the caller's three streams; or
    /// the caller's terminal and stderr.
    pub streams: Streams,
}

#[derive(Serialize, Deserialize)]
pub struct Bind {
    host: OsString,
    pub at: String,
    pub writable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SourceMode {
    Overlay,
    Copy,
}

/// What `/src` is in the native sandbox, and whether its folders list in a set order.
#[derive(Clone, Serialize, Deserialize)]
pub enum View {
    Overlay {
        sorted: bool,
    },
    /// `forced_by` says why an overlay was wanted and could not be had.
    Copy {
        sorted: bool,
        forced_by: Option<String>,
    },
}

impl View {
    pub fn sorted(&self) -> bool {
        let (Self::Overlay { sorted } | Self::Copy { sorted, .. }) = self;
        *sorted
    }

    /// An overlay that cannot be sorted counts as a copy, since its order is as unreliable.
    pub fn is_copy(&self) -> bool {
        !matches!(self, Self::Overlay { sorted: true })
    }
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// It comes with descriptors for `/src`, and then for the master side of the terminal or for the compilers' socket.
    Ready(View),
    Denied(String),
    Failed {
        message: String,
        hints: Vec<String>,
    },
    Exited(i32),
}

impl Plan {
    pub fn new(process: &Process, jobserver: Option<&Mount>, streams: Streams) -> Result<Self> {
        let gpus = process.gpus.as_ref();
        let mut mounts = binds(
            process.mounts.iter().chain(jobserver).chain(gpus.into_iter().flat_map(|gpus| &gpus.mounts)),
        )?;
        for cache in &process.caches {
            mounts.push(Bind { host: absolute(&cache.host)?, at: cache.at.clone(), writable: true });
        }
        Ok(Self {
            root: absolute(process.root.dir())?,
            source: process.source.as_deref().map(absolute).transpose()?,
            epoch: process.epoch,
            outdated: process.outdated.iter().map(OsString::from).collect(),
            scratch: absolute(&process.scratch.join(FOLDER))?,
            draft: process.root.is_draft(),
            argv: process.argv.clone(),
            env: process.full_env().into_iter().chain(process.secrets.clone()).collect(),
            source_mode: source_mode()?,
            mounts,
            devices: binds(gpus.into_iter().flat_map(|gpus| &gpus.devices))?,
            network: process.network,
            compilers: process.compilers.is_some(),
            variation: process.variation.clone(),
            streams,
        })
    }

    pub fn root(&self) -> &Path {
        self.root.as_ref()
    }

    pub fn source(&self) -> Option<&Path> {
        self.source.as_ref().map(Path::new)
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.as_ref()
    }
}

impl Bind {
    pub fn host(&self) -> &Path {
        self.host.as_ref()
    }
}

impl From<Failure> for Report {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Denied(reason) => Self::Denied(reason),
            Failure::Other(Error { message, hints, .. }) => Self::Failed { message, hints },
        }
    }
}

fn absolute(path: &Path) -> Result<OsString> {
    Ok(path::absolute(path).cannot("find", path)?.into())
}

fn binds<'a>(mounts: impl Iterator<Item = &'a Mount>) -> Result<Vec<Bind>> {
    mounts
        .map(|mount| Ok(Bind { host: absolute(&mount.host)?, at: mount.at.clone(), writable: false }))
        .collect()
}

pub fn source_mode() -> Result<Option<SourceMode>> {
    match &*std::env::var_os("HERMETIC_SOURCE_MODE").unwrap_or_default().to_string_lossy() {
        "" => Ok(None),
        "overlay" => Ok(Some(SourceMode::Overlay)),
        "copy" => Ok(Some(SourceMode::Copy)),
        other => Err(Error::input(format!("HERMETIC_SOURCE_MODE is `{other}`"))
            .hint("set it to `overlay` or `copy`, or unset it")),
    }
}
