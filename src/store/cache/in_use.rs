//! How `cache gc` knows what a running process relies on.
//!
//! A process holds a folder in `users` from when it opens the store; the folder's time is its start.
//! Before it relies on a file or folder, it claims it by setting its times. The collector removes only
//! what was last changed before the oldest user started. It looks and removes behind a gate, which is
//! open for every claim and every rename into the store, so neither falls between the look and the removal.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};

use super::{Access, Area, Scratch, Store, acquire, lock_file};
use crate::base::{IoContext, Result};

pub(super) const GATE: &str = "locks/gate";
const WHAT: &str = "the cache";

/// Seconds and nanoseconds, by the file system's clock.
pub type Time = (i64, i64);

/// No claim is made, and nothing enters the store, while this lives.
pub struct ClosedGate<'a> {
    store: &'a Store,
    _gate: Option<File>,
}

/// When a file was last claimed, written or moved.
pub fn changed(found: &Metadata) -> Time {
    (found.ctime(), found.ctime_nsec())
}

impl Store {
    /// Registers this process as a user, and removes the temporary folders of processes that have exited.
    /// A cache that cannot be written has no users.
    pub(super) fn enrol(&self) -> Option<Scratch> {
        super::sweep(&self.area(Area::Temporary), "");
        let _open = self.pass()?;
        Scratch::new(&self.area(Area::Users), "").ok()
    }

    /// When this process opened the store.
    pub fn opened_at(&self) -> Option<Time> {
        let found = fs::metadata(self.user.as_ref()?.path()).ok()?;
        Some((found.mtime(), found.mtime_nsec()))
    }

    /// The time by the clock of the cache's file system. It needs no free space.
    pub fn now(&self) -> Result<Time> {
        self.mark_used(self.dir());
        Ok(changed(&fs::metadata(self.dir()).cannot("read", self.root())?))
    }

    /// Keeps the gate open. Each caller opens the file anew, since threads would share one lock.
    pub(super) fn pass(&self) -> Option<File> {
        let path = self.dir().join(GATE);
        let gate = File::open(&path).ok().or_else(|| lock_file(&path).ok())?;
        acquire(&gate, Access::Shared, WHAT, &self.events).ok().map(|()| gate)
    }

    /// Marks a file or folder of the store as just used, and keeps `cache gc` from it for as long as
    /// this process lives. Says whether it is there.
    pub fn mark_used(&self, path: &Path) -> bool {
        let (_open, now) = (self.pass(), Timespec { tv_sec: 0, tv_nsec: UTIME_NOW });
        let times = Timestamps { last_access: now, last_modification: now };
        rustix::fs::utimensat(CWD, path, &times, AtFlags::empty()).is_ok() || path.exists()
    }

    /// The holder must not claim or store anything.
    pub fn close_gate(&self) -> Result<ClosedGate<'_>> {
        let path = self.dir().join(GATE);
        let gate = match lock_file(&path) {
            // On a disk too full to make the gate, no other process can be using it.
            Err(_) if !path.exists() => None,
            opened => Some(opened?),
        };
        gate.iter()
            .try_for_each(|gate| acquire(gate, Access::Exclusive, WHAT, &self.events))
            .cannot("lock", &path)?;
        Ok(ClosedGate { store: self, _gate: gate })
    }
}

impl ClosedGate<'_> {
    /// When the oldest of the other processes that use the store started.
    pub fn oldest_user(&self) -> Result<Option<Time>> {
        let (folder, mut starts) = (self.store.area(Area::Users), Vec::new());
        let own = self.store.user.as_deref().map(Scratch::path);
        let entries = folder.exists().then(|| fs::read_dir(&folder)).transpose().cannot("read", &folder)?;
        for entry in entries.into_iter().flatten().flatten() {
            let path = entry.path();
            if Some(&*path) != own && !File::open(&path).is_ok_and(|user| user.try_lock().is_ok()) {
                starts.extend(entry.metadata().map(|found| (found.mtime(), found.mtime_nsec())));
            }
        }
        Ok(starts.into_iter().min())
    }

    /// A lock's file may go only while nobody can have it open, so there must be no other user.
    pub fn remove_locks(&self) {
        let folder = Some(self.store.area(Area::FileLocks)).filter(|folder| !folder.is_symlink());
        let locks = folder.into_iter().flat_map(fs::read_dir).flatten().flatten();
        for path in locks.map(|entry| entry.path()).filter(|path| !path.ends_with(GATE)) {
            drop(fs::remove_file(path));
        }
    }
}
