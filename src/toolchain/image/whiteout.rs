//! The entries by which a layer deletes what lower layers made.
//!
//! They never touch what their own layer makes, wherever they stand in its archive.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::base::{Error, IoContext, Result};
use crate::formats::confined::{Confined, Watcher};

const PREFIX: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
/// Layers made on AUFS keep the content of some hard links here.
const AUFS_LINKS: &str = ".wh..wh.plnk";

pub struct Whiteouts<'a> {
    root: &'a Confined,
    /// What this layer has made, and the folders that lead to it.
    upper: HashSet<PathBuf>,
    /// Folders with nothing left in them from lower layers.
    cleared: HashSet<PathBuf>,
}

impl<'a> Whiteouts<'a> {
    pub fn new(root: &'a Confined) -> Self {
        Self { root, upper: HashSet::new(), cleared: HashSet::new() }
    }

    pub fn finish(self) -> Result<()> {
        self.root.remove(AUFS_LINKS)
    }

    /// Where the lower layers' content of the folder `path` lies, if any is left.
    fn lower_folder(&self, path: &Path) -> Result<Option<PathBuf>> {
        // When a layer turns a folder into a symlink, the whiteouts of its old content must not follow the link.
        let mut above = PathBuf::new();
        for name in path {
            above.push(name);
            if !self.upper.contains(&above) {
                break;
            }
            if !self.is_folder(&above) {
                return Ok(None);
            }
        }
        Ok(self.root.resolve(path)?.filter(|real| self.is_folder(real)))
    }

    /// `real` has no symlink before its last name.
    fn is_folder(&self, real: &Path) -> bool {
        fs::symlink_metadata(self.root.path().join(real)).is_ok_and(|found| found.is_dir())
    }

    /// Removes what lower layers made at or under these paths.
    fn hide(&mut self, mut pending: Vec<PathBuf>) -> Result<()> {
        while let Some(real) = pending.pop() {
            if !self.upper.contains(&real) {
                self.root.remove(&real)?;
            } else if self.is_folder(&real) {
                pending.extend(self.lower_content(real)?);
            }
        }
        Ok(())
    }

    fn lower_content(&mut self, folder: PathBuf) -> Result<Vec<PathBuf>> {
        if !self.cleared.insert(folder.clone()) {
            return Ok(Vec::new());
        }
        let path = self.root.path().join(&folder);
        let list = || {
            fs::read_dir(&path)?
                .map(|entry| Ok(folder.join(entry?.file_name())))
                .collect::<std::io::Result<_>>()
        };
        list().cannot("read", &path)
    }
}

impl Watcher for Whiteouts<'_> {
    fn admit(&mut self, path: &Path) -> Result<bool> {
        let parent = path.parent().unwrap_or(path);
        if parent.iter().any(|name| name.as_bytes().starts_with(PREFIX)) {
            return Ok(parent == Path::new(AUFS_LINKS));
        }
        let Some(hidden) = path.file_name().and_then(|name| name.as_bytes().strip_prefix(PREFIX)) else {
            return Ok(true);
        };
        if matches!(hidden, b"" | b"." | b"..") {
            return Err(Error::input(format!("the whiteout {path:?} names no file")));
        }
        if let Some(folder) = self.lower_folder(parent)? {
            let pending = match hidden {
                OPAQUE => self.lower_content(folder)?,
                _ => vec![folder.join(OsStr::from_bytes(hidden))],
            };
            self.hide(pending)?;
        }
        Ok(false)
    }

    fn made(&mut self, real: &Path) {
        for path in real.ancestors() {
            if self.upper.contains(path) {
                break;
            }
            self.upper.insert(path.to_owned());
        }
    }
}
