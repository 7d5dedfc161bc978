//! The cache's record of what an action made.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Store;
use super::cache::Area;
use crate::base::{Blob, Digest, Error, Result};
use crate::build::Done;
use crate::formats::normalize::Report;
use crate::model::{Action, Leaf, Tree};

const VERSION: u32 = 1;

/// A shared cache holds the same JSON, without `pulled`.
#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// Repeated inside, so that a record under another key's name is not taken for that key's.
    key: Digest,
    /// The tree.
    pub outputs: Digest,
    pub log: Blob,
    seconds: f64,
    runtime: String,
    normalized: Report,
    pub incremental: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pulled: Option<Pulled>,
}

/// Says that a result came from a shared cache, so that a later build can ask more of it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pulled {
    /// The entry's envelope, unchecked.
    pub signature: Option<String>,
}

impl Record {
    pub fn new(key: Digest, done: &Done) -> Self {
        Self {
            version: VERSION,
            key,
            outputs: done.outputs.digest(),
            log: *done.logs.last().expect("a step that ran has a log"),
            seconds: done.time.as_secs_f64(),
            runtime: done.runtime.clone(),
            normalized: done.normalized.clone(),
            incremental: done.incremental,
            pulled: done.pulled.clone(),
        }
    }

    pub fn parse(bytes: &[u8], key: Digest) -> Result<Self> {
        match serde_json::from_slice::<Self>(bytes) {
            Ok(record) if record.version != VERSION => {
                Err(Error::mismatch(format!("its record is of version {}", record.version)))
            }
            Ok(record) if record.key != key => Err(Error::mismatch("its record is another key's")),
            Ok(record) if Duration::try_from_secs_f64(record.seconds).is_ok() => Ok(record),
            _ => Err(Error::mismatch("its record cannot be read")),
        }
    }

    /// The record at `path`, which is named by its key.
    pub fn read(path: &Path) -> Option<Self> {
        Self::parse(&std::fs::read(path).ok()?, path.file_name()?.to_str()?.parse().ok()?).ok()
    }

    pub fn bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a record has string keys")
    }

    /// `None` if a blob is lost.
    pub fn stored_outputs(&self, store: &Store) -> Option<Arc<Tree>> {
        let outputs = store.read_tree(self.outputs, None).ok()?;
        let whole = outputs.listing().values().filter_map(Leaf::blob).all(|blob| store.contains(blob));
        whole.then_some(outputs)
    }

    pub fn into_done(self, action: Action, outputs: Arc<Tree>) -> Done {
        Done {
            action,
            outputs,
            normalized: self.normalized,
            logs: vec![self.log],
            time: Duration::from_secs_f64(self.seconds),
            runtime: self.runtime,
            cached: true,
            copied: false,
            lacked_space: false,
            incremental: self.incremental,
            pulled: self.pulled,
        }
    }
}

pub fn path(store: &Store, key: Digest) -> PathBuf {
    store.entry(Area::Results, key)
}

/// A record that is damaged, or has lost a blob, is a miss. The claim on it covers its blobs.
pub fn read(store: &Store, key: Digest, action: Action) -> Option<Done> {
    let path = path(store, key);
    let record = store.mark_used(&path).then(|| Record::read(&path))??;
    let outputs = record.stored_outputs(store)?;
    Some(record.into_done(action, outputs))
}

/// The outputs and the log are in the store already.
pub fn write(store: &Store, key: Digest, done: &Done) -> Result<()> {
    store.write(&path(store, key), &Record::new(key, done).bytes())
}
