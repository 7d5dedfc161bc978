//! A folder's content, named by one digest.
//!
//! A tree's bytes are the protobuf encoding of the Remote Execution API's `Directory`: names,
//! digests, sizes, executable bits and link targets, and nothing else. It holds no empty folder.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::ids::TreeId;
use crate::base::{Blob, Cursor, Digest, Error, RelPath, Result};

/// How many folders deep a tree may be.
pub const MAX_DEPTH: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Leaf {
    File { digest: Digest, size: u64, executable: bool },
    Link { link: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    Leaf(Leaf),
    Folder(Arc<Tree>),
}

pub type Listing = BTreeMap<RelPath, Leaf>;

#[derive(Debug, Eq)]
pub struct Tree {
    /// Sorted by name.
    entries: Vec<(String, Node)>,
    blob: Blob,
}

impl PartialEq for Tree {
    fn eq(&self, other: &Self) -> bool {
        self.blob == other.blob
    }
}

impl Leaf {
    pub fn file(blob: Blob, executable: bool) -> Self {
        Self::File { digest: blob.digest, size: blob.size, executable }
    }

    pub fn blob(&self) -> Option<Blob> {
        match *self {
            Self::File { digest, size, .. } => Some(Blob { digest, size }),
            Self::Link { .. } => None,
        }
    }

    /// How `other` differs from this, as the end of a sentence about its path.
    pub fn change_to(&self, other: &Self) -> &'static str {
        match (self, other) {
            (Self::File { .. }, Self::File { executable: true, .. }) if self.blob() == other.blob() => {
                "became executable"
            }
            (Self::File { .. }, Self::File { .. }) if self.blob() == other.blob() => {
                "is no longer executable"
            }
            _ => "changed",
        }
    }
}

impl Tree {
    /// The names must be distinct.
    pub fn new(mut entries: Vec<(String, Node)>) -> Arc<Self> {
        entries.retain(|(_, node)| !matches!(node, Node::Folder(tree) if tree.is_empty()));
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Arc::new(Self { blob: Blob::of(&encode(&entries)), entries })
    }

    pub fn empty() -> Arc<Self> {
        Self::new(Vec::new())
    }

    /// Fails if one path lies under another.
    pub fn from_listing(listing: &Listing) -> Result<Arc<Self>> {
        Self::nest(listing.iter().map(|(path, leaf)| (path, path.as_str(), leaf)).collect(), 0)
    }

    fn nest(leaves: Vec<(&RelPath, &str, &Leaf)>, depth: usize) -> Result<Arc<Self>> {
        let mut entries = BTreeMap::new();
        let mut folders = BTreeMap::<&str, Vec<_>>::new();
        for (path, rest, leaf) in leaves {
            match rest.split_once('/') {
                None => drop(entries.insert(rest.to_owned(), Node::Leaf(leaf.clone()))),
                Some(_) if depth == MAX_DEPTH => return Err(too_deep(path.as_str())),
                Some((name, rest)) => folders.entry(name).or_default().push((path, rest, leaf)),
            }
        }
        for (name, inside) in folders {
            if entries.contains_key(name) {
                return Err(Error::input(format!(
                    "{:?} lies under `{name}`, which is no folder",
                    inside[0].0.as_str()
                )));
            }
            entries.insert(name.to_owned(), Node::Folder(Self::nest(inside, depth + 1)?));
        }
        Ok(Self::new(entries.into_iter().collect()))
    }

    pub fn blob(&self) -> Blob {
        self.blob
    }

