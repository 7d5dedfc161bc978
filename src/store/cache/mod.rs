//! The cache folder, which any number of processes share.
//!
//! All of it is under `v1`, in the folders that `Area` lists, with a `CACHEDIR.TAG` that says it is ours.
//! An entry stays until gc finds it the least recently used, and never goes while a process that marked it runs.
//! Everything appears by atomic rename, so a kill leaves nothing but an abandoned temporary folder.

mod area;
mod blobs;
mod derived;
mod in_use;
mod links;
mod owner;
mod scratch;
mod trees;
mod wait;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

pub use area::{Area, Category};
pub use derived::{Depth, Derived, walk_sorted};
pub use in_use::{Time, changed};
pub use links::LinkPermit;
pub use owner::is_digest;
pub use scratch::{Scratch, sweep};
pub use wait::{Access, acquire};

use parking_lot::Mutex;

use crate::base::{Cause, Digest, Error, Events, IoContext, Result};

const VERSIONED: &str = "v1";
pub const TAG_FILE: &str = "CACHEDIR.TAG";
pub const TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n# This folder is a hermetic cache.\n";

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
    /// Is told of long waits.
    events: Events,
}

impl Store {
    pub fn open(root: &Path, events: &Events) -> Result<Self> {
        owner::adopt(root)?;
        let root = root.canonicalize().cannot("open the cache folder", root)?;
        let store = Self {
            dir: root.join(VERSIONED).into(),
            incoming: Arc::default(),
            damaged: Arc::default(),
            sound: Arc::default(),
            user: None,
            has_written: Arc::default(),
            events: events.clone(),
        };
        Ok(Self { user: store.enrol().map(Arc::new), ..store })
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
        self.settle(file.into_temp_path(), path)
    }

    /// Holds `name` against all other threads and processes until the file is dropped.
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

    fn settle(&self, file: tempfile::TempPath, path: &Path) -> Result<()> {
        create_parent(path)?;
        let _open = self.pass();
        file.persist(path).map_err(|failure| failure.error).cannot("write", path)
    }
}

/// Opens, and if need be creates, a file whose only use is to be locked.
pub fn lock_file(path: &Path) -> Result<File> {
    create_parent(path)?;
    File::options().append(true).read(true).create(true).open(path).cannot("create", path)
}

pub fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).cannot("create", parent))
}
