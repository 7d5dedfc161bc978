//! git's index for a step: the commit's files, marked so that only real edits look like edits.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};

use super::committed::Committed;
use crate::base::{Patterns, Result, from_disk};
use crate::model::{Leaf, Node, Tree};
use crate::source::WorkTree;

/// An entry's flags, and above them its extended flags.
const ASSUME_UNCHANGED: u32 = 0x8000;
const SKIP_WORKTREE: u32 = 0x4000_4000;
const INTENT_TO_ADD: u32 = 0x2000_4000;

struct Entry {
    mode: u32,
    id: Vec<u8>,
    size: u64,
    flags: u32,
}

/// The index gets the time `epoch` like the files, so git trusts none of its entries before it has read the file.
pub fn write(
    work_tree: &WorkTree,
    prefix: &Path,
    committed: &[Committed],
    files: &Tree,
    inputs: &Patterns,
    epoch: u64,
) -> Result<Vec<u8>> {
    let is_sha256 = committed.first().is_some_and(|entry| entry.id.len() == 64);
    let hash: &Algorithm = if is_sha256 { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY };
    let mut entries = BTreeMap::new();
    let mut edited = None;
    for Committed { path, mode, id, size } in committed {
        let (name, on_host) = (from_disk(path), prefix.join(OsStr::from_bytes(path)));
        let flags = match find(files, &name) {
            // A file that `inputs` leaves out was not deleted.
            None if inputs.at(&name).is_some_and(|at| at.selects()) && !work_tree.has(&on_host) => 0,
            None => SKIP_WORKTREE,
            Some(Node::Leaf(leaf)) if mode_and_size(leaf) != (*mode, *size) => {
                if edited.is_none() {
                    edited = Some(work_tree.edited_files()?);
                }
                // Line ends or LFS can make a clean checkout's file differ from what git stores.
                if edited.as_ref().is_some_and(|edited| edited.contains(&on_host)) {
                    0
                } else {
                    ASSUME_UNCHANGED
                }
            }
            Some(_) => 0,
        };
        let digits = id.as_bytes().chunks(2).map(String::from_utf8_lossy);
        let id = digits.filter_map(|digits| u8::from_str_radix(&digits, 16).ok()).collect();
        entries.insert(&path[..], Entry { mode: *mode, id, size: *size, flags });
    }
    for path in work_tree.tracked_under(prefix)? {
        if !entries.contains_key(path)
            && let Some(Node::Leaf(leaf)) = find(files, &from_disk(path))
        {
            let id = digest(hash, b"blob 0\0").as_ref().to_vec();
            entries.insert(path, Entry { mode: mode_and_size(leaf).0, id, size: 0, flags: INTENT_TO_ADD });
        }
    }

    let mut bytes = [*b"DIRC", 3_u32.to_be_bytes(), (entries.len() as u32).to_be_bytes()].concat();
    for (path, Entry { mode, id, size, flags }) in entries {
        let (start, time) = (bytes.len(), epoch as u32);
        // ctime, mtime, device, inode, mode, owner, group and size.
        bytes.extend([time, 0, time, 0, 0, 0, mode, 0, 0, size as u32].map(u32::to_be_bytes).as_flattened());
        bytes.extend(id);
        bytes.extend((flags as u16 | path.len().min(0xfff) as u16).to_be_bytes());
        if flags >> 16 != 0 {
            bytes.extend(((flags >> 16) as u16).to_be_bytes());
        }
        bytes.extend(path);
        bytes.resize(start + (bytes.len() - start + 1).next_multiple_of(8), 0);
    }
    bytes.extend(digest(hash, &bytes).as_ref().to_vec());
    Ok(bytes)
}

fn find<'a>(tree: &'a Tree, path: &str) -> Option<&'a Node> {
    match path.split_once('/') {
        Some((name, rest)) => find(tree.folder(name)?, rest),
        None => tree.get(path),
    }
}

fn mode_and_size(leaf: &Leaf) -> (u32, u64) {
    match leaf {
        &Leaf::File { size, executable, .. } => (if executable { 0o100_755 } else { 0o100_644 }, size),
        Leaf::Link { link } => (0o120_000, link.len() as u64),
    }
}