    pub fn id(&self) -> TreeId {
        TreeId(self.blob.digest)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn entries(&self) -> &[(String, Node)] {
        &self.entries
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        let index = self.entries.binary_search_by(|entry| entry.0.as_str().cmp(name)).ok()?;
        Some(&self.entries[index].1)
    }

    pub fn folder(&self, name: &str) -> Option<&Arc<Self>> {
        match self.get(name)? {
            Node::Folder(tree) => Some(tree),
            Node::Leaf(_) => None,
        }
    }

    pub fn listing(&self) -> Listing {
        // A map is built much faster from all its entries than one entry at a time.
        let mut leaves = Vec::new();
        self.gather(&mut String::new(), &mut leaves);
        Listing::from_iter(leaves)
    }

    /// `path` is this folder's, with a slash after it, or is empty.
    fn gather(&self, path: &mut String, leaves: &mut Vec<(RelPath, Leaf)>) {
        let length = path.len();
        for (name, node) in &self.entries {
            path.truncate(length);
            path.push_str(name);
            match node {
                Node::Leaf(leaf) => leaves.extend(RelPath::new(path).ok().map(|path| (path, leaf.clone()))),
                Node::Folder(tree) => {
                    path.push('/');
                    tree.gather(path, leaves);
                }
            }
        }
    }

    /// The part that `cursor` selects. Whole folders are shared, not copied.
    pub fn select(self: &Arc<Self>, cursor: &Cursor<'_>) -> Arc<Self> {
        if cursor.selects_all_below() {
            return self.clone();
        }
        let kept: Vec<(&String, Node)> = self
            .entries
            .iter()
            .filter_map(|(name, node)| {
                let cursor = cursor.enter(name)?;
                match node {
                    Node::Folder(tree) => Some((name, Node::Folder(tree.select(&cursor)))),
                    Node::Leaf(_) => cursor.selects().then(|| (name, node.clone())),
                }
            })
            .collect();
        if kept.iter().map(|(_, node)| node).eq(self.entries.iter().map(|(_, node)| node)) {
            return self.clone();
        }
        Self::new(kept.into_iter().map(|(name, node)| (name.clone(), node)).collect())
    }

    /// Whether `select` would keep anything.
    pub fn has_any(&self, cursor: &Cursor<'_>) -> bool {
        self.entries.iter().any(|(name, node)| {
            cursor.enter(name).is_some_and(|cursor| match node {
                Node::Folder(tree) => tree.has_any(&cursor),
                Node::Leaf(_) => cursor.selects(),
            })
        })
    }

    /// This tree with `node` at `path`, in place of whatever was there or in the way.
    pub fn graft(&self, path: &str, node: Node) -> Arc<Self> {
        let (name, node) = match path.split_once('/') {
            None => (path, node),
            Some((name, rest)) => {
                (name, Node::Folder(self.folder(name).cloned().unwrap_or_else(Self::empty).graft(rest, node)))
            }
        };
        Self::new(
            self.entries
                .iter()
                .filter(|entry| entry.0 != name)
                .cloned()
                .chain([(name.to_owned(), node)])
                .collect(),
        )
    }

    pub fn encode(&self) -> Vec<u8> {
        encode(&self.entries)
    }

    /// The reverse of `encode`; `folder` supplies each folder from its name and id.
    pub fn decode(
        bytes: &[u8],
        mut folder: impl FnMut(&str, TreeId) -> Result<Arc<Self>>,
    ) -> Result<Arc<Self>> {
        let damaged = || Error::mismatch(format!("{} is not a folder's listing", Digest::of(bytes)));
        let blob = |wire: Option<api::Digest>| {
            wire.and_then(|wire| Some(Blob { digest: wire.hash.parse().ok()?, size: wire.size_bytes as u64 }))
                .ok_or_else(damaged)
        };
        let directory = api::Directory::decode(bytes).map_err(|_| damaged())?;
        let mut entries = BTreeMap::new();
        for file in directory.files {
            entries.insert(file.name, Node::Leaf(Leaf::file(blob(file.digest)?, file.is_executable)));
        }
        for link in directory.symlinks {
            entries.insert(link.name, Node::Leaf(Leaf::Link { link: link.target }));
        }
        for child in directory.directories {
            let tree = folder(&child.name, TreeId(blob(child.digest)?.digest))?;
            entries.insert(child.name, Node::Folder(tree));
        }
        if entries.keys().any(|name| name.contains('/') || RelPath::new(name).is_err()) {
            return Err(damaged());
        }
        Ok(Self::new(entries.into_iter().collect()))
    }
}

pub fn too_deep(path: &str) -> Error {
    Error::input(format!("{path:?} lies deeper than the limit of {MAX_DEPTH} folders"))
}

type Visit<'a> = dyn FnMut(&str, Option<&Leaf>, Option<&Leaf>) + 'a;

/// Calls `visit` with each path that differs, and what is there in `old` and in `new`.
pub fn compare(old: &Tree, new: &Tree, visit: &mut Visit<'_>) {
    compare_below("", Some(old), Some(new), visit);
}

fn compare_below(prefix: &str, old: Option<&Tree>, new: Option<&Tree>, visit: &mut Visit<'_>) {
    fn split<'a>(tree: Option<&'a Tree>, name: &str) -> (Option<&'a Leaf>, Option<&'a Tree>) {
        match tree.and_then(|tree| tree.get(name)) {
            Some(Node::Leaf(leaf)) => (Some(leaf), None),
            Some(Node::Folder(tree)) => (None, Some(tree)),
            None => (None, None),
        }
    }
    let mut names: Vec<&str> =
        old.iter().chain(&new).flat_map(|tree| &tree.entries).map(|entry| entry.0.as_str()).collect();
    names.sort();
    names.dedup();
    for name in names {
        let ((old_leaf, old_folder), (new_leaf, new_folder)) = (split(old, name), split(new, name));
        if old_leaf != new_leaf {
            visit(&format!("{prefix}{name}"), old_leaf, new_leaf);
        }
        if old_folder != new_folder {
            compare_below(&format!("{prefix}{name}/"), old_folder, new_folder, visit);
        }
    }
}

/// Every scan encodes every folder, so this writes bytes directly, with no message in between.
/// Fields are in the order of their numbers, and one at its default is left out.
fn encode(entries: &[(String, Node)]) -> Vec<u8> {
    let [mut files, mut folders, mut links] =
        [Vec::with_capacity(entries.len() * 128), Vec::new(), Vec::new()];
    let (mut entry, mut digest) = (Vec::new(), Vec::new());
    let mut put_blob = |entry: &mut Vec<u8>, blob: Blob| {
        digest.clear();
        put_bytes(&mut digest, 1, &blob.digest.digits());
        put_number(&mut digest, 2, blob.size);
        put_bytes(entry, 2, &digest);
    };
    for (name, node) in entries {
        entry.clear();
        put_bytes(&mut entry, 1, name.as_bytes());
        match node {
            &Node::Leaf(Leaf::File { digest, size, executable }) => {
                put_blob(&mut entry, Blob { digest, size });
                put_number(&mut entry, 4, executable.into());
                put_bytes(&mut files, 1, &entry);
            }
            Node::Folder(tree) => {
                put_blob(&mut entry, tree.blob());
                put_bytes(&mut folders, 2, &entry);
            }
            Node::Leaf(Leaf::Link { link }) => {
                put_bytes(&mut entry, 2, link.as_bytes());
                put_bytes(&mut links, 3, &entry);
            }
        }
    }
    files.append(&mut folders);
    files.append(&mut links);
    files
}

fn put_bytes(out: &mut Vec<u8>, field: u8, bytes: &[u8]) {
    if !bytes.is_empty() {
        out.push(field << 3 | 2);
        put_varint(out, bytes.len() as u64);
        out.extend_from_slice(bytes);
    }
}

fn put_number(out: &mut Vec<u8>, field: u8, number: u64) {
    if number != 0 {
        out.push(field << 3);
        put_varint(out, number);
    }
}

fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
