//! What became of a job, and how a success is recorded.

use std::sync::Arc;
use std::time::Duration;

use crate::base::{Blob, Error};
use crate::model::{Action, Job, ReceiptJob, ResultKey, Tree, compiles, normalized};
use crate::store::results::{self, Pulled, Record};

pub enum JobResult {
    Done(Done),
    Failed(Failed),
}

pub struct Done {
    pub action: Action,
    pub outputs: Arc<Tree>,
    pub normalized: normalized::Report,
    /// One for each try.
    pub logs: Vec<Blob>,
    /// How long the step ran, now or when it was cached.
    pub time: Duration,
    pub runtime: String,
    pub cached: bool,
    /// It was made with a `caches` folder that was not empty, or is built on a result that was.
    pub incremental: bool,
    /// It was made with a copy at `/src`, and so has a key of its own; see `Query::key`.
    pub copied: bool,
    /// Its log says that some disk was full, so it is not cached.
    pub lacked_space: bool,
    /// Set if it came from a shared cache, now or earlier.
    pub pulled: Option<Pulled>,
    /// Of this build's last try.
    pub compiles: compiles::Report,
}

pub struct Failed {
    pub error: Error,
    /// Set if the step ran.
    pub action: Option<Action>,
    pub logs: Vec<Blob>,
    pub time: Duration,
    pub compiles: compiles::Report,
}

impl JobResult {
    pub fn compiles(&self) -> &compiles::Report {
        match self {
            Self::Done(done) => &done.compiles,
            Self::Failed(failed) => &failed.compiles,
        }
    }
}

impl Done {
    /// A result that this build did not make, of which only the outputs are known.
    pub fn given(action: Action, outputs: Arc<Tree>) -> Self {
        Self {
            action,
            outputs,
            normalized: Default::default(),
            logs: Vec::new(),
            time: Duration::ZERO,
            runtime: String::new(),
            cached: true,
            incremental: false,
            copied: false,
            lacked_space: false,
            pulled: None,
            compiles: Default::default(),
        }
    }

    pub fn from_record(record: Record, action: Action, outputs: Arc<Tree>) -> Self {
        let Record { log, seconds, runtime, normalized, incremental, pulled, pulled_compiles, .. } = record;
        let compiles = compiles::Report { pulled: pulled_compiles, ..Default::default() };
        let (logs, time) = (vec![log], Duration::from_secs_f64(seconds));
        Self {
            normalized,
            logs,
            time,
            runtime,
            incremental,
            pulled,
            compiles,
            ..Self::given(action, outputs)
        }
    }

    pub fn record(&self, key: ResultKey) -> Record {
        Record {
            version: results::VERSION,
            key,
            outputs: self.outputs.id(),
            log: *self.logs.last().expect("a step that ran has a log"),
            seconds: self.time.as_secs_f64(),
            runtime: self.runtime.clone(),
            normalized: self.normalized.clone(),
            incremental: self.incremental,
            pulled: self.pulled.clone(),
            pulled_compiles: self.compiles.pulled.clone(),
        }
    }

    pub fn receipt_job(&self, job: &Job) -> ReceiptJob {
        ReceiptJob::new(job, self.action.clone(), &self.outputs)
    }
}
