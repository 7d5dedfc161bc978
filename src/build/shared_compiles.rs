//! Single compiles in a shared cache, under the rules of shared results. A call has one entry there: the last that was pushed.

use std::collections::BTreeSet;

use super::exec::{CompileSource, Sharing};
use super::job_result::Done;
use super::settings::Settings;
use super::shared_cache::SharedResults;
use crate::base::{Blob, Digest, Error, Result, json};
use crate::formats::signing::{Envelope, Opened, Signers};
use crate::model::{Leaf, Node, ResultKey, Tree};
use crate::net::shared_cache::{CacheError, FoundEntry, Lookup, NewEntry};
use crate::store::compiles::{Compile, VERSION};
use crate::store::results::Pulled;

const PAYLOAD_TYPE: &str = "application/vnd.hermetic.compile+json";
const WHAT: &str = "a compile";

pub struct JobCompiles<'a> {
    pub settings: &'a Settings,
    /// `None` also for a job whose inputs may follow from a secret.
    pub shared: Option<&'a SharedResults>,
    /// Its result was evicted, so its compiles may be bad too: it uses none, and replaces them.
    pub is_afresh: bool,
}

/// A build that signs vouches for the compiles in its results. So if it is given no signers, it trusts only its own key.
fn signers(settings: &Settings) -> Option<&Signers> {
    settings.signers.as_ref().or(settings.shared_cache.as_ref().and_then(SharedResults::own_key))
}

/// What is signed. A record can be larger than ssh-agent takes.
fn payload(compile: &Compile) -> Vec<u8> {
    json::compact(&serde_json::json!({ "record": Digest::of(compile.bytes()), "version": VERSION }))
}

fn open(envelope: Option<&String>, signers: &Signers) -> Result<Opened> {
    let envelope = envelope.ok_or_else(|| Error::mismatch("it is not signed"))?;
    let opened =
        Envelope::parse(envelope.as_bytes()).and_then(|envelope| envelope.open(PAYLOAD_TYPE, signers));
    opened.map_err(|error| Error::mismatch(error.message))
}

/// Whether a result that this machine built holds only compiles that it would take today.
pub fn trusts_those_of(done: &Done, settings: &Settings) -> bool {
    let all_signed =
        |signers| done.compiles.pulled.values().all(|envelope| open(envelope.as_ref(), signers).is_ok());
    signers(settings).is_none_or(all_signed)
}

impl JobCompiles<'_> {
    fn source(&self, compile: &Compile) -> Result<CompileSource> {
        let Some(Pulled { signature }) = &compile.pulled else { return Ok(CompileSource::ThisMachine) };
        let Some(signers) = signers(self.settings) else { return Ok(CompileSource::Unchecked) };
        let mut opened = open(signature.as_ref(), signers)?;
        if opened.payload != payload(compile) {
            return Err(Error::mismatch("its signature is another compile's"));
        }
        Ok(CompileSource::Signed(
            opened.signers.swap_remove(0).fingerprint,
            signature.clone().unwrap_or_default(),
        ))
    }

    fn checked(&self, key: ResultKey, entry: FoundEntry) -> Result<Compile> {
        let signature = entry.signature.and_then(|bytes| String::from_utf8(bytes).ok());
        let compile = Compile { pulled: Some(Pulled { signature }), ..Compile::parse(&entry.record, key)? };
        self.source(&compile).map(|_| compile)
    }

    fn write(&self, shared: &SharedResults, compile: &Compile, is_new: bool) -> Result<(), CacheError> {
        let file = |blob: Blob| (blob.digest.hex(), Node::Leaf(Leaf::file(blob, false)));
        let outputs = Tree::new(BTreeSet::from_iter(compile.blobs()).into_iter().map(file).collect());
        let found = match shared.cache().look_up(compile.key) {
            Err(CacheError::Entry(_)) => None,
            found => Some(found?),
        };
        let (replaces, overwrite) = match found {
            Some(Lookup::Absent) => (None, false),
            Some(Lookup::Evicted) if !is_new => return Ok(()),
            Some(Lookup::Found(entry)) => {
                let theirs = Blob::of(&entry.record);
                let same_inputs =
                    self.checked(compile.key, entry).ok().filter(|other| other.seen == compile.seen);
                match same_inputs {
                    // The entry stays, and gets back any blob that the server has dropped.
                    Some(other) if !is_new && other.blobs().eq(compile.blobs()) => {
                        return shared.cache().upload(WHAT, &outputs, None, false);
                    }
                    Some(_) if !is_new => return Ok(()),
                    // A new run with the same inputs means that the entry's files could not be had.
                    other => (Some(theirs), other.is_some()),
                }
            }
            _ => (None, true),
        };
        let (record, signature) = (compile.bytes(), shared.sign(PAYLOAD_TYPE, &payload(compile))?);
        let entry = NewEntry {
            record: &record,
            signature: signature.as_deref(),
            outputs: &outputs,
            log: Blob::of(b""),
            replaces,
        };
        shared.cache().push(WHAT, compile.key, &entry, overwrite)
    }
}

impl Sharing for JobCompiles<'_> {
    fn vet(&self, compile: &Compile) -> Option<CompileSource> {
        self.source(compile).ok().filter(|_| !self.is_afresh)
    }

    fn look_up(&self, key: ResultKey) -> Option<Compile> {
        let shared = self.shared.filter(|_| !self.is_afresh)?;
        let found = shared.try_to_read(WHAT, || match shared.cache().look_up(key)? {
            Lookup::Found(entry) => self.checked(key, entry).map(Some).map_err(CacheError::Entry),
            _ => Ok(None),
        });
        found.flatten()
    }

    fn download(&self, compile: &Compile) -> bool {
        let download = |shared: &SharedResults| {
            shared.try_to_read(WHAT, || shared.cache().download(WHAT, compile.blobs()))
        };
        self.shared.and_then(download).is_some()
    }

    fn pushes(&self) -> bool {
        self.shared.is_some_and(SharedResults::pushes)
    }

    fn push(&self, compile: &Compile, is_new: bool) {
        self.shared.inspect(|shared| shared.try_to_write(WHAT, || self.write(shared, compile, is_new)));
    }

    fn withdraw(&self, key: ResultKey) {
        if let Some(shared) = self.shared.filter(|shared| shared.pushes()) {
            shared.try_to_write(WHAT, || shared.cache().evict(key).map(drop).map_err(CacheError::Server));
        }
    }
}
