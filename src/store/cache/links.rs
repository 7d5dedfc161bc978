//! Keeping the making and removing of hard links out of the sight of running steps.
//!
//! Toolchains share files through hard links. Giving a file one more name, or one less, changes its link
//! count and its ctime under all its names, and tools such as ccache act on those. So while any step
//! runs, a file that has other names is copied and not linked, and is not unlinked. What cannot be removed
//! yet waits in `discarded`.
//!
//! ```text
//! locks/links-running     shared by running steps
//! locks/links-changing    shared by those who make or remove links; a step starts only when it is free
//! locks/links-turn        held while a process takes one of those two and looks at the other
//! ```

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rustix::fs::{AtFlags, statat, unlinkat};

use super::scratch::{abandoned, create_locked};
use super::{Area, Store, lock_file};
use crate::base::folders::{Closed, walk};
use crate::base::{IoContext, Result, remove_tree};

const RUNNING: &str = "links-running";
const CHANGING: &str = "links-changing";
const TURN: &str = "links-turn";
const WHAT: &str = "the toolchains' files";

/// No step starts while this lives, so its holder must be brief, and must take no other lock.
pub struct LinkPermit {
    steps_run: bool,
    _changing: File,
}

impl Store {
    /// For a step that is about to start: no file of its toolchain changes until this is dropped.
    pub fn freeze_links(&self) -> Result<File> {
        let _turn = self.file_lock(TURN, WHAT)?;
        let running = lock_file(&self.area(Area::FileLocks).join(RUNNING))?;
        running.lock_shared().cannot("lock", self.area(Area::FileLocks).join(RUNNING))?;
        self.file_lock(CHANGING, WHAT)?.unlock().cannot("unlock", CHANGING)?;
        Ok(running)
    }

    pub fn link_permit(&self) -> Result<LinkPermit> {
        let _turn = self.file_lock(TURN, WHAT)?;
        let changing = lock_file(&self.area(Area::FileLocks).join(CHANGING))?;
        changing.lock_shared().cannot("lock", CHANGING)?;
        let running = lock_file(&self.area(Area::FileLocks).join(RUNNING))?;
        Ok(LinkPermit {
            steps_run: running.try_lock().is_err() || running.unlock().is_err(),
            _changing: changing,
        })
    }

    /// Takes a file or folder out of the cache in one step. `purge` then frees its space.
    pub fn discard(&self, path: &Path) -> Result<()> {
        let (bin, _held) = create_locked(&self.area(Area::Discarded), "")?;
        fs::rename(path, bin.join("item")).cannot("remove", path)
    }

    /// Removes what was discarded, as far as running steps allow.
    pub fn purge(&self) -> Result<()> {
        let folder = self.area(Area::Discarded);
        // Each lock is let go at once: there may be more of them than a process can have open. An empty folder
        // may be a new one that its maker is about to lock and fill, so it is removed while the lock is held.
        let bins: Vec<PathBuf> = abandoned(&folder, "")
            .filter_map(|(path, _held)| fs::remove_dir(&path).is_err().then_some(path))
            .collect();
        if bins.is_empty() { Ok(()) } else { self.remove_linked(&bins) }
    }

    /// Removes folders that may share files with a toolchain, as far as running steps allow.
    pub fn remove_linked(&self, paths: &[PathBuf]) -> Result<()> {
        // If the disk is too full for the lock's files, no step has been able to take it either.
        let permit = self.link_permit().ok();
        if permit.as_ref().is_some_and(|permit| permit.steps_run) {
            return remove_unshared(paths).cannot("remove files from", self.root());
        }
        paths.par_iter().try_for_each(|path| remove_tree(path).cannot("remove", path))
    }
}

impl LinkPermit {
    /// Whether no running step could see this file get another name.
    pub fn allows(&self, file: &Metadata) -> bool {
        !self.steps_run || file.nlink() == 1
    }
}

/// Removes the files under `paths` that have no name elsewhere, and the folders that this empties.
fn remove_unshared(paths: &[PathBuf]) -> io::Result<()> {
    let mut names_elsewhere = HashMap::new();
    for path in paths {
        walk(path, Closed::OpenUp, |parent, name, _| {
            let found = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
            let count = names_elsewhere.entry(found.st_ino).or_insert(found.st_nlink);
            *count = count.saturating_sub(1);
            Ok(())
        })?;
    }
    paths.iter().try_for_each(|path| {
        walk(path, Closed::OpenUp, |parent, name, is_folder| {
            if is_folder {
                // It stays if shared files are left in it.
                let _ = unlinkat(parent, name, AtFlags::REMOVEDIR);
            } else if names_elsewhere.get(&statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_ino)
                == Some(&0)
            {
                unlinkat(parent, name, AtFlags::empty())?;
            }
            Ok(())
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_file_loses_a_name_only_when_no_step_runs() {
        let temp = tempfile::tempdir().unwrap();
        let store = Store::quiet(temp.path());
        let (kept, old) = (store.dir().join("kept"), store.dir().join("old"));
        fs::create_dir(&old).unwrap();
        fs::write(&kept, "").unwrap();
        fs::hard_link(&kept, old.join("shared")).unwrap();
        fs::write(old.join("own"), "").unwrap();
        fs::hard_link(old.join("own"), old.join("own-again")).unwrap();
        let left = || {
            let entries = walkdir::WalkDir::new(store.area(Area::Discarded)).into_iter().flatten();
            Vec::from_iter(
                entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.file_name().to_owned()),
            )
        };

        let step = store.freeze_links().unwrap();
        assert!(!store.link_permit().unwrap().allows(&kept.metadata().unwrap()));
        store.discard(&old).and_then(|()| store.purge()).unwrap();
        assert_eq!(left(), ["shared"]);

        step.unlock().unwrap();
        assert!(store.link_permit().unwrap().allows(&kept.metadata().unwrap()));
        store.purge().unwrap();
        assert_eq!((left().len(), kept.metadata().unwrap().nlink()), (0, 1));
    }
}
