//! What a build takes from a shared cache and gives to it. An error there is only ever a warning.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Instant;

use parking_lot::Mutex;
use serde::Serialize;

use super::job_result::Done;
use crate::base::{Blob, Cause, Error, Events, Result};
use crate::formats::signing::{Envelope, Signer, Signers};
use crate::model::{Action, ResultKey, Tree, TreeId};
use crate::net::shared_cache::{CacheError, FoundEntry, Lookup, NewEntry, SharedCache};
use crate::store::results::{Pulled, Record};

/// For `namespaces=` in an allowed-signers file.
pub const NAMESPACE: &str = "hermetic-cache";
const PAYLOAD_TYPE: &str = "application/vnd.hermetic.result+json";

/// Which results are written to the shared cache.
#[derive(Clone, Copy, PartialEq)]
pub enum PushMode {
    Nothing,
    Clean,
    /// Also those that rest on a step's `caches`.
    Incremental,
}

pub struct SharedResults {
    cache: SharedCache,
    push: PushMode,
    /// An ssh-agent takes one request at a time.
    signer: Option<Mutex<Signer>>,
    own_key: Option<Signers>,
    events: Events,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The keys whose entries cannot be used.
    rejected: HashSet<ResultKey>,
    evicted: HashSet<ResultKey>,
    transfers: HashMap<ResultKey, Transfer>,
    /// Only the first of each kind is reported.
    problems: HashSet<Problem>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Problem {
    BadEntry,
    BadCompile,
    Down,
    Unwritable,
    IncrementalNotPushed,
}

#[derive(Clone, Copy, Serialize)]
pub struct Transfer {
    /// `pulled` or `pushed`.
    pub direction: &'static str,
    pub seconds: f64,
}

/// The entry that one job looks for or writes.
#[derive(Clone, Copy)]
pub struct EntryQuery<'a> {
    pub job: &'a str,
    pub key: ResultKey,
    /// If set, an entry counts only with the signature of one of these.
    pub signers: Option<&'a Signers>,
}

impl EntryQuery<'_> {
    /// Whether a result of the local cache may be used: one that was pulled must be signed by `signers` too.
    pub fn trusts(&self, done: &Done) -> bool {
        let Some((pulled, signers)) = done.pulled.as_ref().zip(self.signers) else { return true };
        let signed = self.signed_record(pulled.signature.as_ref().map(String::as_bytes), signers);
        let ours = done.record(self.key);
        signed.is_ok_and(|it| {
            (it.outputs, it.log, it.incremental) == (ours.outputs, ours.log, ours.incremental)
        })
    }

    fn signed_record(&self, envelope: Option<&[u8]>, signers: &Signers) -> Result<Record> {
        let envelope = envelope.ok_or_else(|| Error::mismatch("it is not signed"))?;
        let opened = Envelope::parse(envelope).and_then(|envelope| envelope.open(PAYLOAD_TYPE, signers));
        Record::parse(&opened.map_err(|error| Error::mismatch(error.message))?.payload, self.key)
    }

    /// The entry's record, unless it is for another key or lacks a signature that is asked for.
    fn checked_record(&self, entry: &FoundEntry) -> Result<Record> {
        match self.signers {
            Some(signers) => self.signed_record(entry.signature.as_deref(), signers),
            None => Record::parse(&entry.record, self.key),
        }
    }
}

impl SharedResults {
    pub fn new(cache: SharedCache, push: PushMode, signer: Option<Signer>, events: Events) -> Self {
        let own_key = signer.as_ref().map(Signer::as_signers);
        Self { cache, push, own_key, signer: signer.map(Mutex::new), events, state: Mutex::default() }
    }

    pub fn cache(&self) -> &SharedCache {
        &self.cache
    }

    pub fn pushes(&self) -> bool {
        self.push != PushMode::Nothing
    }

    /// Whether this run pulled or pushed the entry under `key`.
    pub fn transfer(&self, key: ResultKey) -> Option<Transfer> {
        self.state.lock().transfers.get(&key).copied()
    }

    /// Whether this run looked for the entry, and found the mark of an eviction.
    pub(super) fn was_evicted(&self, key: ResultKey) -> bool {
        self.state.lock().evicted.contains(&key)
    }

