//! Turning what a service returned into an outcome. Nothing in it is used before it has been checked.

use std::collections::BTreeSet;
use std::time::Duration;

use super::protocol::{self, Ending, Report};
use crate::base::{Blob, Error, Patterns, Result};
use crate::build::exec::{Failure, Made, Outcome, collect};
use crate::model::{Action, Leaf, Listing, Tree};
use crate::net::reapi::{Client, api, from_wire};
use crate::store::Context;

pub const RUNTIME: &str = "remote";
/// Enough for a million outputs.
const MAX_REPORT: u64 = 256 << 20;
/// How much of what a worker printed goes into an error.
const SHOWN_BYTES: usize = 4 << 10;
/// A download smaller than this is not worth a line.
const NOTABLE_BYTES: u64 = 1 << 20;

pub struct Answer<'a> {
    pub cx: &'a Context,
    pub client: &'a Client,
    pub job: &'a str,
    pub result: &'a api::ActionResult,
}

impl Answer<'_> {
    /// Brings the log and the outputs into the store. A result that is not whole is a mismatch.
    pub fn outcome(&self, action: &Action) -> Result<Outcome> {
        let Report { version, action: ran, log, time, notices, copied, lacked_space, ending } =
            self.report()?;
        if version != protocol::VERSION || ran != action.id() {
            return Err(Error::mismatch("it returned the result of another job"));
        }
        let result = match ending {
            Ending::Made { outputs, normalized } => Ok(self.made(action, &outputs, normalized)?),
            Ending::Exit(code) => Err(Failure::Exit(code)),
            Ending::TimedOut => Err(Failure::TimedOut),
            Ending::Missing { index, .. } if index >= action.outputs.len() => return Err(unreadable()),
            Ending::Missing { index, written } => Err(Failure::Missing { index, written }),
            Ending::Refused { message, hints } => {
                Err(Failure::Refused(Error { hints, ..Error::step(message) }))
            }
        };
        self.fetch([log])?;
        for notice in notices {
            self.cx.events.notice(format!("on the worker of `{}`: {notice}", self.job));
        }
        Ok(Outcome { copied, lacked_space, ..Outcome::new(log, time, RUNTIME, result) })
    }

    /// The outcome of a job that the service ended at a time limit of its own.
    pub fn cut_short(&self, time: Duration) -> Result<Outcome> {
        let log = self.printed(&self.result.stdout_raw, &self.result.stdout_digest)?;
        let error = Error::step("the service stopped it at its own time limit")
            .hint("give the step a `timeout`, and the service is asked to allow that long");
        Ok(Outcome::new(log, time, RUNTIME, Err(Failure::Refused(error))))
    }

    fn report(&self) -> Result<Report> {
        let Some(file) = self.result.output_files.iter().find(|file| file.path == protocol::REPORT) else {
            return Err(self.could_not_run());
        };
        let blob = file.digest.as_ref().and_then(from_wire).filter(|blob| blob.size <= MAX_REPORT);
        let blob = blob.ok_or_else(unreadable)?;
        self.fetch([blob])?;
        serde_json::from_slice(&self.cx.store.read_blob(blob.digest)?).map_err(|_| unreadable())
    }

    /// Holds the outputs to all that the local executor would.
    fn made(
        &self,
        action: &Action,
        listing: &Listing,
        normalized: crate::model::normalized::Report,
    ) -> Result<Made> {
        let refused =
            |error: Error| Error::mismatch(format!("it returned outputs that no step can make: {error}"));
        let outputs = Tree::from_listing(listing).map_err(refused)?;
        collect::check_links(listing).map_err(refused)?;
        let patterns = Patterns::parse(action.outputs.iter().chain(&action.optional_outputs))?;
        let unmatched = patterns.iter().take(action.outputs.len()).any(|pattern| {
            !pattern.excludes() && outputs.select(&Patterns::new(vec![pattern.clone()]).start()).is_empty()
        });
        if self.result.exit_code != 0 || unmatched || outputs.select(&patterns.start()) != outputs {
            return Err(Error::mismatch("it returned other outputs than the step declares"));
        }
        self.fetch(listing.values().filter_map(Leaf::blob))?;
        self.cx.store.put_tree(&outputs)?;
        Ok(Made { outputs, normalized })
    }

    fn fetch(&self, blobs: impl IntoIterator<Item = Blob>) -> Result<()> {
        let wanted: BTreeSet<Blob> = blobs.into_iter().filter(|blob| !self.cx.store.has(*blob)).collect();
        let bytes = wanted.iter().fold(0_u64, |sum, blob| sum.saturating_add(blob.size));
        let label = format!("downloading what {} made", self.job);
        let task = (bytes >= NOTABLE_BYTES).then(|| self.cx.events.task(label, Some(bytes)));
        let lost = self.client.download(&wanted, &|bytes| {
            task.iter().for_each(|task| task.advance(bytes));
            Ok(())
        })?;
        lost.first()
            .map_or(Ok(()), |blob| Err(Error::mismatch(format!("it has lost the output {}", blob.digest))))
    }

    /// A service returns a stream whole, or by digest, or not at all.
    fn printed(&self, whole: &[u8], digest: &Option<api::Digest>) -> Result<Blob> {
        match digest.as_ref().and_then(from_wire).filter(|_| whole.is_empty()) {
            Some(blob) => self.fetch([blob]).map(|()| blob),
            None => self.cx.store.put_bytes(whole),
        }
    }

    fn could_not_run(&self) -> Error {
        let api::ActionResult { exit_code, stderr_raw, stderr_digest, .. } = self.result;
        let digest = stderr_digest.clone().filter(|digest| digest.size_bytes as u64 <= MAX_REPORT);
        let said = self.printed(stderr_raw, &digest).and_then(|blob| self.cx.store.read_blob(blob.digest));
        let said = said.unwrap_or_default();
        let said = String::from_utf8_lossy(&said[said.len().saturating_sub(SHOWN_BYTES)..]);
        let lines: String = said.lines().map(|line| format!("\n  | {line}")).collect();
        let error =
            Error::machine(format!("its worker could not run the job (exit code {exit_code}){lines}"));
        if said.starts_with("error: ") {
            return error;
        }
        error.hint("if hermetic does not start there, name a static build for the workers as `worker-binary`")
    }
}

fn unreadable() -> Error {
    Error::mismatch("it returned a result that cannot be read")
}
