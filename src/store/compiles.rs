//! The cache's record of single compiles. Their files and messages are blobs.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Store;
use super::cache::Area;
use super::results::Pulled;
use crate::base::{Blob, Digest, Error, IoContext, Result, json, remove_tree};
use crate::model::ResultKey;

pub const VERSION: u32 = 1;
/// How many results of one call are kept, as for several branches.
const MOST_KEPT: usize = 6;

/// One run of a compiler. A shared cache holds the same JSON, without `pulled`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Compile {
    pub version: u32,
    /// Names the call: the toolchain, the program, its arguments, folder and variables.
    pub key: ResultKey,
    /// All that it found outside the toolchain. The record counts only where all of that is found again.
    pub seen: Vec<Seen>,
    pub outputs: Vec<Output>,
    /// On stdout and on stderr.
    pub printed: [Blob; 2],
    pub code: u8,
    /// The most bytes of memory that it used.
    pub memory: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pulled: Option<Pulled>,
}

/// A path, how it was used, what was there in words, and the hash of what was read.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Seen(pub String, pub Role, pub String, pub Option<Digest>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Input,
    /// What was there was replaced unread.
    Output,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Output {
    pub path: String,
    /// With its mode. `None` if the call left nothing there.
    pub file: Option<(Blob, u32)>,
}

impl Compile {
    pub fn parse(bytes: &[u8], key: ResultKey) -> Result<Self> {
        let parsed = serde_json::from_slice::<Self>(bytes).ok();
        let parsed = parsed.filter(|compile| compile.version == VERSION && compile.key == key);
        parsed.ok_or_else(|| Error::mismatch("its record is not this compile's, or is of another version"))
    }

    /// As it is shared and signed.
    pub fn bytes(&self) -> Vec<u8> {
        json::compact(&Self { pulled: None, ..self.clone() })
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(|output| &output.path[..])
    }

    /// The empty one is not stored.
    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        self.outputs
            .iter()
            .filter_map(|output| Some(output.file?.0))
            .chain(self.printed)
            .filter(|blob| blob.size > 0)
    }
}

/// The file has a line for each record, the newest first, after the hash of that record.
fn lines(store: &Store, key: ResultKey) -> Vec<u8> {
    let path = store.entry(Area::Compiles, key.0);
    store.mark_used(&path).then(|| std::fs::read(&path).ok()).flatten().unwrap_or_default()
}

/// Each is parsed only when it is reached. A damaged one is passed over: it might lack an input.
pub fn read(store: &Store, key: ResultKey) -> impl Iterator<Item = Compile> + use<> {
    let (text, mut start) = (lines(store, key), 0);
    let parsed = std::iter::from_fn(move || {
        let length = memchr::memchr(b'\n', &text[start..])?;
        let line = &text[start..][..length];
        start += length + 1;
        let whole = line.split_first_chunk().filter(|(hash, record)| **hash == Digest::of(record).digits());
        Some(whole.and_then(|(_, record)| Compile::parse(record, key).ok()))
    });
    parsed.flatten()
}

/// Its blobs are in the store already. If two builds add to one call at once, one record may be lost.
pub fn add(store: &Store, compile: &Compile) -> Result<()> {
    let (record, old) = (json::compact(compile), lines(store, compile.key));
    let mut text = [&Digest::of(&record).digits()[..], record.trim_ascii_end(), b"\n"].concat();
    old.split_inclusive(|byte| *byte == b'\n').take(MOST_KEPT - 1).for_each(|line| text.extend(line));
    store.write(&store.entry(Area::Compiles, compile.key.0), &text)
}

pub fn remove(store: &Store, key: ResultKey) -> Result<()> {
    let path = store.entry(Area::Compiles, key.0);
    remove_tree(&path).cannot("remove", &path)
}

/// Removes each call that has a record from a shared cache.
pub fn remove_pulled(store: &Store) -> Result<()> {
    let entries = std::fs::read_dir(store.area(Area::Compiles)).into_iter().flatten().flatten();
    let is_pulled = |path: &PathBuf| {
        std::fs::read(path).is_ok_and(|text| memchr::memmem::find(&text, b",\"pulled\":{").is_some())
    };
    entries
        .map(|entry| entry.path())
        .filter(is_pulled)
        .try_for_each(|path| remove_tree(&path).cannot("remove", &path))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Never edit it.
    const VERSION_1: &str = include_str!("../../tests/it/compiles/version-1.json");

    #[test]
    fn a_record_of_version_1_opens_whole_and_only_under_its_key() {
        let key = serde_json::from_str::<Compile>(VERSION_1).unwrap().key;
        assert_eq!(
            Compile::parse(VERSION_1.as_bytes(), key).unwrap().bytes(),
            VERSION_1.trim_end().as_bytes()
        );
        assert!(Compile::parse(VERSION_1.as_bytes(), ResultKey(Digest::of("another"))).is_err());
    }
}
