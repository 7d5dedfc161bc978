//! A folder's content, named by one digest.
//!
//! A tree's bytes are the protobuf encoding of the Remote Execution API's `Directory`: names,
//! digests, sizes, executable bits and link targets. A file or folder with an unusual mode, and an
//! empty folder, also has a `unix_mode`. A tree with none of those is called plain.

mod modes;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;

use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use prost::Message;
use serde::{Deserialize, Serialize};

pub use modes::{Mode, ModeChange, Modes};

use self::wire::{put_bytes, put_mode, put_number};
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
    modes: OwnModes,
    is_plain: bool,
    blob: Blob,
}

/// The part of `Modes` that one folder holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct OwnModes {
    folder: Option<Mode>,
    files: BTreeMap<String, Mode>,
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
    /// The names must be distinct. Empty folders that have no mode are left out.
    pub fn new(entries: Vec<(String, Node)>) -> Arc<Self> {
        Self::with_own_modes(entries, OwnModes::default())
    }

    /// Drops the modes that say nothing, so that one meaning has one id.
    fn with_own_modes(mut entries: Vec<(String, Node)>, mut modes: OwnModes) -> Arc<Self> {
        entries.retain(|(_, node)| !matches!(node, Node::Folder(tree) if tree.is_empty() && tree.is_plain));
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        modes.folder = modes.folder.filter(|&mode| mode != Mode::FOLDER || entries.is_empty());
        modes.files.retain(|name, &mut mode| match find(&entries, name) {
            Some(&Node::Leaf(Leaf::File { executable, .. })) => {
                mode.is_executable() == executable && mode != Mode::usual(executable)
            }
            _ => false,
        });
        let is_plain = modes == OwnModes::default()
            && entries.iter().all(|(_, node)| !matches!(node, Node::Folder(tree) if !tree.is_plain));
        Arc::new(Self { blob: Blob::of(&encode(&entries, &modes)), entries, modes, is_plain })
    }

    pub fn empty() -> Arc<Self> {
        Self::new(Vec::new())
    }

    /// Fails if one path lies under another.
    pub fn from_listing(listing: &Listing) -> Result<Arc<Self>> {
        Self::with_modes(listing, &Modes::new())
    }

    /// `modes` may also have entries that say what is usual.
    pub fn with_modes(listing: &Listing, modes: &Modes) -> Result<Arc<Self>> {
        let leaves = listing.iter().map(|(path, leaf)| Item {
            path,
            leaf: Some(leaf),
            mode: modes.get(path).copied(),
        });
        let folders = modes.iter().filter(|(path, _)| !listing.contains_key(*path));
        let folders = folders.map(|(path, &mode)| Item { path, leaf: None, mode: Some(mode) });
        Self::nest(leaves.chain(folders).map(|item| (item.path.as_str(), item)).collect(), 0)
    }

    /// Each item comes with its path from this folder, which is empty for the folder itself.
    fn nest(items: Vec<(&str, Item<'_>)>, depth: usize) -> Result<Arc<Self>> {
        let (mut entries, mut modes) = (BTreeMap::new(), OwnModes::default());
        let mut folders = BTreeMap::<&str, Vec<_>>::new();
        for (rest, item) in items {
            match (rest.split_once('/'), item.leaf) {
                _ if rest.is_empty() => modes.folder = item.mode.map(|mode| Mode::of_folder(mode.bits())),
                (None, Some(leaf)) => {
                    entries.insert(rest.to_owned(), Node::Leaf(leaf.clone()));
                    modes.files.extend(item.mode.map(|mode| (rest.to_owned(), mode)));
                }
                _ if depth == MAX_DEPTH => return Err(too_deep(item.path.as_str())),
                (split, _) => {
                    let (name, rest) = split.unwrap_or((rest, ""));
                    folders.entry(name).or_default().push((rest, item));
                }
            }
        }
        for (name, inside) in folders {
            if entries.contains_key(name) {
                return Err(Error::input(format!(
                    "{:?} lies under `{name}`, which is no folder",
                    inside[0].1.path.as_str()
                )));
            }
            entries.insert(name.to_owned(), Node::Folder(Self::nest(inside, depth + 1)?));
        }
        Ok(Self::with_own_modes(entries.into_iter().collect(), modes))
    }

    pub fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// The same files and links, with the usual modes and no empty folder.
    pub fn plain(self: &Arc<Self>) -> Arc<Self> {
        if self.is_plain {
            return self.clone();
        }
        let plain = |(name, node): &(String, Node)| match node {
            Node::Folder(tree) => (name.clone(), Node::Folder(tree.plain())),
            Node::Leaf(_) => (name.clone(), node.clone()),
        };
        Self::new(self.entries.iter().map(plain).collect())
    }

    /// Itself or its plain form, whichever has the id. A pin of a plain tree vouches for no modes.
    pub fn as_pinned(self: &Arc<Self>, id: TreeId) -> Option<Arc<Self>> {
        Some(if self.id() == id { self.clone() } else { self.plain() }).filter(|tree| tree.id() == id)
    }

    pub fn folder_mode(&self) -> Mode {
        self.modes.folder.unwrap_or(Mode::FOLDER)
    }

    /// `None` unless this folder has a file of that name.
    pub fn file_mode(&self, name: &str) -> Option<Mode> {
        let &Node::Leaf(Leaf::File { executable, .. }) = self.get(name)? else { return None };
        Some(self.modes.files.get(name).copied().unwrap_or(Mode::usual(executable)))
    }

    pub fn modes(&self) -> Modes {
        let mut modes = Modes::new();
        self.gather_modes("", &mut modes);
        modes
    }

    fn gather_modes(&self, prefix: &str, found: &mut Modes) {
        let path = |name: &str| RelPath::new(&format!("{prefix}{name}")).ok();
        found.extend(self.modes.files.iter().filter_map(|(name, &mode)| Some((path(name)?, mode))));
        for (name, node) in &self.entries {
            if let Node::Folder(tree) = node
                && !tree.is_plain
            {
                found.extend(path(name).zip(tree.modes.folder));
                tree.gather_modes(&format!("{prefix}{name}/"), found);
            }
        }
    }

    /// What `compare` leaves out.
    pub fn mode_changes_to(&self, new: &Self) -> Vec<ModeChange> {
        ModeChange::between(&self.modes(), &new.modes())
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
        find(&self.entries, name)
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
        let is_left =
            |(_, node): &(_, Node)| !matches!(node, Node::Folder(tree) if tree.is_empty() && tree.is_plain);
        if !cursor.selects() && !kept.iter().any(is_left) {
            return Self::empty();
        }
        if kept.iter().map(|(_, node)| node).eq(self.entries.iter().map(|(_, node)| node)) {
            return self.clone();
        }
        let kept = kept.into_iter().map(|(name, node)| (name.clone(), node));
        Self::with_own_modes(kept.collect(), self.modes.clone())
    }

    /// Whether `select` would keep a file or a link.
    pub fn has_any(&self, cursor: &Cursor<'_>) -> bool {
        self.entries.iter().any(|(name, node)| {
            cursor.enter(name).is_some_and(|cursor| match node {
                Node::Folder(tree) => tree.has_any(&cursor),
                Node::Leaf(_) => cursor.selects(),
            })
        })
    }

    /// A file or link that lies at, under or above `path`.
    pub fn leaf_in_the_way(&self, path: &RelPath) -> Option<String> {
        let (mut tree, mut way) = (self, Vec::new());
        for name in path.names() {
            way.push(name);
            match tree.get(name)? {
                Node::Leaf(_) => return Some(way.join("/")),
                Node::Folder(inner) => tree = inner,
            }
        }
        Some(format!("{path}/{}", tree.listing().keys().next()?))
    }

    /// This tree with `node` at `path`, in place of whatever was there or in the way.
    pub fn graft(&self, path: &str, node: Node) -> Arc<Self> {
        let (name, node) = match path.split_once('/') {
            None => (path, node),
            Some((name, rest)) => {
                (name, Node::Folder(self.folder(name).cloned().unwrap_or_else(Self::empty).graft(rest, node)))
            }
        };
        let mut modes = self.modes.clone();
        modes.files.remove(name);
        let others = self.entries.iter().filter(|entry| entry.0 != name).cloned();
        Self::with_own_modes(others.chain([(name.to_owned(), node)]).collect(), modes)
    }

    pub fn encode(&self) -> Vec<u8> {
        encode(&self.entries, &self.modes)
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
        let bits = |properties: Option<api::NodeProperties>| Some(properties?.unix_mode?.value);
        let mut modes =
            OwnModes { folder: bits(directory.node_properties).map(Mode::of_folder), files: BTreeMap::new() };
        for file in directory.files {
            modes
                .files
                .extend(bits(file.node_properties).map(|bits| (file.name.clone(), Mode::of_file(bits))));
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
        Ok(Self::with_own_modes(entries.into_iter().collect(), modes))
    }
}

/// A path of a listing, or a folder's.
#[derive(Clone, Copy)]
struct Item<'a> {
    path: &'a RelPath,
    leaf: Option<&'a Leaf>,
    mode: Option<Mode>,
}

fn find<'a>(sorted: &'a [(String, Node)], name: &str) -> Option<&'a Node> {
    Some(&sorted[sorted.binary_search_by(|entry| entry.0.as_str().cmp(name)).ok()?].1)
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
fn encode(entries: &[(String, Node)], modes: &OwnModes) -> Vec<u8> {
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
                put_mode(&mut entry, 6, modes.files.get(name));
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
    put_mode(&mut files, 5, modes.folder.as_ref());
    files
}
