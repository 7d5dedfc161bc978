//! The second phase of a build: copying the source of the jobs that must run. Later edits change nothing.

use super::exec::{Attempt, Inputs};
use super::job_result::{Done, JobResult};
use super::scan::Scanned;
use super::settings::Reuse;
use crate::base::Result;
use crate::model::{Action, JobId};
use crate::source::snapshot::{Copies, Stop};

/// How often the source is scanned again because a file changed before it could be copied.
const TRIES: usize = 5;

pub struct Staged<'a> {
    pub build: Scanned<'a>,
    copies: Copies,
}

impl<'a> Scanned<'a> {
    /// Takes what the shared cache has. Then copies the source of each job that is left, and of `also`.
    pub fn stage(mut self, also: &[JobId]) -> Result<Staged<'a>> {
        self.pull()?;
        let mut tries = 1;
        loop {
            let jobs = Vec::from_iter(self.pending().chain(also.iter().copied()));
            if jobs.iter().any(|&id| !self.job(id).network) {
                self.dependencies.fetch()?;
            }
            match self.sources.copy(&jobs, self.settings.reuse) {
                Err(Stop::Changed(_)) if tries < TRIES => tries += 1,
                copies => return Ok(Staged { build: self, copies: copies? }),
            }
            self.scan_again()?;
        }
    }

    /// Uses `copies`, which an earlier build left, in place of copying the checkout.
    pub(super) fn stage_from(self, copies: Copies) -> Staged<'a> {
        Staged { build: self, copies }
    }
}

impl Staged<'_> {
    /// Takes `done` as the job's result, so that the job does not run.
    pub fn accept(&self, id: JobId, done: Done) {
        self.build.end(id, JobResult::Done(done));
    }

    /// The lock and the source copy that `action` names.
    pub fn inputs(&self, id: JobId, action: &Action) -> Result<Inputs<'_>> {
        Ok(Inputs {
            lock: self.build.project.lock(id)?,
            source: self.copies.get(action.source, action.epoch),
        })
    }

    /// A run of the job that keeps nothing if it fails.
    pub fn attempt(&self, id: JobId, cores: usize) -> Attempt<'_> {
        let (build, job) = (&self.build, self.build.job(id));
        Attempt {
            timeout: job.timeout,
            gpus: build.gpus(id),
            limits: build.settings.limits,
            caches: (build.settings.reuse == Reuse::Results).then(|| build.project.id()),
            ..Attempt::new(job.name.as_str(), cores)
        }
    }
}
