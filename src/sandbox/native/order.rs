//! Making folders list in sorted order, whatever file system holds them.
//!
//! An overlay lists the names of its lowest layer first and in that layer's order, and a tmpfs lists
//! in order of creation, or its reverse. So a "skeleton", a tmpfs of empty files with the same names,
//! put under the real files, sorts them.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rustix::fs::{AtFlags, Mode, OFlags, linkat, mkdirat, openat};

use crate::base::{IoContext, Result, remove_tree};

pub struct Sorter {
    dir: PathBuf,
    /// Whether entries made in the order that `arrange` gives list as wanted.
    pub works: bool,
    descending: bool,
    skeletons: usize,
}

impl Sorter {
    /// Finds out how the file system of `dir` lists what is made in it. With `reverse`, folders are to list
    /// in descending order.
    pub fn new(dir: &Path, reverse: bool) -> Result<Self> {
        // Enough names that an order by hash does not pass for either, and in no order by name.
        let made = ["k", "c", "x", "a", "q", "f", "z", "m", "b", "t", "h", "p"];
        let trial = dir.join("order");
        let list = || {
            remove_tree(&trial)?;
            fs::create_dir(&trial)?;
            made.iter().try_for_each(|name| File::create_new(trial.join(name)).map(drop))?;
            fs::read_dir(&trial)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()
        };
        let listed = list().cannot("write in", dir)?;
        let newest_first = listed.iter().rev().eq(made);
        let works = newest_first || listed == made;
        Ok(Self { dir: dir.to_owned(), works, descending: newest_first != reverse, skeletons: 0 })
    }

    /// Puts `sorted` in the order in which to create them.
    pub fn arrange<T>(&self, sorted: &mut [T]) {
        if self.descending {
            sorted.reverse();
        }
    }

    /// The names in `folder`, in the order in which to create them.
    pub fn entries(&self, folder: &Path) -> Result<Vec<(OsString, fs::FileType)>> {
        let list = || -> io::Result<Vec<_>> {
            fs::read_dir(folder)?
                .map(|entry| entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?))))
                .collect()
        };
        let mut entries = list().cannot("list", folder)?;
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.arrange(&mut entries);
        Ok(entries)
    }

    /// A new folder that holds the names of all that is in `tree`.
    pub fn skeleton(&mut self, tree: &Path) -> Result<PathBuf> {
        self.skeletons += 1;
        let skeleton = self.dir.join(format!("names-{}", self.skeletons));
        self.skeleton_at(tree, &skeleton).map(|()| skeleton)
    }

    /// The same, at a path on this sorter's file system.
    pub fn skeleton_at(&self, tree: &Path, skeleton: &Path) -> Result<()> {
        fs::create_dir(skeleton).cannot("create", skeleton)?;
        self.copy_names(tree, skeleton)
    }

    fn copy_names(&self, folder: &Path, skeleton: &Path) -> Result<()> {
        let entries = self.entries(folder)?;
        let fill = || -> io::Result<()> {
            let held = File::open(skeleton)?;
            let mut first_file = None;
            for (name, kind) in &entries {
                match first_file {
                    _ if kind.is_dir() => mkdirat(&held, name, Mode::RWXU)?,
                    // A link costs neither the time nor the memory of an inode.
                    Some(first) => linkat(&held, first, &held, name, AtFlags::empty())?,
                    None => {
                        openat(&held, name, OFlags::CREATE | OFlags::WRONLY, Mode::RWXU)?;
                        first_file = Some(name);
                    }
                }
            }
            Ok(())
        };
        fill().cannot("sort", folder)?;
        let inner: Vec<_> = entries.into_iter().filter(|(_, kind)| kind.is_dir()).collect();
        inner.par_iter().try_for_each(|(name, _)| self.copy_names(&folder.join(name), &skeleton.join(name)))
    }
}
