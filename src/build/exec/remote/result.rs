//! Turning what a service returned into an outcome. Nothing in it is used before it has been checked.

use std::collections::BTreeSet;
use std::time::Duration;

use super::protocol::{self, Report, StepResult};
use crate::base::{Blob, Cause, Error, Patterns, Result};
use crate::build::exec::{Failure, Made, Outcome, collect};
use crate::model::{Action, Leaf, Listing, Modes, Tree, normalized};
use crate::net::reapi::{Client, api, from_wire};
use crate::net::transfer::{show_on, total_size};
use crate::store::Context;

const RUNTIME: &str = "remote";
/// Enough for a million outputs.
const MAX_REPORT: u64 = 256 << 20;
/// How much of what a worker printed goes into an error.
const QUOTED_BYTES: usize = 4 << 10;
/// A smaller download is over too soon to be worth a progress line.
const SHOWN_BYTES: u64 = 1 << 20;

pub struct ResultReader<'a> {
    pub cx: &'a Context,
    pub client: &'a Client,
    pub job: &'a str,
    pub result: &'a api::ActionResult,
}

pub enum ResultError {
    /// The result is incomplete, damaged or not this job's, so running the job again may help.
    Unusable(Error),
    Other(Error),
}

impl From<Error> for ResultError {
    fn from(error: Error) -> Self {
        match error.cause {
            Cause::WrongHash | Cause::CacheDamage => Self::Unusable(error),
            _ => Self::Other(error),
        }
    }
}

impl From<ResultError> for Error {
    fn from((ResultError::Unusable(error) | ResultError::Other(error)): ResultError) -> Self {
        error
    }
}

impl ResultReader<'_> {
    /// Brings the log and the outputs into the store.
    pub fn outcome(&self, action: &Action) -> Result<Outcome, ResultError> {
        let Report { version, action: ran, log, time, notices, copied, lacked_space, result } =
            self.report()?;
        if version != protocol::VERSION || ran != action.id() {
            return Err(unusable("it returned the result of another job"));
        }
        let result = match result {
            StepResult::Made { outputs, modes, normalized } => {
                Ok(self.made(action, &outputs, &modes, normalized)?)
            }
            StepResult::Exit(code) => Err(Failure::Exit(code)),
            StepResult::TimedOut => Err(Failure::TimedOut),
            StepResult::Missing { index, .. } if index >= action.outputs.len() => return Err(unreadable()),
            StepResult::Missing { index, written } => Err(Failure::Missing { index, written }),
            StepResult::Refused { message, hints } => {
                Err(Failure::Refused(hints.into_iter().fold(Error::step(message), Error::hint)))
            }
        };
        self.fetch([log])?;
        for notice in notices {
            self.cx.events.notice(format!("on the worker of `{}`: {notice}", self.job));
        }
        Ok(Outcome { copied, lacked_space, ..Outcome::new(log, time, RUNTIME, result) })
    }

    /// The outcome of a job that the service ended at a time limit of its own.
    pub fn timed_out(&self, time: Duration) -> Result<Outcome> {
        let log = self.printed(&self.result.stdout_raw, &self.result.stdout_digest)?;
        let error = Error::step("the service stopped it at its own time limit")
            .hint("give the step a `timeout`, and the service is asked to allow that long");
        Ok(Outcome::new(log, time, RUNTIME, Err(Failure::Refused(error))))
    }

    fn report(&self) -> Result<Report, ResultError> {
        let Some(file) = self.result.output_files.iter().find(|file| file.path == protocol::REPORT) else {
            return Err(ResultError::Other(self.could_not_run()));
        };
        let blob = file.digest.as_ref().and_then(from_wire).filter(|blob| blob.size <= MAX_REPORT);
        let blob = blob.ok_or_else(unreadable)?;
        self.fetch([blob])?;
        serde_json::from_slice(&self.cx.store.read_blob(blob.digest)?).map_err(|_| unreadable())
    }

    /// Checks the outputs as the local executor would, and downloads them.
    fn made(
        &self,
        action: &Action,
        listing: &Listing,
        modes: &Modes,
        normalized: normalized::Report,
    ) -> Result<Made, ResultError> {
        let refused = |error: Error| unusable(format!("it returned outputs that no step can make: {error}"));
        let outputs = Tree::with_modes(listing, modes).map_err(refused)?;
        collect::check_links(listing).map_err(refused)?;
        let patterns = Patterns::parse(action.outputs.iter().chain(&action.optional_outputs))?;
        let unmatched = patterns.iter().take(action.outputs.len()).any(|pattern| {
            !pattern.excludes() && !outputs.has_any(&Patterns::new(vec![pattern.clone()]).start())
        });
        if self.result.exit_code != 0 || unmatched || outputs.select(&patterns.start()) != outputs {
            return Err(unusable("it returned other outputs than the step declares"));
        }
        self.fetch(listing.values().filter_map(Leaf::blob))?;
        self.cx.store.put_tree(&outputs)?;
        Ok(Made { outputs, normalized })
    }

    fn fetch(&self, blobs: impl IntoIterator<Item = Blob>) -> Result<(), ResultError> {
        let wanted: BTreeSet<Blob> = blobs.into_iter().filter(|blob| !self.cx.store.has(*blob)).collect();
        let bytes = total_size(wanted.iter().copied());
        let label = format!("downloading what {} made", self.job);
        let task = (bytes >= SHOWN_BYTES).then(|| self.cx.events.task(label, Some(bytes)));
        let lost = self.client.download(&wanted, &show_on(task.as_ref()))?;
        lost.first().map_or(Ok(()), |blob| Err(unusable(format!("it has lost the output {}", blob.digest))))
    }

    /// Stores stdout or stderr, which a service returns inline, or by digest, or not at all.
    fn printed(&self, inline: &[u8], digest: &Option<api::Digest>) -> Result<Blob> {
        match digest.as_ref().and_then(from_wire).filter(|_| inline.is_empty()) {
            Some(blob) => Ok(self.fetch([blob]).map(|()| blob)?),
            None => self.cx.store.put_bytes(inline),
        }
    }

    fn could_not_run(&self) -> Error {
        let api::ActionResult { exit_code, stderr_raw, stderr_digest, .. } = self.result;
        let digest = stderr_digest.clone().filter(|digest| digest.size_bytes as u64 <= MAX_REPORT);
        let stderr = self.printed(stderr_raw, &digest).and_then(|blob| self.cx.store.read_blob(blob.digest));
        let stderr = stderr.unwrap_or_default();
        let stderr = String::from_utf8_lossy(&stderr[stderr.len().saturating_sub(QUOTED_BYTES)..]);
        let lines: String = stderr.lines().map(|line| format!("\n  | {line}")).collect();
        let error =
            Error::machine(format!("its worker could not run the job (exit code {exit_code}){lines}"));
        if stderr.starts_with("error: ") {
            return error;
        }
        error.hint("if hermetic does not start there, name a static build for the workers as `worker-binary`")
    }
}

fn unusable(message: impl Into<String>) -> ResultError {
    ResultError::Unusable(Error::mismatch(message))
}

fn unreadable() -> ResultError {
    unusable("it returned a result that cannot be read")
}
