//! The cache folder, which any number of processes share.
//!
//! All of it is under `v1`, in the folders that `Area` lists, with a `CACHEDIR.TAG` that says it is ours.
//! Everything appears by atomic rename, so a kill leaves nothing but an abandoned temporary folder.
//!
//! gc never removes what a running process relies on. Each process holds a folder in `users` from when it
//! opens the store, and that folder's time is its start. Before it relies on an entry, it marks the entry by
//! setting its times. gc removes only what was last changed before the oldest user started. It looks and
//! removes with the gate closed, and every mark and every rename into the store needs the gate open, so
//! neither can fall between the look and the removal.

mod area;
mod blobs;
mod derived;
mod links;
mod scratch;
mod wait;

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};

pub use area::{Area, Category, TAG, TAG_FILE, is_digest};
pub use derived::{Depth, Derived};
pub use links::LinkPermit;
pub use scratch::{Scratch, sweep};
pub use wait::{Access, acquire};

use crate::base::{Cause, Digest, Error, Events, IoContext, Result, entries};

/// How the user is told of a wait for the gate.
const WHAT: &str = "the cache";

/// Seconds and nanoseconds, by the file system's clock.
pub type Time = (i64, i64);

/// Nothing is marked, and nothing enters the store, while this lives.
pub struct ClosedGate<'a> {
    store: &'a Store,
    _gate: Option<File>,
}

/// When a file was last marked, written or moved.
pub fn changed(found: &Metadata) -> Time {
    (found.ctime(), found.ctime_nsec())
}

#[derive(Clone)]
pub struct Store {
    dir: Arc<Path>,
    /// Holds this process's files on their way in.
    incoming: Arc<std::sync::OnceLock<Scratch>>,
    damaged: Arc<AtomicUsize>,
    /// The blobs that were hashed, and found whole, because others were damaged.
    sound: Arc<Mutex<HashSet<Digest>>>,
    user: Option<Arc<Scratch>>,
    has_written: Arc<AtomicBool>,
    /// For telling the user of a long wait.
    events: Events,
}

impl Store {
    pub fn open(root: &Path, events: &Events) -> Result<Self> {
        area::adopt(root)?;
        let root = root.canonicalize().cannot("open the cache folder", root)?;
        let store = Self {
            dir: root.join(area::VERSIONED).into(),
            incoming: Arc::default(),
            damaged: Arc::default(),
            sound: Arc::default(),
            user: None,
            has_written: Arc::default(),
            events: events.clone(),
        };
        Ok(Self { user: store.register().map(Arc::new), ..store })
    }

    #[cfg(test)]
    pub fn quiet(root: &Path) -> Self {
        Self::open(root, &Events::new(|_| {})).unwrap()
    }

    /// The folder that the user named.
    pub fn root(&self) -> &Path {
        self.dir.parent().expect("it was joined to the root")
    }

