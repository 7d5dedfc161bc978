//! The interface between builds and executors: an action goes in and an outcome comes out, all in digests.

mod caches;
mod collect;
mod compiles;
mod disk;
mod leaks;
mod local;
mod log;
mod remote;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use compiles::{Sharing, Source as CompileSource};
pub use leaks::remove_secrets;
pub use local::{Local, Roots};
pub use remote::{Remote, Service, work};

use crate::base::{Blob, Digest, Error, Result};
use crate::model::normalized::Report;
use crate::model::{self, Action, Lock, Tree};
use crate::sandbox::gpu::Gpus;
use crate::sandbox::{Limits, Process, Share};
use crate::source::TreeCopy;
use crate::store::Context;

pub trait Executor: Sync {
    /// Runs `action` once. A step that fails is an outcome; an error means that it could not be run.
    fn execute(
        &self,
        cx: &Context,
        action: &Action,
        inputs: &Inputs<'_>,
        attempt: &Attempt<'_>,
    ) -> Result<Outcome>;

    /// Gets the toolchains of steps that are about to run. A failure is reported when that step runs.
    fn prepare(&self, _cx: &Context, _locks: &[Arc<Lock>]) {}
}

/// Where to find what an action names by digest, if it is not in the store.
pub struct Inputs<'a> {
    pub lock: Arc<Lock>,
    /// A copy of `action.source` that no build changes.
    pub source: &'a TreeCopy,
}

pub type Adjust<'a> = &'a (dyn Fn(&mut Process) -> Result<()> + Sync);

/// The circumstances of one run, none of which is meant to shape its outputs.
pub struct Attempt<'a> {
    /// The job's name, for events.
    pub job: &'a str,
    /// The job's share of the cores as it starts.
    pub cores: usize,
    /// The same from then on, if other jobs run beside it.
    pub share: Option<&'a Share>,
    pub timeout: Option<Duration>,
    pub gpus: Option<&'a Gpus>,
    pub limits: Limits,
    /// The project whose `caches` folders the step gets and leaves. Without one they start empty
    /// and are thrown away.
    pub caches: Option<Digest>,
    /// Set if the step's compiles are cached.
    pub compiles: Option<&'a dyn Sharing>,
    /// Where to leave the files that the step wrote if it fails.
    pub keep_failed: Option<&'a Path>,
    /// A file in the cache that is to show the log while the step runs, and after an interruption.
    pub live_log: Option<&'a Path>,
    /// Changes the process just before it runs. Such a run must not be cached.
    pub adjust: Option<Adjust<'a>>,
}

impl<'a> Attempt<'a> {
    /// With no limit, no GPU and nothing kept.
    pub fn new(job: &'a str, cores: usize) -> Self {
        let limits = Limits::default();
        Self {
            job,
            cores,
            share: None,
            timeout: None,
            gpus: None,
            limits,
            caches: None,
            compiles: None,
            keep_failed: None,
            live_log: None,
            adjust: None,
        }
    }
}

pub struct Outcome {
    pub log: Blob,
    pub time: Duration,
    pub runtime: &'static str,
    /// The executor ran nothing, and gave a result from a cache of its own.
    pub reused: bool,
    /// One of the step's `caches` held something when it started.
    pub incremental: bool,
    /// `/src` was a copy, whose folders list in no set order.
    pub copied: bool,
    /// The log says that some disk was full, so the outputs may be short.
    pub lacked_space: bool,
    pub compiles: model::compiles::Report,
    pub result: Result<Made, Failure>,
}

impl Outcome {
    /// Of a clean run on an overlay, with room on the disk.
    pub fn new(log: Blob, time: Duration, runtime: &'static str, result: Result<Made, Failure>) -> Self {
        Self {
            log,
            time,
            runtime,
            reused: false,
            incremental: false,
            copied: false,
            lacked_space: false,
            compiles: Default::default(),
            result,
        }
    }
}

/// A step's outputs, all in the store.
pub struct Made {
    pub outputs: Arc<Tree>,
    pub normalized: Report,
}

pub enum Failure {
    Exit(i32),
    TimedOut,
    /// Nothing matched `action.outputs[index]`. `written` holds some files that the step did write.
    Missing {
        index: usize,
        written: Vec<String>,
    },
    /// An output cannot be accepted, or the step met one of its `Limits`.
    Refused(Error),
}
