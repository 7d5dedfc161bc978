//! Running one job again, on the same inputs, under chosen conditions.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::factor::Conditions;
use crate::base::{Blob, Digest, Result};
use crate::build::exec::{Failure, Inputs, Local};
use crate::build::{Build, Done, cores};
use crate::model::{Env, Job, JobId, Tree};
use crate::sandbox::Process;
use crate::sandbox::clock::{Clocks, Mode};

pub struct Trial<'a> {
    pub build: &'a Build<'a>,
    pub local: &'a Local,
    pub clocks: &'a Clocks,
    pub id: JobId,
    pub job: &'a Job,
    pub plain: &'a Done,
}

pub struct Run {
    /// Or how the step failed.
    pub outputs: Result<Arc<Tree>, String>,
    pub log: Blob,
}

impl<'a> Trial<'a> {
    /// `build` has succeeded.
    pub fn new(build: &'a Build<'a>, local: &'a Local, clocks: &'a Clocks, id: JobId) -> Self {
        let plain = build.done(id).expect("every selected job is done");
        Self { build, local, clocks, id, job: build.job(id), plain }
    }

    /// What decides which variations take effect.
    pub fn setting(&self) -> (Digest, &Env) {
        (self.plain.action.toolchain, &self.plain.action.env)
    }

    /// The job's process, as the plain run had it.
    pub fn process(&self, scratch: &Path) -> Result<Process> {
        let (build, action) = (self.build, &self.plain.action);
        let inputs = Inputs { lock: &*build.project.lock(self.id)?, source: build.source_copy(action) };
        Ok(self.local.process(build.cx, action, &inputs, &build.attempt(self.id, cores()), scratch)?.process)
    }

    pub fn run(&self, conditions: &Conditions) -> Result<Run> {
        // The step's own time limit is not meant for one core, but a step that waits for a clock must end.
        let grace = Duration::from_secs(if conditions.clock == Some(Mode::Stopped) { 20 } else { 120 });
        let limit = self.plain.time * 5 * cores() as u32 + grace;
        let adjust = |process: &mut Process| {
            conditions.apply(self.clocks, process);
            process.timeout = Some(limit);
            Ok(())
        };
        let mut retries = 0..self.job.retries;
        loop {
            let outcome = self.build.rerun(self.id, &self.plain.action, cores(), &adjust)?;
            let outputs = outcome.result.map(|made| made.outputs).map_err(|failure| match failure {
                Failure::Exit(code) => format!("it exited with code {code}"),
                Failure::TimedOut => format!("it had not ended after {} seconds", limit.as_secs()),
                Failure::Missing { index, .. } => {
                    format!("it made no file that matches `{}`", self.job.outputs[index])
                }
                Failure::Refused(error) => error.message,
            });
            if outputs.is_ok() || retries.next().is_none() {
                return Ok(Run { outputs, log: outcome.log });
            }
        }
    }
}
