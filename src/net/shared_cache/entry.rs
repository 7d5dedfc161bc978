//! A job's result as an `ActionResult`, which names every blob so that a server can keep them together.
//!
//! ```text
//! output file       result.json      the record
//! output file       signature.json   optional: a DSSE envelope around the record
//! output directory  outputs          a `Tree` message
//! stdout                             the log
//! ```

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use prost::Message;

use crate::base::{Blob, Digest, Error, Result};
use crate::model::tree::MAX_DEPTH;
use crate::model::{Node, Tree, TreeId};
use crate::net::reapi::{api, from_wire, to_wire};

const RECORD: &str = "result.json";
const SIGNATURE: &str = "signature.json";
const OUTPUTS: &str = "outputs";
const EVICTED: &str = "hermetic cache evict";

/// The limit on each blob of an entry's `description`, since those are read into memory.
const MAX_BYTES: u64 = 256 << 20;
/// Folders can repeat, so a small message could stand for any number of files.
const MAX_PATHS: u64 = 5_000_000;

#[derive(Clone, Copy, PartialEq)]
pub struct Entry {
    pub record: Blob,
    pub signature: Option<Blob>,
    pub folders: Blob,
    pub log: Blob,
}

/// The API's `Tree`, with each `Directory` left as the bytes that its digest names.
#[derive(prost::Message)]
struct Folders {
    #[prost(bytes = "vec", optional, tag = "1")]
    root: Option<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    children: Vec<Vec<u8>>,
}

/// Neither protocol has a way to delete, so an entry is evicted by writing this over it.
pub fn tombstone() -> api::ActionResult {
    let metadata = api::ExecutedActionMetadata { worker: EVICTED.to_owned(), ..Default::default() };
    api::ActionResult { execution_metadata: Some(metadata), ..Default::default() }
}

impl Entry {
    pub fn encode(&self) -> api::ActionResult {
        let file = |(path, blob): (&str, Option<Blob>)| {
            Some(api::OutputFile {
                path: path.to_owned(),
                digest: Some(to_wire(blob?)),
                ..Default::default()
            })
        };
        let files = [(RECORD, Some(self.record)), (SIGNATURE, self.signature)];
        let outputs = api::OutputDirectory {
            path: OUTPUTS.to_owned(),
            tree_digest: Some(to_wire(self.folders)),
            ..Default::default()
        };
        api::ActionResult {
            output_files: files.into_iter().filter_map(file).collect(),
            output_directories: vec![outputs],
            stdout_digest: Some(to_wire(self.log)),
            ..Default::default()
        }
    }

    /// `None` for a tombstone.
    pub fn decode(result: &api::ActionResult) -> Result<Option<Self>> {
        let is_evicted =
            result.execution_metadata.as_ref().is_some_and(|metadata| metadata.worker == EVICTED);
        if is_evicted && result.output_files.is_empty() {
            return Ok(None);
        }
        let blob = |digest: &Option<api::Digest>| digest.as_ref().and_then(from_wire);
        let file = |path| blob(&result.output_files.iter().find(|file| file.path == path)?.digest);
        let outputs = result.output_directories.iter().find(|folder| folder.path == OUTPUTS);
        let (Some(record), Some(folders)) =
            (file(RECORD), outputs.and_then(|folder| blob(&folder.tree_digest)))
        else {
            return Err(Error::mismatch("it is not one of hermetic's"));
        };
        let log = blob(&result.stdout_digest).unwrap_or_else(|| Blob::of(b""));
        let entry = Self { record, signature: file(SIGNATURE), folders, log };
        if entry.description().iter().any(|blob| blob.size > MAX_BYTES) {
            return Err(Error::mismatch("its record or listing is larger than the limit of 256 MiB"));
        }
        Ok(Some(entry))
    }

    /// The blobs that describe the result: all but its log and its files.
    pub fn description(&self) -> Vec<Blob> {
        [self.record, self.folders].into_iter().chain(self.signature).collect()
    }
}

