//! What hermetic asks of the sandbox, and what it hears back.

use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::path::{self, Path};

use serde::{Deserialize, Serialize};

use crate::base::{Error, IoContext, Result};
use crate::model::Env;
use crate::sandbox::{Mount, Process, Root, Variation, View};

/// Host paths are absolute, and `OsString` because they need not be UTF-8.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    root: OsString,
    source: Option<OsString>,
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
    pub variation: Variation,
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

/// Which descriptors come with the plan.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Streams {
    /// One pipe, for both outputs.
    Log,
    /// The step's three streams.
    Given,
    /// The terminal whose settings a new one takes, and the caller's stderr.
    Terminal,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// It comes with `/src`, and with the master side of the terminal if there is one.
    Ready(View),
    Denied(String),
    Failed {
        message: String,
        hints: Vec<String>,
    },
    Exited(i32),
}

#[derive(Clone)]
pub enum Failure {
    /// This machine does not let this user make a sandbox.
    Denied(String),
    Other(Error),
}

impl Plan {
    pub fn new(process: &Process, streams: Streams) -> Result<Self> {
        let (Root::Fixed { dir: root, .. } | Root::Draft { dir: root }) = &process.root;
        let gpus = process.gpus.as_ref();
        let mut env = process.env.clone();
        if let Some(gpus) = gpus {
            gpus.extend_env(&mut env);
        }
        let mut mounts = binds(process.mounts.iter().chain(gpus.into_iter().flat_map(|gpus| &gpus.mounts)))?;
        for cache in &process.caches {
            mounts.push(Bind { host: absolute(&cache.host)?, at: cache.at.clone(), writable: true });
        }
        Ok(Self {
            root: absolute(root)?,
            source: process.source.as_deref().map(absolute).transpose()?,
            outdated: process.outdated.iter().map(OsString::from).collect(),
            scratch: absolute(&process.scratch.join("native"))?,
            draft: matches!(process.root, Root::Draft { .. }),
            argv: process.argv.clone(),
            env,
            source_mode: source_mode()?,
            mounts,
            devices: binds(gpus.into_iter().flat_map(|gpus| &gpus.devices))?,
            network: process.network,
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

impl Failure {
    pub fn into_error(self) -> Error {
        match self {
            Self::Denied(reason) => super::failure::denial(&reason),
            Self::Other(error) => error,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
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

/// For the calls that depend on nothing but the machine's policy.
pub trait OrDenied<T> {
    fn or_denied(self, action: impl Display) -> Result<T, Failure>;
}

impl<T, E: Into<io::Error>> OrDenied<T> for Result<T, E> {
    fn or_denied(self, action: impl Display) -> Result<T, Failure> {
        self.map_err(|cause| Failure::Denied(format!("cannot {action}: {}", cause.into())))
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