    fn has_met(&self, problem: Problem) -> bool {
        self.state.lock().problems.contains(&problem)
    }

    /// The result, with its blobs in the store. `pinned` is the only tree that the job may have made.
    pub(super) fn pull(&self, slot: EntryQuery<'_>, action: Action, pinned: Option<TreeId>) -> Option<Done> {
        if self.has_met(Problem::Down) || self.state.lock().rejected.contains(&slot.key) {
            return None;
        }
        let started = Instant::now();
        let pull = || {
            let found = self.cache.look_up(slot.key)?;
            self.state.lock().evicted.extend(matches!(found, Lookup::Evicted).then_some(slot.key));
            let Lookup::Found(entry) = found else { return Ok(None) };
            let record = slot.checked_record(&entry).map_err(CacheError::Entry)?;
            if pinned.is_some_and(|pinned| pinned != record.outputs) {
                return Err(CacheError::entry("its outputs are not the pinned ones"));
            }
            let outputs = self.cache.pull(slot.job, &entry, record.outputs, record.log)?;
            let signature = entry.signature.and_then(|bytes| String::from_utf8(bytes).ok());
            self.record_transfer(slot.key, "pulled", started);
            Ok(Some(Done {
                pulled: Some(Pulled { signature }),
                ..Done::from_record(record, action, outputs)
            }))
        };
        match pull() {
            Ok(done) => return done,
            Err(CacheError::Entry(error)) => {
                self.state.lock().rejected.insert(slot.key);
                let what =
                    format!("ignoring the shared cache's entry for `{}` ({})", slot.job, slot.key.0.hex());
                self.warn(Problem::BadEntry, &what, &error);
            }
            Err(CacheError::Server(error)) => self.give_up(&error),
        }
        None
    }

    /// What was pulled is never pushed: this machine cannot vouch for it, and it may have been evicted since.
    pub(super) fn push(&self, slot: EntryQuery<'_>, done: &Done) {
        if done.pulled.is_some() || self.has_met(Problem::Down) || self.has_met(Problem::Unwritable) {
            return;
        }
        if done.incremental && self.push != PushMode::Incremental {
            if self.state.lock().problems.insert(Problem::IncrementalNotPushed) {
                self.events.notice(format!(
                    "not pushing `{}` or any other result that rests on a step's `caches`; \
                     pass --no-cache for clean ones, or --push-incremental",
                    slot.job
                ));
            }
            return;
        }
        let found = match self.cache.look_up(slot.key) {
            Err(CacheError::Server(error)) => return self.give_up(&error),
            found => found,
        };
        let (problem, error) = match self.replace(slot, done, found.ok()) {
            Ok(()) => return,
            Err(CacheError::Entry(error)) => (Problem::BadEntry, error),
            Err(CacheError::Server(error)) => (Problem::Unwritable, error),
        };
        self.warn(problem, &format!("cannot push `{}` to {}", slot.job, self.cache.address()), &error);
    }

    /// The key that this build signs with.
    pub(super) fn own_key(&self) -> Option<&Signers> {
        self.own_key.as_ref()
    }

    /// The envelope, if there is a key to sign with.
    pub(super) fn sign(&self, payload_type: &str, record: &[u8]) -> Result<Option<Vec<u8>>> {
        let sign = |signer: &Mutex<Signer>| Envelope::sign(&signer.lock(), payload_type, record.to_vec());
        Ok(self.signer.as_ref().map(sign).transpose()?.map(|envelope| envelope.bytes()))
    }

    /// Calls `read`, unless the server is down, and warns if it fails.
    pub(super) fn try_to_read<T>(
        &self,
        what: &str,
        read: impl FnOnce() -> Result<T, CacheError>,
    ) -> Option<T> {
        match (!self.has_met(Problem::Down)).then(read)? {
            Ok(found) => return Some(found),
            Err(CacheError::Entry(error)) => {
                self.warn(
                    Problem::BadCompile,
                    &format!("ignoring the shared cache's entry for {what}"),
                    &error,
                );
            }
            Err(CacheError::Server(error)) => self.give_up(&error),
        }
        None
    }