    /// The `v1` folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn area(&self, area: Area) -> PathBuf {
        self.dir.join(area.folder())
    }

    /// The path of a file or folder that gc counts and removes as one.
    pub fn entry(&self, area: Area, key: Digest) -> PathBuf {
        self.area(area).join(key.hex())
    }

    /// Replaces the file at `path`, which is in this store, in one step.
    pub fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let mut file = self.temp_file()?;
        file.write_all(bytes).cannot("write", path)?;
        self.move_in(file.into_temp_path(), path)
    }

    /// Takes the file lock `name`, which excludes other threads and processes until the file is dropped.
    /// `what` is how the user is told of a long wait: "waiting for WHAT".
    pub fn file_lock(&self, name: &str, what: &str) -> Result<File> {
        let path = self.area(Area::FileLocks).join(name);
        let file = lock_file(&path)?;
        acquire(&file, Access::Exclusive, what, &self.events).cannot("lock", &path)?;
        Ok(file)
    }

    /// An empty folder on the cache's file system, removed when dropped or after a kill.
    pub fn scratch(&self) -> Result<Scratch> {
        self.note_writing();
        Scratch::new(&self.area(Area::Temporary), "")
    }

    fn note_writing(&self) {
        self.has_written.store(true, Ordering::Relaxed);
    }

    /// Whether this process may have made the cache larger.
    pub fn has_written(&self) -> bool {
        self.has_written.load(Ordering::Relaxed)
    }

    /// The error for a kept folder that changed while it was in use. The work can be tried again.
    pub fn damage(&self, folder: &Path) -> Error {
        self.damaged.fetch_add(1, Ordering::Relaxed);
        Error::mismatch(format!("another program removed or changed files in {}", folder.display()))
            .because(Cause::CacheDamage)
            .hint("it will be made anew; run the command again")
    }

    /// A file on the cache's file system, removed when dropped or after a kill.
    pub fn temp_file(&self) -> Result<tempfile::NamedTempFile> {
        if self.incoming.get().is_none() {
            // Of two threads that get here at once, the loser's folder is dropped.
            drop(self.incoming.set(self.scratch()?));
        }
        let dir = self.incoming.get().expect("it was just set").path();
        tempfile::Builder::new().make_in(dir, |path| File::create_new(path)).cannot("create a file in", dir)
    }

    fn move_in(&self, file: tempfile::TempPath, path: &Path) -> Result<()> {
        create_parent(path)?;
        let _open = self.hold_gate_open();
        file.persist(path).map_err(|failure| failure.error).cannot("write", path)
    }

    /// Registers this process as a user, and removes the temporary folders of processes that have exited.
    /// A cache that cannot be written has no users.
    fn register(&self) -> Option<Scratch> {
        sweep(&self.area(Area::Temporary), "");
        let _open = self.hold_gate_open()?;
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

    /// Each caller opens the file again, since threads would otherwise share one file lock.
    fn hold_gate_open(&self) -> Option<File> {
        let path = self.dir().join(area::GATE);
        let gate = File::open(&path).ok().or_else(|| lock_file(&path).ok())?;
        acquire(&gate, Access::Shared, WHAT, &self.events).ok().map(|()| gate)
    }

    /// Marks a file or folder of the store as just used, and keeps `cache gc` from it for as long as
    /// this process lives. Says whether it is there.
    pub fn mark_used(&self, path: &Path) -> bool {
        let (_open, now) = (self.hold_gate_open(), Timespec { tv_sec: 0, tv_nsec: UTIME_NOW });
        let times = Timestamps { last_access: now, last_modification: now };
        rustix::fs::utimensat(CWD, path, &times, AtFlags::empty()).is_ok() || path.exists()
    }

    /// The holder must not mark or store anything.
    pub fn close_gate(&self) -> Result<ClosedGate<'_>> {
        let path = self.dir().join(area::GATE);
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
        let users = folder.exists().then(|| fs::read_dir(&folder)).transpose().cannot("read", &folder)?;
        for entry in users.into_iter().flatten().flatten() {
            let path = entry.path();
            if Some(&*path) != own && !File::open(&path).is_ok_and(|user| user.try_lock().is_ok()) {
                starts.extend(entry.metadata().map(|found| (found.mtime(), found.mtime_nsec())));
            }
        }
        Ok(starts.into_iter().min())
    }

    /// Call it only if there is no other user: a file lock's file may go only while nobody can have it open.
    pub fn remove_file_locks(&self) {
        let folder = Some(self.store.area(Area::FileLocks)).filter(|folder| !folder.is_symlink());
        for path in
            folder.iter().flat_map(|folder| entries(folder)).filter(|path| !path.ends_with(area::GATE))
        {
            drop(fs::remove_file(path));
        }
    }
}

/// Opens, and if need be creates, a file whose only use is to be locked.
pub fn lock_file(path: &Path) -> Result<File> {
    create_parent(path)?;
    File::options().append(true).read(true).create(true).open(path).cannot("create", path)
}

pub fn create_parent(path: &Path) -> Result<()> {
    // To try to make it would lock the folder above, which other threads use too.
    let absent = path.parent().filter(|parent| !parent.is_dir());
    absent.map_or(Ok(()), |parent| fs::create_dir_all(parent).cannot("create", parent))
}
