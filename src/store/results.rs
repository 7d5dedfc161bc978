//! The cache's record of what an action made.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Store;
use super::cache::Area;
use crate::base::{Blob, Error, IoContext, Result, json, remove_tree};
use crate::model::normalized::Report;
use crate::model::{Leaf, ResultKey, Tree, TreeId};

pub const VERSION: u32 = 1;

/// A shared cache holds the same JSON, without `pulled` and `pulled_compiles`.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    /// Repeated inside, so that a record under another key's name is not taken for that key's.
    pub key: ResultKey,
    pub outputs: TreeId,
    pub log: Blob,
    pub seconds: f64,
    pub runtime: String,
    pub normalized: Report,
    pub incremental: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pulled: Option<Pulled>,
    /// As in `model::compiles::Report`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pulled_compiles: BTreeMap<String, Option<String>>,
}

/// Says that a result came from a shared cache, so that a later build can ask more of it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pulled {
    /// The entry's envelope, unchecked.
    pub signature: Option<String>,
}

impl Record {
    pub fn parse(bytes: &[u8], key: ResultKey) -> Result<Self> {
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
        Self::parse(&std::fs::read(path).ok()?, ResultKey(path.file_name()?.to_str()?.parse().ok()?)).ok()
    }

    pub fn bytes(&self) -> Vec<u8> {
        json::compact(self)
    }

    /// `None` if a blob is lost.
    pub fn stored_outputs(&self, store: &Store) -> Option<Arc<Tree>> {
        let outputs = store.read_tree(self.outputs, None).ok()?;
        let whole = outputs.listing().values().filter_map(Leaf::blob).all(|blob| store.contains(blob));
        whole.then_some(outputs)
    }
}

/// The record and its outputs. One that is damaged, or has lost a blob, is a miss.
/// Marking the record as used keeps gc from its blobs too.
pub fn read(store: &Store, key: ResultKey) -> Option<(Record, Arc<Tree>)> {
    let path = store.entry(Area::Results, key.0);
    let record = store.mark_used(&path).then(|| Record::read(&path))??;
    record.stored_outputs(store).map(|outputs| (record, outputs))
}

/// The outputs and the log are in the store already.
pub fn write(store: &Store, record: &Record) -> Result<()> {
    store.write(&store.entry(Area::Results, record.key.0), &record.bytes())
}

/// Says whether there was a record.
pub fn remove(store: &Store, key: ResultKey) -> Result<bool> {
    let path = store.entry(Area::Results, key.0);
    let was_there = path.exists();
    remove_tree(&path).cannot("remove", &path).map(|()| was_there)
}