/// Every distinct folder in `root`, at any depth.
pub fn folders_below(root: &Tree) -> BTreeMap<TreeId, &Tree> {
    let (mut children, mut pending) = (BTreeMap::new(), vec![root]);
    while let Some(folder) = pending.pop() {
        for (_, node) in folder.entries() {
            if let Node::Folder(child) = node
                && children.insert(child.id(), &**child).is_none()
            {
                pending.push(child);
            }
        }
    }
    children
}

pub fn encode_folders(root: &Tree) -> Vec<u8> {
    let children = folders_below(root).into_values().map(Tree::encode).collect();
    Folders { root: Some(root.encode()), children }.encode_to_vec()
}

/// Fails unless the message holds the tree `root`.
pub fn decode_folders(bytes: &[u8], root: TreeId) -> Result<Arc<Tree>> {
    let Folders { root: first, children } = Folders::decode(bytes).map_err(|_| other_outputs())?;
    let encoded =
        first.into_iter().chain(children).map(|bytes| (TreeId(Digest::of(&bytes)), bytes)).collect();
    Ok(decode(&encoded, &mut HashMap::new(), root, 0)?.tree)
}

/// A folder, with how many paths and how many levels of folders it holds.
#[derive(Clone)]
struct Decoded {
    tree: Arc<Tree>,
    paths: u64,
    height: usize,
}

fn decode(
    encoded: &HashMap<TreeId, Vec<u8>>,
    known: &mut HashMap<TreeId, Decoded>,
    id: TreeId,
    depth: usize,
) -> Result<Decoded> {
    if depth + known.get(&id).map_or(0, |known| known.height) > MAX_DEPTH {
        return Err(Error::mismatch(format!("its outputs lie deeper than the limit of {MAX_DEPTH} folders")));
    }
    if let Some(decoded) = known.get(&id) {
        return Ok(decoded.clone());
    }
    let (mut paths, mut height) = (0, 0);
    let tree = Tree::decode(encoded.get(&id).ok_or_else(other_outputs)?, |_, child| {
        let child = decode(encoded, known, child, depth + 1)?;
        (paths, height) = (paths + child.paths, height.max(child.height + 1));
        Ok(child.tree)
    })?;
    paths += tree.entries().len() as u64;
    if paths > MAX_PATHS {
        return Err(Error::mismatch(format!("its outputs have more paths than the limit of {MAX_PATHS}")));
    }
    if tree.id() != id {
        return Err(other_outputs());
    }
    Ok(known.entry(id).or_insert(Decoded { tree, paths, height }).clone())
}

fn other_outputs() -> Error {
    Error::mismatch("it lists other outputs than its record")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Leaf;

    /// Each level holds the one below under every one of `names`.
    fn nest(levels: usize, names: &[&str]) -> Arc<Tree> {
        let file = Tree::new(vec![("file".to_owned(), Node::Leaf(Leaf::file(Blob::of(b"x"), false)))]);
        (0..levels).fold(file, |below, _| {
            Tree::new(names.iter().map(|&name| (name.to_owned(), Node::Folder(below.clone()))).collect())
        })
    }

    fn round_trip(tree: &Tree) -> Result<Arc<Tree>> {
        decode_folders(&encode_folders(tree), tree.id())
    }

    #[test]
    fn folders_are_the_tree_message_of_the_api() {
        let tree = nest(3, &["a", "b"]);
        let message = api::Tree::decode(&*encode_folders(&tree)).unwrap();
        assert_eq!(Digest::of(message.root.unwrap().encode_to_vec()), tree.id().0);
        assert_eq!(message.children.len(), 3);
        for tree in [tree, Tree::empty(), nest(MAX_DEPTH, &["a"])] {
            assert_eq!(round_trip(&tree).unwrap(), tree);
        }
    }

    #[test]
    fn a_tree_past_a_limit_or_with_another_root_is_refused() {
        assert!(round_trip(&nest(60, &["a", "b"])).unwrap_err().message.contains("more paths"));
        assert!(round_trip(&nest(MAX_DEPTH + 1, &["a"])).unwrap_err().message.contains("deeper"));
        assert!(decode_folders(&encode_folders(&nest(1, &["a"])), nest(1, &["b"]).id()).is_err());
    }
}
