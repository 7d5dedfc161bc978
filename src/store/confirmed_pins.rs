//! The cache's record of which commits and downloads were seen to give a tree.
//!
//! `hermetic.lock` states both a commit and a tree, and a bad merge can pair the wrong ones. Having the tree
//! in the cache does not show that the commit gives it; this record does. It lies among the results, so
//! that it is archived and restored with them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Store;
use super::cache::Area;
use crate::base::{Digest, Result, json};
use crate::model::{SourcePin, TreeId};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    version: u32,
    tree: TreeId,
    /// The `id` of each pin.
    pins: BTreeSet<Digest>,
}

/// Names all of a pin that fetching it checks.
fn id(pin: &SourcePin) -> Digest {
    let SourcePin { commit, describe: _, tree, file, request, submodules, lfs, history } = pin;
    let id = Digest::of_json(&(commit, tree, file, request, submodules));
    if lfs.is_empty() && history.is_none() { id } else { Digest::of_json(&(id, lfs, history)) }
}

fn path(store: &Store, tree: TreeId) -> PathBuf {
    store.entry(Area::Results, Digest::of(format!("pins of {tree}")))
}

fn read(store: &Store, file: &Path) -> Option<Record> {
    let record: Record = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
    (record.version == VERSION && path(store, record.tree) == file).then_some(record)
}

/// Whether `file`, among the results, is such a record.
pub fn is_record(store: &Store, file: &Path) -> bool {
    read(store, file).is_some()
}

/// Whether the pin was seen to give its tree. `None` if the cache does not know where that tree came from.
pub fn look_up(store: &Store, pin: &SourcePin) -> Option<bool> {
    let file = path(store, pin.tree);
    Some(store.mark_used(&file).then(|| read(store, &file))??.pins.contains(&id(pin)))
}

pub fn add(store: &Store, pin: &SourcePin) -> Result<()> {
    let file = path(store, pin.tree);
    let mut pins = read(store, &file).map(|record| record.pins).unwrap_or_default();
    pins.insert(id(pin));
    let record = Record { version: VERSION, tree: pin.tree, pins };
    store.write(&file, &json::compact(&record))
}
