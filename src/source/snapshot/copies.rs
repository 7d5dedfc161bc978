//! The copies of a project's source that the cache keeps, and updates for the next build.
//!
//! ```text
//! local/sources/PROJECT/N/held           a file lock, shared by each build that runs on slot N
//! local/sources/PROJECT/N/INPUTS/files/  holds a copy; one for each distinct `inputs`
//! local/sources/PROJECT/N/INPUTS/state   the copy's tree and epoch; absent while that is changing
//! ```
//!
//! A slot is patched only while no build holds it; a build that finds all slots held takes a new one.
//! A copy that has lost a file is made anew.

use std::any::Any;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::materialize::{Origin, Stop, TreeCopy};
use crate::base::{Digest, Error, IoContext, entries, remove_tree};
use crate::model::contract::SOURCE_DIR;
use crate::model::{Tree, TreeId};
use crate::store::{Area, Depth, Store, lock_file};

/// A copy's tree and epoch.
type Content = (TreeId, u64);

/// A folder for each of some trees. No build changes them while this lives.
pub struct Copies {
    folders: HashMap<Content, TreeCopy>,
    _hold: Box<dyn Any + Send + Sync>,
}

pub struct CopyRequest {
    /// Names the patterns that selected `tree`; the last copy under this name is likely to be close to it.
    pub inputs: Digest,
    pub tree: Arc<Tree>,
    pub epoch: u64,
}

impl CopyRequest {
    fn content(&self) -> Content {
        (self.tree.id(), self.epoch)
    }
}

impl Copies {
    pub fn get(&self, tree: TreeId, epoch: u64) -> &TreeCopy {
        &self.folders[&(tree, epoch)]
    }

    /// Keeps later builds from using `copy`, which was found damaged.
    pub fn give_up(copy: &TreeCopy) {
        drop(copy.folder.parent().map(|files| fs::remove_file(files.with_file_name("state"))));
    }

    pub fn none() -> Self {
        Self { folders: HashMap::new(), _hold: Box::new(()) }
    }

    /// New copies that reuse nothing from an earlier build, and are removed when dropped.
    pub fn fresh(store: &Store, origin: Origin<'_>, requests: &[CopyRequest]) -> Result<Self, Stop> {
        let scratch = store.scratch()?;
        let folders = copy_each(requests, |request| {
            let parent = scratch.path().join(request.inputs.hex());
            TreeCopy::new(origin, &parent, request.tree.clone(), request.epoch)
        })?;
        Ok(Self { folders, _hold: Box::new(scratch) })
    }

    /// `in_use` holds every `CopyRequest::inputs` that the project has; copies for others are removed.
    pub fn kept(
        store: &Store,
        project: Digest,
        origin: Origin<'_>,
        requests: &[CopyRequest],
        in_use: &HashSet<Digest>,
    ) -> Result<Self, Stop> {
        let _file_lock = lock_slots(store, project)?;
        for number in 0_u32.. {
            let slot = store.entry(Area::Sources, project).join(number.to_string());
            let held = lock_file(&slot.join("held"))?;
            let home = |request: &CopyRequest| slot.join(request.inputs.hex());
            let folders = if held.try_lock().is_ok() {
                remove_unused(&slot, in_use);
                copy_each(requests, |request| patch(store, origin, &home(request), request))?
            } else {
                let ready =
                    requests.iter().filter(|request| state(&home(request)) == Some(request.content()));
                let intact = |request| intact_copy(&home(request), request.tree.clone(), request.epoch);
                ready.filter_map(|request| Some((request.content(), intact(request)?))).collect()
            };
            if requests.iter().all(|request| folders.contains_key(&request.content())) {
                held.lock_shared().cannot("lock", &slot)?;
                return Ok(Self { folders, _hold: Box::new(held) });
            }
        }
        unreachable!("a slot that nobody has used is free")
    }

