//! Where derived folders are kept: in the cache, or somewhere new for an audit.

use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::base::{Digest, IoContext, Result};
use crate::store::{Area, Depth, Derived, Store};

pub enum Shelf<'a> {
    /// With the folders that have been handed out.
    Cached(&'a Store, Mutex<Vec<Derived>>),
    Fresh(&'a Path),
}

impl Shelf<'_> {
    /// The folder `AREA/KEY`, which `make` fills if it is not there.
    pub fn folder(&self, area: Area, key: Digest, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        match self {
            Self::Cached(store, used) => {
                let used = || used.lock();
                let path = store.entry(area, key);
                if !used().iter().any(|folder| folder.path == path) {
                    let folder = store.derive(area, key, Depth::Files, make)?;
                    used().push(folder);
                }
                Ok(path)
            }
            Self::Fresh(dir) => {
                let path = dir.join(area.folder()).join(key.hex());
                if !path.exists() {
                    fs::create_dir_all(&path).cannot("create", &path)?;
                    make(&path)?;
                }
                Ok(path)
            }
        }
    }

    /// Whether the folder `AREA/KEY` is there, and whole.
    pub fn has(&self, area: Area, key: Digest) -> bool {
        match self {
            Self::Cached(store, used) => {
                let found = store.find_derived(area, key, Depth::Files);
                found.map(|found| used.lock().push(found)).is_some()
            }
            Self::Fresh(dir) => dir.join(area.folder()).join(key.hex()).exists(),
        }
    }

    /// Fails if a folder has changed since it was handed out: what was made from it may lack files.
    pub fn check_used(&self) -> Result<()> {
        let Self::Cached(store, used) = self else { return Ok(()) };
        used.lock().iter().try_for_each(|used| used.check(store, Depth::Files))
    }
}
