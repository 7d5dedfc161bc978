//! The default runtime: the native sandbox, or an engine where the machine denies it.
//!
//! The first run is itself the test, so a machine that allows the sandbox pays for no probe.

use std::sync::OnceLock;

use super::native::{Failure, Native};
use super::{Console, Engine, Finished, Limits, Process, Runtime, Variation};
use crate::base::{Digest, Error, Result};
use crate::store::Context;

pub struct NativeOrEngine {
    cx: Context,
    native: Native,
    /// Set once, so that all the jobs of a build have one runtime. `Ok(None)` is native.
    engine: OnceLock<Result<Option<Engine>>>,
}

impl NativeOrEngine {
    pub fn new(cx: &Context) -> Self {
        Self { cx: cx.clone(), native: Native::new(cx), engine: OnceLock::new() }
    }

    /// If nothing is settled yet, `trial` says how the native sandbox fares.
    fn settle(&self, trial: impl FnOnce() -> Option<Failure>) -> Result<&dyn Runtime> {
        let engine = self.engine.get_or_init(|| match trial() {
            Some(denied @ Failure::Denied(_)) => self.replace(denied.into_error()).map(Some),
            _ => Ok(None),
        });
        Ok(match engine.as_ref().map_err(Error::clone)? {
            Some(engine) => engine,
            None => &self.native,
        })
    }

    fn settled(&self) -> &dyn Runtime {
        self.settle(|| self.native.survey().err()).unwrap_or(&self.native)
    }

    fn replace(&self, denial: Error) -> Result<Engine> {
        match Engine::connect(&self.cx) {
            Ok(engine) => {
                self.cx.events.notice(format!("using {}, because {denial}", engine.describe()));
                Ok(engine)
            }
            Err(silence) => Err(denial.hint(format!("or provide Docker or Podman: {silence}"))),
        }
    }
}

impl Runtime for NativeOrEngine {
    fn name(&self) -> &'static str {
        self.settled().name()
    }

    fn honours(&self) -> Variation {
        self.settled().honours()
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
                Ok(finished) => return self.settle(|| None).map(|_| finished),
                Err(Failure::Other(error)) => return Err(error),
                Err(failure) => denied = Some(failure),
            }
        }
        self.settle(|| denied)?.run(cx, process, console)
    }

    fn forget(&self, root: Digest) -> Result<()> {
        self.settled().forget(root)
    }
}
