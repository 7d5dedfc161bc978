//! Choosing the runtime: the one that the user asked for, or the best that the machine allows.

use std::path::Path;
use std::process::ExitCode;
use std::sync::OnceLock;

use super::docker::{self, Engine};
use super::native::{self, Failure, Native, SourceMode, View};
use super::{Console, Finished, Limits, Process, Runtime, Variation};
use crate::base::{Digest, Error, Result};
use crate::store::Context;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RuntimeKind {
    /// Rootless Linux namespaces; no daemon
    Native,
    /// Docker or Podman, at DOCKER_HOST or a usual socket
    Docker,
}

impl RuntimeKind {
    /// The one that ran a process with this `Process::scratch`.
    pub fn that_used(scratch: &Path) -> Self {
        if scratch.join(native::FOLDER).exists() { Self::Native } else { Self::Docker }
    }
}

/// The runtime is found on first use, so a cache hit needs no sandbox and contacts no daemon.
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
        self.asked != Some(RuntimeKind::Docker) && matches!(native::source_mode(), Ok(Some(SourceMode::Copy)))
    }

    /// Whether `/src` would be a copy. It may try the native sandbox, but contacts no engine.
    pub fn copies(&self, cx: &Context) -> bool {
        let is_known = self.asked == Some(RuntimeKind::Docker) || self.demands_copy();
        *self.copies.get_or_init(|| is_known || try_native(cx).map_or(true, |view| view.is_copy()))
    }

    pub fn get(&self, cx: &Context) -> Result<&dyn Runtime> {
        let select = || -> Result<Box<dyn Runtime>> {
            Ok(match self.asked {
                None => Box::new(NativeOrEngine::new(cx)),
                Some(RuntimeKind::Native) => Box::new(Native::new(cx)),
                Some(RuntimeKind::Docker) => Box::new(Engine::connect(cx)?),
            })
        };
        self.found.get_or_init(select).as_deref().map_err(Error::clone)
    }
}

/// Tries the native sandbox, with nothing in it.
pub fn try_native(cx: &Context) -> Result<View> {
    Native::new(cx).probe().map_err(Failure::into_error)
}

/// Acts as a runtime's helper process, if this process was started as one.
/// It must be called before any thread starts.
pub fn reenter() -> Option<ExitCode> {
    native::reenter().or_else(docker::reenter)
}

/// The default runtime: the native sandbox, or an engine where the machine denies it. The first run
/// decides, so a machine that allows the sandbox pays for no probe.
struct NativeOrEngine {
    cx: Context,
    native: Native,
    /// Set once, so that all the jobs of a build have one runtime. `Ok(None)` is native.
    engine: OnceLock<Result<Option<Engine>>>,
}

impl NativeOrEngine {
    fn new(cx: &Context) -> Self {
        Self { cx: cx.clone(), native: Native::new(cx), engine: OnceLock::new() }
    }

    /// The runtime in use. If none is chosen yet, `trial` gives the native sandbox's failure, if it has one.
    fn choose(&self, trial: impl FnOnce() -> Option<Failure>) -> Result<&dyn Runtime> {
        let engine = self.engine.get_or_init(|| match trial() {
            Some(denied @ Failure::Denied(_)) => self.fall_back(denied.into_error()).map(Some),
            _ => Ok(None),
        });
        Ok(match engine.as_ref().map_err(Error::clone)? {
            Some(engine) => engine,
            None => &self.native,
        })
    }

    fn chosen(&self) -> &dyn Runtime {
        self.choose(|| self.native.probe().err()).unwrap_or(&self.native)
    }

    fn fall_back(&self, denial: Error) -> Result<Engine> {
        match Engine::connect(&self.cx) {
            Ok(engine) => {
                self.cx.events.notice(format!("using {}, because {denial}", engine.describe()));
                Ok(engine)
            }
            Err(no_engine) => Err(denial.hint(format!("or provide Docker or Podman: {no_engine}"))),
        }
    }
}

impl Runtime for NativeOrEngine {
    fn name(&self) -> &'static str {
        self.chosen().name()
    }

    fn honours(&self) -> Variation {
        self.chosen().honours()
    }

    fn warm_up(&self, limits: Limits) {
        if matches!(self.engine.get(), None | Some(Ok(None))) {
            self.native.warm_up(limits);
        }
    }

    fn run(&self, cx: &Context, process: &Process, mut console: Console<'_>) -> Result<Finished> {
        let mut denied = None;
        if self.engine.get().is_none() {
            match self.native.attempt(cx, process, &mut console) {
                Ok(finished) => return self.choose(|| None).map(|_| finished),
                Err(Failure::Other(error)) => return Err(error),
                Err(failure) => denied = Some(failure),
            }
        }
        self.choose(|| denied)?.run(cx, process, console)
    }

    fn forget(&self, root: Digest) -> Result<()> {
        self.chosen().forget(root)
    }
}
