//! What the stages of one assembly share, and where they keep the parts that a root is made from.
//!
//! A part is a folder that several roots can use: an unpacked package, an image or a compiled locale.

use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::base::{Digest, IoContext, Result};
use crate::model::Lock;
use crate::sandbox::RuntimeChoice;
use crate::store::{Area, Context, Depth, Derived};

/// The version of the assembly, as `contract::Versions::root` records it.
const VERSION: u32 = 2;
/// The subfolder that holds the files of a root or a layer.
pub const ROOT: &str = "root";

pub struct Assembly<'a> {
    pub cx: &'a Context,
    pub lock: &'a Lock,
    pub runtime: &'a RuntimeChoice,
    /// If set, every part is made anew in this folder, and none is taken from the cache.
    fresh_dir: Option<&'a Path>,
    /// The parts that have been taken from the cache.
    used: Mutex<Vec<Derived>>,
}

impl<'a> Assembly<'a> {
    pub fn new(
        cx: &'a Context,
        lock: &'a Lock,
        runtime: &'a RuntimeChoice,
        fresh_dir: Option<&'a Path>,
    ) -> Self {
        Self { cx, lock, runtime, fresh_dir, used: Mutex::default() }
    }

    /// The assembly of another lock, which keeps its parts where this one does.
    pub fn of<'b>(&'b self, lock: &'b Lock) -> Assembly<'b> {
        Assembly::new(self.cx, lock, self.runtime, self.fresh_dir)
    }

    pub fn is_fresh(&self) -> bool {
        self.fresh_dir.is_some()
    }

    /// The folder `AREA/KEY`, which `make` fills if it is not there.
    pub fn part(&self, area: Area, key: Digest, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        if let Some(path) = self.fresh_path(area, key) {
            if !path.exists() {
                fs::create_dir_all(&path).cannot("create", &path)?;
                make(&path)?;
            }
            return Ok(path);
        }
        let path = self.cx.store.entry(area, key);
        if !self.used.lock().iter().any(|part| part.path == path) {
            let part = self.cx.store.derive(area, key, Depth::Files, make)?;
            self.used.lock().push(part);
        }
        Ok(path)
    }

    /// Whether the folder `AREA/KEY` is there, and undamaged.
    pub fn has_part(&self, area: Area, key: Digest) -> bool {
        if let Some(path) = self.fresh_path(area, key) {
            return path.exists();
        }
        self.cx.store.find_derived(area, key, Depth::Files).map(|part| self.used.lock().push(part)).is_some()
    }

    /// Fails if a part has changed since it was taken from the cache: what was made from it may lack files.
    pub fn check_parts(&self) -> Result<()> {
        self.used.lock().iter().try_for_each(|part| part.check(&self.cx.store, Depth::Files))
    }

    fn fresh_path(&self, area: Area, key: Digest) -> Option<PathBuf> {
        Some(self.fresh_dir?.join(area.folder()).join(key.hex()))
    }
}

/// The name of a folder that this version of the assembly derives from `input`.
pub fn key(kind: &str, input: Digest) -> Digest {
    Digest::of(format!("{kind} {VERSION} {input}"))
}
