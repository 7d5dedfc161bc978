//! The cache folder, which any number of processes share.
//!
//! ```text
//! v1/CACHEDIR.TAG       says that `v1` is ours; see `owner`
//! v1/blobs/AB/DIGEST    bytes by SHA-256: downloads, outputs, logs, actions, tree nodes
//! v1/results/KEY        what an action made, written after the blobs that it names; or what a pin gave
//! v1/AREA/KEY/          a folder derived from blobs, such as a toolchain's root; see `derived`
//! v1/local/AREA/        what holds only on this machine: stamps, source copies, history
//! v1/locks/NAME         empty files to lock
//! v1/users/NAME/        one for each process that has the store open; see `claims`
//! v1/tmp/NAME/          work in progress; alive while its owner holds a lock on the folder
//! v1/discarded/NAME/    the same, for folders that may hold hard links; see `links`
//! ```
//!
//! Everything appears by atomic rename, so a kill leaves nothing but an abandoned temporary folder.

mod blobs;
mod claims;
mod derived;
mod links;
mod owner;
mod scratch;
mod trees;
mod wait;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

pub use claims::{Time, changed};
pub use derived::{Depth, Derived, walk_sorted};
pub use links::LinkPermit;
pub use owner::is_digest;
pub use scratch::{Scratch, sweep};
pub use wait::{Access, acquire};

use crate::base::{Digest, Error, Events, IoContext, Result};

const VERSIONED: &str = "v1";
pub const RESULTS: &str = "results";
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
    #[cfg(test)]
    pub fn open(root: &Path) -> Result<Self> {
        Self::open_with(root, &Events::new(|_| {}))
    }

    pub fn open_with(root: &Path, events: &Events) -> Result<Self> {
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

    /// The folder that the user named.
    pub fn root(&self) -> &Path {
        self.dir.parent().expect("it was joined to the root")
    }

    /// The absolute path of `relative` in the layout above.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.dir.join(relative)
    }

    /// Replaces the file at `path`, which is in this store, in one step.
    pub fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let mut file = self.temp_file()?;
        file.write_all(bytes).cannot("write", path)?;
        self.settle(file.into_temp_path(), path)
    }

    /// Holds `name` against all other threads and processes until the file is dropped.
    /// `what` is how the user is told of a long wait: "waiting for WHAT".
    pub fn lock(&self, name: &str, what: &str) -> Result<File> {
        let path = self.path("locks").join(name);
        let file = lock_file(&path)?;
        acquire(&file, Access::Exclusive, what, &self.events).cannot("lock", &path)?;
        Ok(file)
    }

    /// An empty folder on the cache's file system, removed when dropped or after a kill.
    pub fn scratch(&self) -> Result<Scratch> {
        self.note_writing();
        Scratch::new(&self.path("tmp"), "")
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
