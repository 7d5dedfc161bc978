//! The cache's record of the tree that some inputs were seen to give, such as a commit, or packages once unpacked.
//!
//! The records lie among the results, so that they are archived and restored with them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Store;
use super::cache::Area;
use crate::base::{Digest, Result, json};
use crate::model::TreeId;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    version: u32,
    inputs: Digest,
    tree: TreeId,
    /// Of the other two, so that a damaged record cannot name another tree.
    check: Digest,
}

fn path(store: &Store, inputs: Digest) -> PathBuf {
    store.entry(Area::Results, Digest::of(format!("tree of {inputs}")))
}

fn read(store: &Store, file: &Path) -> Option<TreeId> {
    let Record { version, inputs, tree, check } = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
    (version == VERSION && path(store, inputs) == file && check == Digest::of_json(&(inputs, tree)))
        .then_some(tree)
}

/// Whether `file`, among the results, is such a record.
pub fn is_record(store: &Store, file: &Path) -> bool {
    read(store, file).is_some()
}

/// The tree itself may have left the cache since.
pub fn look_up(store: &Store, inputs: Digest) -> Option<TreeId> {
    let file = path(store, inputs);
    store.mark_used(&file).then(|| read(store, &file))?
}

pub fn add(store: &Store, inputs: Digest, tree: TreeId) -> Result<()> {
    let record = Record { version: VERSION, inputs, tree, check: Digest::of_json(&(inputs, tree)) };
    store.write(&path(store, inputs), &json::compact(&record))
}
