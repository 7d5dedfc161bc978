//! Running a process in a sandbox, and choosing the runtime that does it.

use std::process::ExitCode;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::docker::{self, Engine};
use super::process::Runtime;
#[cfg(target_os = "linux")]
use super::{fallback, native};
use crate::base::{Error, Result};
use crate::store::Context;

#[cfg(not(target_os = "linux"))]
const NEEDS_LINUX: &str = "the native sandbox needs Linux";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RuntimeKind {
    /// Rootless Linux namespaces; no daemon
    Native,
    /// Docker or Podman, at DOCKER_HOST or a usual socket
    Docker,
}

/// The runtime that the user asked for, or the best one. It is found on first use, so a cache hit
/// needs no sandbox and contacts no daemon.
pub struct RuntimeChoice {
    asked: Option<RuntimeKind>,
    found: OnceLock<Result<Box<dyn Runtime>>>,
    copies: OnceLock<bool>,
}

impl RuntimeChoice {
    pub fn new(asked: Option<RuntimeKind>) -> Self {
        Self { asked, found: OnceLock::new(), copies: OnceLock::new() }
    }

    /// Whether the user has asked the native sandbox for a copy at `/src`.
    pub fn demands_copy(&self) -> bool {
        #[cfg(target_os = "linux")]
        return self.asked != Some(RuntimeKind::Docker)
            && matches!(native::source_mode(), Ok(Some(native::SourceMode::Copy)));
        #[cfg(not(target_os = "linux"))]
        false
    }

    /// Whether `/src` would be a copy. It may try the native sandbox, but contacts no engine.
    pub fn copies(&self, cx: &Context) -> bool {
        let is_known = self.asked == Some(RuntimeKind::Docker) || self.demands_copy();
        *self.copies.get_or_init(|| is_known || try_native(cx).map_or(true, |view| view.is_copy()))
    }

    pub fn get(&self, cx: &Context) -> Result<&dyn Runtime> {
        self.found.get_or_init(|| select(cx, self.asked)).as_deref().map_err(Error::clone)
    }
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

    /// An overlay that cannot be sorted is no better than a copy.
    pub(super) fn is_copy(&self) -> bool {
        !matches!(self, Self::Overlay { sorted: true })
    }
}

fn select(cx: &Context, asked: Option<RuntimeKind>) -> Result<Box<dyn Runtime>> {
    match asked {
        #[cfg(target_os = "linux")]
        None => Ok(Box::new(fallback::NativeOrEngine::new(cx))),
        #[cfg(target_os = "linux")]
        Some(RuntimeKind::Native) => Ok(Box::new(native::Native::new(cx))),
        #[cfg(not(target_os = "linux"))]
        Some(RuntimeKind::Native) => Err(Error::machine(NEEDS_LINUX)),
        _ => Ok(Box::new(Engine::connect(cx)?)),
    }
}

/// Fails if an environment variable that the runtimes read has a bad value.
pub fn check_variables() -> Result<()> {
    #[cfg(target_os = "linux")]
    native::source_mode()?;
    Ok(())
}

/// Tries the native sandbox, with nothing in it.
pub fn try_native(cx: &Context) -> Result<View> {
    #[cfg(target_os = "linux")]
    return native::Native::new(cx).survey().map_err(native::Failure::into_error);
    #[cfg(not(target_os = "linux"))]
    Err(Error::machine(NEEDS_LINUX))
}

/// Plays the part of a runtime's helper process, if this process was started as one.
/// It must be called before any thread starts.
pub fn reenter() -> Option<ExitCode> {
    #[cfg(target_os = "linux")]
    if let Some(code) = native::reenter() {
        return Some(code);
    }
    docker::reenter()
}