    /// The same for a call that writes.
    pub(super) fn try_to_write(&self, what: &str, write: impl FnOnce() -> Result<(), CacheError>) {
        if !self.has_met(Problem::Down)
            && !self.has_met(Problem::Unwritable)
            && let Err(failure) = write()
        {
            let problem = if matches!(failure, CacheError::Entry(_)) {
                Problem::BadCompile
            } else {
                Problem::Unwritable
            };
            self.warn(problem, &format!("cannot push {what} to {}", self.cache.address()), failure.error());
        }
    }

    /// Brings a layer of a toolchain into the store, if the server has it.
    pub(super) fn pull_layer(&self, layer: Blob) {
        if !self.has_met(Problem::Down)
            && let Err(CacheError::Server(error)) = self.cache.download("a toolchain's layer", [layer])
        {
            self.give_up(&error);
        }
    }

    pub(super) fn push_layer(&self, layer: Blob) {
        let what = "a toolchain's layer";
        self.try_to_write(what, || self.cache.upload(what, &Tree::empty(), [layer], false));
    }

    /// Pushes `done`, unless it is from an earlier run and the cache's entry is as good.
    /// `found` is `None` for an entry that cannot be read.
    fn replace(&self, slot: EntryQuery<'_>, done: &Done, found: Option<Lookup>) -> Result<(), CacheError> {
        let (started, ours) =
            (Instant::now(), Record { pulled_compiles: BTreeMap::new(), ..done.record(slot.key) });
        let is_rejected = self.state.lock().rejected.contains(&slot.key);
        let replaces = match &found {
            Some(Lookup::Found(entry)) => Some(Blob::of(&entry.record)),
            _ => None,
        };
        let overwrite = match found {
            // What was evicted may be this very result, so only a new run takes its place.
            Some(Lookup::Evicted) if done.cached => return Ok(()),
            Some(Lookup::Absent) => is_rejected,
            Some(Lookup::Found(entry)) if !is_rejected => match slot.checked_record(&entry) {
                Ok(theirs) if done.cached && !self.is_better(&ours, &theirs, &entry) => {
                    if theirs.outputs != ours.outputs {
                        return Ok(());
                    }
                    // The entry stays, and gets back any blob that the server has dropped.
                    let log = (theirs.log == ours.log).then_some(ours.log);
                    return self.cache.upload(slot.job, &done.outputs, log, false);
                }
                checked => checked.is_err(),
            },
            _ => true,
        };
        let record = ours.bytes();
        let signature = self.sign(PAYLOAD_TYPE, &record)?;
        let entry = NewEntry {
            record: &record,
            signature: signature.as_deref(),
            outputs: &done.outputs,
            log: ours.log,
            replaces,
        };
        self.cache.push(slot.job, slot.key, &entry, overwrite)?;
        self.record_transfer(slot.key, "pushed", started);
        Ok(())
    }

    /// A signed entry is better than an unsigned one, and a clean one better than an incremental one.
    fn is_better(&self, ours: &Record, theirs: &Record, entry: &FoundEntry) -> bool {
        (self.signer.is_some() && entry.signature.is_none()) || (theirs.incremental && !ours.incremental)
    }

    fn record_transfer(&self, key: ResultKey, direction: &'static str, started: Instant) {
        let seconds = started.elapsed().as_secs_f64();
        self.state.lock().transfers.insert(key, Transfer { direction, seconds });
    }

    fn give_up(&self, error: &Error) {
        if !self.has_met(Problem::Unwritable) {
            let what = format!("going on without the shared cache {}", self.cache.address());
            self.warn(Problem::Down, &what, error);
        }
    }

    fn warn(&self, problem: Problem, what: &str, error: &Error) {
        let cause: Vec<&str> =
            error.message.lines().take(1).chain(error.hints.iter().map(String::as_str)).collect();
        // A server's text must not send control characters to the terminal.
        let text = format!("{what}: {}", cause.join("; ")).replace(char::is_control, " ");
        if error.cause != Cause::Cancelled && self.state.lock().problems.insert(problem) {
            self.events.warning(&text);
        } else {
            tracing::debug!("{text}");
        }
    }
}
