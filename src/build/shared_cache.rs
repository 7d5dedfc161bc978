//! What a build takes from a shared cache and gives to it. Trouble there is a warning, never a failure.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use parking_lot::Mutex;
use serde::Serialize;

use super::job_result::Done;
use crate::base::{Blob, Cause, Error, Events, Fault, Result};
use crate::formats::signing::{Envelope, Signer, Signers};
use crate::model::{Action, ResultKey, TreeId};
use crate::net::shared_cache::{Lookup, Offer, Parcel, SharedCache};
use crate::store::results::{Pulled, Record};

/// For `namespaces=` in an allowed-signers file.
pub const NAMESPACE: &str = "hermetic-cache";
const PAYLOAD_TYPE: &str = "application/vnd.hermetic.result+json";

#[derive(Clone, Copy, PartialEq)]
pub enum Push {
    Nothing,
    Clean,
    Incremental,
}

pub struct SharedResults {
    cache: SharedCache,
    push: Push,
    /// An agent takes one request at a time.
    signer: Option<Mutex<Signer>>,
    events: Events,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The keys whose entries cannot be used.
    unsound: HashSet<ResultKey>,
    transfers: HashMap<ResultKey, Transfer>,
    /// Each is reported once.
    troubles: HashSet<Trouble>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Trouble {
    Entry,
    Down,
    Unwritable,
    Withheld,
}

#[derive(Clone, Copy, Serialize)]
pub struct Transfer {
    /// `pulled` or `pushed`.
    pub direction: &'static str,
    pub seconds: f64,
}

/// One job's place in the cache.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub job: &'a str,
    pub key: ResultKey,
    /// If set, an entry counts only with the signature of one of these.
    pub signers: Option<&'a Signers>,
}

impl Slot<'_> {
    /// Whether a result of the local cache may be used: one that was pulled is held to `signers` too.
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

    fn judge(&self, offer: &Offer) -> Result<Record> {
        match self.signers {
            Some(signers) => self.signed_record(offer.signature.as_deref(), signers),
            None => Record::parse(&offer.record, self.key),
        }
    }
}

impl SharedResults {
    pub fn new(cache: SharedCache, push: Push, signer: Option<Signer>, events: Events) -> Self {
        Self { cache, push, signer: signer.map(Mutex::new), events, state: Mutex::default() }
    }

    pub fn cache(&self) -> &SharedCache {
        &self.cache
    }

    pub fn pushes(&self) -> bool {
        self.push != Push::Nothing
    }

    /// What this run did about `key`.
    pub fn transfer(&self, key: ResultKey) -> Option<Transfer> {
        self.state.lock().transfers.get(&key).copied()
    }

    fn has(&self, trouble: Trouble) -> bool {
        self.state.lock().troubles.contains(&trouble)
    }

    /// The result, with its blobs in the store. `pinned` is the only tree that the job may have made.
    pub(super) fn pull(&self, slot: Slot<'_>, action: Action, pinned: Option<TreeId>) -> Option<Done> {
        if self.has(Trouble::Down) || self.state.lock().unsound.contains(&slot.key) {
            return None;
        }
        let started = Instant::now();
        let pull = || {
            let Lookup::Found(offer) = self.cache.look_up(slot.key)? else { return Ok(None) };
            let record = slot.judge(&offer)?;
            if pinned.is_some_and(|pinned| pinned != record.outputs) {
                return Err(Error::mismatch("its outputs are not the pinned ones"));
            }
            let outputs = self.cache.pull(slot.job, &offer, record.outputs, record.log)?;
            let signature = offer.signature.and_then(|bytes| String::from_utf8(bytes).ok());
            self.note(slot.key, "pulled", started);
            Ok(Some(Done {
                pulled: Some(Pulled { signature }),
                ..Done::from_record(record, action, outputs)
            }))
        };
        pull().unwrap_or_else(|error| {
            if error.fault == Fault::Mismatch {
                self.state.lock().unsound.insert(slot.key);
                let what =
                    format!("ignoring the shared cache's entry for `{}` ({})", slot.job, slot.key.0.hex());
                self.warn(Trouble::Entry, &what, &error);
            } else {
                self.give_up(&error);
            }
            None
        })
    }

