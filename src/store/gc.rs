//! Trimming the cache folder, least recently used first. `cache` says why running builds are safe.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use rayon::prelude::*;
use rustix::fs::{AtFlags, statat};
use serde::{Deserialize, Serialize};

use super::context::Context;
use super::results::Record;
use super::{Area, Category, Store, Time, is_digest};
use crate::base::folders::Closed;
use crate::base::{IoContext, Result, entries, json, remove_tree};
use crate::model::Node;

/// How many items are judged each time that the gate is closed.
const BATCH: usize = 64;

#[derive(Default, Serialize)]
pub struct Collected {
    pub removed: usize,
    pub freed: u64,
    /// The size that is left.
    pub bytes: u64,
    /// How many items stay only because a running command may need them.
    pub in_use: usize,
}

/// Sizes are in bytes.
pub struct Limit {
    /// Nothing is removed unless the cache is larger than this.
    pub above: u64,
    pub down_to: u64,
    /// What was used since then stays, as does what other running processes have used.
    pub since: Option<Time>,
}

/// Removes entries until the cache is within `limit`. This works on a full disk too.
pub fn collect(cx: &Context, limit: Limit) -> Result<Collected> {
    let store = &cx.store;
    store.purge()?;
    let began = limit.since.map_or_else(|| store.now(), Ok)?;
    // The horizon does not move when a user exits: its result may not be listed here, and another may rely on it.
    let horizon = store.close_gate()?.oldest_user()?.map_or(began, |start| start.min(began));
    let mut items = Inventory::take(store).items;
    let mut space = Space::default();
    items.iter().for_each(|item| space.add(item));
    let before = space.bytes;
    let max_bytes = if before > limit.above { limit.down_to } else { before };
    if before > max_bytes {
        order(store, &mut items);
    }

    let (mut done, mut spared) = (Collected::default(), HashSet::new());
    let mut rest = items.iter().peekable();
    while space.bytes > max_bytes && rest.peek().is_some() {
        cx.cancel.check()?;
        let gate = store.close_gate()?;
        let is_alone = gate.oldest_user()?.is_none();
        let mut kept_record = None;
        for item in rest.by_ref().take(BATCH) {
            let Ok(found) = fs::symlink_metadata(&item.path) else {
                space.remove(item);
                continue;
            };
            let unknown = item.kind == Category::Other && !is_alone;
            if unknown || super::changed(&found) >= horizon || spared.contains(&item.path) {
                done.in_use += 1;
                kept_record = Some(item).filter(|item| item.kind == Category::Results);
            } else {
                // A folder is emptied later, when the gate is open again, if there is room to move it aside.
                if !found.is_dir() {
                    remove_tree(&item.path).cannot("remove", &item.path)?;
                } else if store.discard(&item.path).is_err() {
                    store.remove_linked(std::slice::from_ref(&item.path))?;
                }
                done.removed += 1;
                space.remove(item);
            }
            if kept_record.is_some() || space.bytes <= max_bytes {
                break;
            }
        }
        drop(gate);
        spared.extend(kept_record.map(|record| blobs_of(store, record)).unwrap_or_default());
    }
    store.purge()?;

    let gate = store.close_gate()?;
    if gate.oldest_user()?.is_none() {
        gate.remove_file_locks();
    }
    Ok(Collected { freed: before - space.bytes, bytes: space.bytes, ..done })
}

/// Oldest first. A blob counts as used when a result that holds it was, and comes after that result.
fn order(store: &Store, items: &mut [Item]) {
    let mut used: HashMap<PathBuf, Time> = HashMap::new();
    for record in items.iter().filter(|item| item.kind == Category::Results) {
        for blob in blobs_of(store, record) {
            used.entry(blob).and_modify(|time| *time = record.used.max(*time)).or_insert(record.used);
        }
    }
    for item in items.iter_mut() {
        item.used = used.get(&item.path).map_or(item.used, |&time| time.max(item.used));
    }
    items.sort_by_key(|item| (item.used, item.kind));
}

fn blobs_of(store: &Store, record: &Item) -> Vec<PathBuf> {
    let Some(record) = Record::read(&record.path) else { return Vec::new() };
    let mut digests = HashSet::from([record.log.digest, record.outputs.0]);
    let mut folders = Vec::from_iter(store.read_tree(record.outputs, None));
    while let Some(folder) = folders.pop() {
        for (_, node) in folder.entries() {
            match node {
                Node::Folder(child) => {
                    digests.insert(child.id().0);
                    folders.push(child.clone());
                }
                Node::Leaf(leaf) => digests.extend(leaf.blob().map(|blob| blob.digest)),
            }
        }
    }
    digests.into_iter().map(|digest| store.blob_path(digest)).collect()
}

/// Files that others remove from the disk hide the cache's growth, for this long at most.
const NOTE_LASTS: Duration = Duration::from_hours(1);

#[derive(Serialize, Deserialize)]
struct Note {
    version: u32,
    seconds: u64,
    cache: u64,
    disk: u64,
}

/// Keeps the cache to its size without being asked. Measuring it takes seconds, so a note holds its last size
/// and the disk's use at that time. It is measured again only if the disk has filled enough to matter.
///
/// If the cache is larger than its configured size, removes what was used least recently. What this process or a
/// running one has used stays. `None` if it was not even measured.
pub fn trim(cx: &Context) -> Result<Option<Collected>> {
    let max_size = cx.config.cache.max_size;
    let (store, file) = (&cx.store, cx.store.area(Area::Local).join("size"));
    let used = || -> Result<u64> {
        let disk = rustix::fs::statvfs(store.root()).cannot("measure", store.root())?;
        Ok(disk.f_blocks.saturating_sub(disk.f_bfree).saturating_mul(disk.f_frsize))
    };
    let (disk, seconds) = (used()?, UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    let note = std::fs::read(&file).ok().and_then(|bytes| serde_json::from_slice::<Note>(&bytes).ok());
    let has_room = |note: Note| {
        seconds.abs_diff(note.seconds) < NOTE_LASTS.as_secs()
            && note.cache + disk.saturating_sub(note.disk) <= max_size
    };
    // A file system that reports no size says nothing of the cache's.
    if (1..=max_size).contains(&disk) || note.is_some_and(has_room) {
        return Ok(None);
    }
    // Going some way below the limit spares the next builds the measuring.
    let done = collect(cx, Limit { above: max_size, down_to: max_size / 10 * 9, since: store.opened_at() })?;
    let note = Note { version: 1, seconds, cache: done.bytes, disk: used()? };
    store.write(&file, &json::compact(&note))?;
    Ok(Some(done))
}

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
