//! What the cache folder holds, in the units in which it can be removed.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rustix::fs::{AtFlags, statat};
use serde::Serialize;

use crate::base::folders::Closed;
use crate::store::{Store, Time, is_digest};

/// Each kind, and the folders whose entries are of that kind. A `*` is any folder.
const KINDS: [(Kind, &[&str]); 7] = [
    (Kind::Results, &["results"]),
    (Kind::Blobs, &["blobs/*"]),
    (Kind::Toolchains, &["packages", "layers", "roots", "nvcc"]),
    (Kind::Sources, &["local/sources", "local/failed"]),
    (Kind::StepCaches, &["local/caches"]),
    (
        Kind::Notes,
        &[
            "local/stamps",
            "local/history",
            "local/logs",
            "local/listings",
            "local/nvcc",
            "local/engine-layers",
        ],
    ),
    (Kind::Other, &["*", "local/*"]),
];

/// These hold no cached thing. A lease names a container that must still be removed.
const NOT_CACHED: [&str; 7] = ["tmp", "discarded", "users", "locks", "local", "blobs", "local/engine-leases"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Results,
    Blobs,
    Toolchains,
    Sources,
    StepCaches,
    Notes,
    /// What a later release keeps, perhaps without claiming it.
    Other,
}

pub struct Item {
    pub kind: Kind,
    pub path: PathBuf,
    pub used: Time,
    /// On disk, without the files that have other names.
    bytes: u64,
    /// The inodes of those, once for each name.
    linked: Vec<(u64, u64)>,
}

pub struct Inventory {
    pub items: Vec<Item>,
}

/// Counts disk space as `du` does: a file with many names takes it once.
#[derive(Default)]
pub struct Space {
    pub bytes: u64,
    names: HashMap<u64, usize>,
}

#[derive(Serialize)]
pub struct Share {
    pub kind: Kind,
    pub items: usize,
    pub bytes: u64,
}

impl Inventory {
    pub fn take(store: &Store) -> Self {
        let mut seen: Vec<PathBuf> = NOT_CACHED.iter().map(|name| store.path(name)).collect();
        let mut found = Vec::new();
        for (kind, patterns) in KINDS {
            for pattern in patterns {
                let mut folders = match pattern.strip_suffix('*') {
                    Some(parent) => entries(&store.path(parent)),
                    None => vec![store.path(pattern)],
                };
                // What a link leads to may have users that this cache does not know of.
                folders.retain(|folder| {
                    !seen.contains(folder) && folder.canonicalize().is_ok_and(|real| real == *folder)
                });
                let is_ours =
                    |path: &PathBuf| path.file_name().and_then(|name| name.to_str()).is_some_and(is_digest);
                found.extend(
                    folders
                        .iter()
                        .flat_map(|folder| entries(folder))
                        .filter(is_ours)
                        .map(|path| (kind, path)),
                );
                seen.extend(folders);
            }
        }
        Self { items: found.into_par_iter().filter_map(|(kind, path)| Item::measure(kind, path)).collect() }
    }

    pub fn shares(&self) -> Vec<Share> {
        let mut space = Space::default();
        let share = |(kind, _)| {
            let before = space.bytes;
            let items =
                self.items.iter().filter(|item| item.kind == kind).map(|item| space.add(item)).count();
            Share { kind, items, bytes: space.bytes - before }
        };
        KINDS.map(share).into()
    }
}

pub fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

impl Item {
    fn measure(kind: Kind, path: PathBuf) -> Option<Self> {
        let top = fs::symlink_metadata(&path).ok()?;
        let (mut bytes, mut linked) = (0, Vec::new());
        // What cannot be read is not counted.
        drop(crate::base::folders::walk(&path, Closed::PassOver, |parent, name, is_folder| {
            let found = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
            let size = found.st_blocks as u64 * 512;
            if found.st_nlink > 1 && !is_folder {
                linked.push((found.st_ino, size))
            } else {
                bytes += size
            }
            Ok(())
        }));
        Some(Self { kind, path, used: (top.mtime(), top.mtime_nsec()), bytes, linked })
    }
}

impl Space {
    pub fn add(&mut self, item: &Item) {
        self.bytes += item.bytes;
        for &(inode, bytes) in &item.linked {
            let names = self.names.entry(inode).or_default();
            self.bytes += if *names == 0 { bytes } else { 0 };
            *names += 1;
        }
    }

    pub fn remove(&mut self, item: &Item) {
        let mut freed = item.bytes;
        for &(inode, bytes) in &item.linked {
            let names = self.names.get_mut(&inode).expect("it was added");
            *names -= 1;
            freed += if *names == 0 { bytes } else { 0 };
        }
        self.bytes = self.bytes.saturating_sub(freed);
    }
}