    /// What was pulled is never pushed: this machine cannot vouch for it, and it may have been evicted since.
    pub(super) fn push(&self, slot: Slot<'_>, done: &Done) {
        if done.pulled.is_some() || self.has(Trouble::Down) || self.has(Trouble::Unwritable) {
            return;
        }
        if done.incremental && self.push != Push::Incremental {
            if self.state.lock().troubles.insert(Trouble::Withheld) {
                self.events.notice(format!(
                    "not pushing `{}` or any other result that rests on a step's `caches`; \
                     pass --no-cache for clean ones, or --push-incremental",
                    slot.job
                ));
            }
            return;
        }
        let found = match self.cache.look_up(slot.key) {
            Err(error) if error.fault != Fault::Mismatch => return self.give_up(&error),
            found => found,
        };
        if let Err(error) = self.replace(slot, done, found.ok()) {
            let trouble = if error.fault == Fault::Mismatch { Trouble::Entry } else { Trouble::Unwritable };
            self.warn(trouble, &format!("cannot push `{}` to {}", slot.job, self.cache.address()), &error);
        }
    }

    /// `found` is `None` for an entry that cannot be read.
    fn replace(&self, slot: Slot<'_>, done: &Done, found: Option<Lookup>) -> Result<()> {
        let (started, ours) = (Instant::now(), done.record(slot.key));
        let is_unsound = self.state.lock().unsound.contains(&slot.key);
        let replaces = match &found {
            Some(Lookup::Found(offer)) => Some(Blob::of(&offer.record)),
            _ => None,
        };
        let mend = match found {
            // What was evicted may be this very result, so only a new run takes its place.
            Some(Lookup::Evicted) if done.cached => return Ok(()),
            Some(Lookup::Absent) => is_unsound,
            Some(Lookup::Found(offer)) if !is_unsound => match slot.judge(&offer) {
                Ok(theirs) if done.cached && !self.is_better(&ours, &theirs, &offer) => {
                    let same = theirs.outputs == ours.outputs;
                    let log = (theirs.log == ours.log).then_some(ours.log);
                    return if same {
                        self.cache.supply(slot.job, &done.outputs, log, false)
                    } else {
                        Ok(())
                    };
                }
                judged => judged.is_err(),
            },
            _ => true,
        };
        let record = ours.bytes();
        let sign = |signer: &Mutex<Signer>| Envelope::sign(&signer.lock(), PAYLOAD_TYPE, record.clone());
        let signature = self.signer.as_ref().map(sign).transpose()?.map(|envelope| envelope.bytes());
        let parcel = Parcel {
            record: &record,
            signature: signature.as_deref(),
            outputs: &done.outputs,
            log: ours.log,
            replaces,
        };
        self.cache.push(slot.job, slot.key, &parcel, mend)?;
        self.note(slot.key, "pushed", started);
        Ok(())
    }

    fn is_better(&self, ours: &Record, theirs: &Record, offer: &Offer) -> bool {
        (self.signer.is_some() && offer.signature.is_none()) || (theirs.incremental && !ours.incremental)
    }

    fn note(&self, key: ResultKey, direction: &'static str, started: Instant) {
        self.state
            .lock()
            .transfers
            .insert(key, Transfer { direction, seconds: started.elapsed().as_secs_f64() });
    }

    fn give_up(&self, error: &Error) {
        if !self.has(Trouble::Unwritable) {
            self.warn(
                Trouble::Down,
                &format!("going on without the shared cache {}", self.cache.address()),
                error,
            );
        }
    }

    fn warn(&self, trouble: Trouble, what: &str, error: &Error) {
        let cause: Vec<&str> =
            error.message.lines().take(1).chain(error.hints.iter().map(String::as_str)).collect();
        // A server's words must not drive the terminal.
        let text = format!("{what}: {}", cause.join("; ")).replace(char::is_control, " ");
        if error.cause != Cause::Cancelled && self.state.lock().troubles.insert(trouble) {
            self.events.warning(&text);
        } else {
            tracing::debug!("{text}");
        }
    }
}
