//! What the cache folder holds, in the units in which it can be removed.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rayon::prelude::*;
use rustix::fs::{AtFlags, statat};
use serde::Serialize;

use crate::base::folders::{Closed, entries};
use crate::store::{Area, Category, Store, Time, is_digest};

pub struct Item {
    pub kind: Category,
    pub path: PathBuf,
    pub used: Time,
    /// On disk, without the files that have other names.
    bytes: u64,
    /// The inode and size of each file that has other names, once for each of its names here.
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
    pub kind: Category,
    pub items: usize,
    pub bytes: u64,
}

impl Inventory {
    pub fn take(store: &Store) -> Self {
        let mut folders = Vec::new();
        for &area in Area::ALL {
            match area.category() {
                Some(Category::Blobs) => {
                    folders.extend(entries(&store.area(area)).into_iter().map(|path| (Category::Blobs, path)))
                }
                kind => folders.extend(kind.map(|kind| (kind, store.area(area)))),
            }
        }
        let is_known = |path: &PathBuf| Area::ALL.iter().any(|&area| store.area(area) == *path);
        let others = [entries(store.dir()), entries(&store.area(Area::Local))].concat();
        folders.extend(others.into_iter().filter(|path| !is_known(path)).map(|path| (Category::Other, path)));
        // What a link leads to may have users that this cache does not know of.
        folders.retain(|(_, folder)| folder.canonicalize().is_ok_and(|real| real == *folder));
        let is_ours = |path: &PathBuf| path.file_name().and_then(|name| name.to_str()).is_some_and(is_digest);
        let found = Vec::from_iter(folders.iter().flat_map(|(kind, folder)| {
            entries(folder).into_iter().filter(is_ours).map(|path| (*kind, path))
        }));
        Self { items: found.into_par_iter().filter_map(|(kind, path)| Item::measure(kind, path)).collect() }
    }

    pub fn shares(&self) -> Vec<Share> {
        let mut space = Space::default();
        let share = |kind| {
            let before = space.bytes;
            let items =
                self.items.iter().filter(|item| item.kind == kind).map(|item| space.add(item)).count();
            Share { kind, items, bytes: space.bytes - before }
        };
        let known = Area::ALL.iter().filter_map(|area| area.category());
        BTreeSet::from_iter(known.chain([Category::Other])).into_iter().map(share).collect()
    }
}

impl Item {
    fn measure(kind: Category, path: PathBuf) -> Option<Self> {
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