    /// The copy of `tree` that an earlier build left, if no later one has replaced it.
    pub fn left(store: &Store, project: Digest, tree: TreeId, epoch: u64) -> Option<Self> {
        let _file_lock = lock_slots(store, project).ok()?;
        let home = entries(&store.entry(Area::Sources, project))
            .into_iter()
            .flat_map(|slot| entries(&slot))
            .find(|home| state(home) == Some((tree, epoch)))?;
        let held = lock_file(&home.with_file_name("held")).ok()?;
        held.lock_shared().ok()?;
        let copy = intact_copy(&home, store.read_tree(tree, None).ok()?, epoch)?;
        Some(Self { folders: HashMap::from([((tree, epoch), copy)]), _hold: Box::new(held) })
    }
}

/// Lets one build choose at a time, so that a slot cannot change between being examined and being held.
fn lock_slots(store: &Store, project: Digest) -> Result<fs::File, Error> {
    store.file_lock(&format!("sources-{}", project.hex()), "the copy of this checkout")
}

/// Calls `copy` once for each distinct content.
fn copy_each(
    requests: &[CopyRequest],
    copy: impl Fn(&CopyRequest) -> Result<TreeCopy, Stop>,
) -> Result<HashMap<Content, TreeCopy>, Stop> {
    let mut copies = HashMap::new();
    for request in requests {
        if let Entry::Vacant(entry) = copies.entry(request.content()) {
            entry.insert(copy(request)?);
        }
    }
    Ok(copies)
}

fn remove_unused(slot: &Path, in_use: &HashSet<Digest>) {
    for entry in fs::read_dir(slot).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().parse().is_ok_and(|inputs| !in_use.contains(&inputs)) {
            drop(remove_tree(&entry.path().join("state")).and_then(|()| remove_tree(&entry.path())));
        }
    }
}

fn patch(store: &Store, origin: Origin<'_>, home: &Path, request: &CopyRequest) -> Result<TreeCopy, Stop> {
    let (files, tree, epoch) = (home.join("files"), request.tree.clone(), request.epoch);
    let old =
        state(home).and_then(|(id, epoch)| intact_copy(home, store.read_tree(id, Some(&tree)).ok()?, epoch));
    let old = match old.filter(|old| old.epoch == epoch || old.is_whole(Depth::Files)) {
        Some(old) if (old.tree.id(), old.epoch) == request.content() => return Ok(old),
        old => old,
    };
    remove_tree(&home.join("state")).cannot("remove", home.join("state"))?;
    let copy = match old {
        Some(old) => old.update(origin, tree, epoch)?,
        None => {
            remove_tree(&files).cannot("remove", &files)?;
            fs::create_dir_all(home).cannot("create", home)?;
            TreeCopy::new(origin, &files, tree, epoch)?
        }
    };
    store.put_tree(&copy.tree)?;
    if let Some(fingerprint) = fingerprint(home) {
        store.write(&home.join("state"), format!("{fingerprint}{epoch} {}", copy.tree.id()).as_bytes())?;
    }
    Ok(copy)
}

/// The copy in `home`, unless it has lost a file of `tree`. Changed files are looked for after the step.
fn intact_copy(home: &Path, tree: Arc<Tree>, epoch: u64) -> Option<TreeCopy> {
    Some(TreeCopy::found_in(&home.join("files"), tree, epoch)).filter(|copy| copy.is_whole(Depth::Folders))
}

fn state(home: &Path) -> Option<Content> {
    let text = fs::read_to_string(home.join("state")).ok()?;
    let (epoch, tree) = text.strip_prefix(&fingerprint(home)?)?.split_once(' ')?;
    Some((TreeId(tree.parse().ok()?), epoch.parse().ok()?))
}

/// What the `state` file holds before the epoch and the tree's id. Copies are not synced to disk, so none is
/// trusted after a restart; nor is one that was itself copied, as by a CI service's cache.
fn fingerprint(home: &Path) -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let files = fs::metadata(home.join("files").join(&SOURCE_DIR[1..])).ok()?;
    Some(format!("2 {} {} {}.{} ", boot.trim(), files.ino(), files.ctime(), files.ctime_nsec()))
}
