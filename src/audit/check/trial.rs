//! Running one job again, on the same inputs, under chosen conditions.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::factor::Conditions;
use crate::base::parallel::cores;
use crate::base::{Blob, Result};
use crate::build::exec::{Attempt, Executor, Failure, Local};
use crate::build::{Done, Scanned, Staged};
use crate::model::{Env, Job, JobId, LockId, Tree};
use crate::sandbox::Process;
use crate::sandbox::clock::{Clocks, Mode};

pub struct Trial<'a> {
    pub staged: &'a Staged<'a>,
    pub build: &'a Scanned<'a>,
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

impl Trial<'_> {
    /// What decides which variations take effect.
    pub fn setting(&self) -> (LockId, &Env) {
        (self.plain.action.toolchain, &self.plain.action.env)
    }

    /// The job's process, as the plain run had it.
    pub fn process(&self, scratch: &Path) -> Result<Process> {
        let (action, attempt) = (&self.plain.action, self.staged.attempt(self.id, cores()));
        let inputs = self.staged.inputs(self.id, action)?;
        Ok(self.local.process(self.build.cx, action, &inputs, &attempt, scratch)?.process)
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
        let (action, attempt) = (&self.plain.action, self.staged.attempt(self.id, cores()));
        let (inputs, attempt) =
            (self.staged.inputs(self.id, action)?, Attempt { adjust: Some(&adjust), ..attempt });
        let mut retries = 0..self.job.retries;
        loop {
            let outcome = self.local.execute(self.build.cx, action, &inputs, &attempt)?;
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
