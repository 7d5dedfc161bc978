//! Writing a tree to a folder, anew or as changes to an older tree, and checking later that it is intact.
//! All that is written is hashed.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD, FileType, OFlags, Timespec, Timestamps, statat};

use crate::base::{Blob, Digest, Error, IoContext, RelPath, remove_tree, to_disk};
use crate::model::contract::{EPOCH, SOURCE_DIR};
use crate::model::{Leaf, Mode, Node, Tree};
use crate::store::{Depth, Store};

/// Where the bytes of a tree's files are.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// At the same paths under `root`, which the user may be editing. Files under one of the
    /// `stored` paths are in the store instead.
    Checkout {
        root: &'a Path,
        stored: &'a [&'a RelPath],
        store: &'a Store,
    },
    Store(&'a Store),
}

/// A folder that `tree` has been written to. It is called `src`, and is alone in its parent, so that
/// the parent can be a layer of a step's root.
#[derive(Clone)]
pub struct TreeCopy {
    pub folder: PathBuf,
    pub tree: Arc<Tree>,
    /// The mtime of all that is in it.
    pub epoch: u64,
}

/// Why a tree could not be written.
pub enum Stop {
    /// This file of the checkout is no longer what was hashed.
    Changed(PathBuf),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Stop> for Error {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Failed(error) => error,
            Stop::Changed(path) => Self::input(format!(
                "{} keeps changing, so no snapshot of it can be taken",
                path.display()
            ))
            .hint("stop what writes to it, or leave it out with .gitignore or a `!` pattern in `inputs`"),
        }
    }
}

fn times(epoch: u64) -> Timestamps {
    let time = Timespec { tv_sec: epoch.cast_signed(), tv_nsec: 0 };
    Timestamps { last_access: time, last_modification: time }
}

/// Makes `folder`, which must not exist, with `tree` in it.
pub fn materialize(origin: Origin<'_>, folder: &Path, tree: &Tree) -> Result<(), Stop> {
    write_folder(origin, &times(EPOCH), Path::new(""), folder, None, tree)
}

/// `folder` holds `old`, or does not exist if that is `None`. Afterwards it holds `new`.
fn write_folder(
    origin: Origin<'_>,
    times: &Timestamps,
    relative: &Path,
    folder: &Path,
    old: Option<&Tree>,
    new: &Tree,
) -> Result<(), Stop> {
    let is_kept = |name: &str, node: &Node| {
        old.is_some_and(|old| old.get(name) == Some(node) && old.file_mode(name) == new.file_mode(name))
    };
    match old {
        Some(old) if old == new => return Ok(()),
        Some(_) => {}
        None => fs::create_dir(folder).cannot("create", folder)?,
    }
    set_mode(folder, Mode::FOLDER)?;
    for (name, node) in old.iter().flat_map(|old| old.entries()) {
        let stays = matches!((node, new.get(name)), (Node::Folder(_), Some(Node::Folder(_))))
            || new.get(name).is_some_and(|node| is_kept(name, node));
        if !stays {
            let path = folder.join(to_disk(name));
            remove_tree(&path).cannot("remove", &path)?;
        }
    }
    let changed = new.entries().par_iter().filter(|(name, node)| !is_kept(name, node));
    // Creating a file locks its folder, so threads do best in different folders.
    let is_small = |node: &Node| matches!(node, Node::Leaf(Leaf::File { size: ..65_536, .. }));
    let batch = if new.entries().iter().all(|(_, node)| is_small(node)) { 256 } else { 1 };
    changed.collect::<Vec<_>>().into_par_iter().with_min_len(batch).try_for_each(|(name, node)| {
        let (relative, path) = (relative.join(name), folder.join(to_disk(name)));
        match node {
            Node::Folder(tree) => {
                let old = old.and_then(|old| old.folder(name)).map(|old| &**old);
                write_folder(origin, times, &relative, &path, old, tree)
            }
            Node::Leaf(Leaf::Link { link }) => {
                std::os::unix::fs::symlink(to_disk(link), &path).cannot("create", &path)?;
                set_time(&path, times)
            }
            &Node::Leaf(Leaf::File { digest, executable, .. }) => {
                let file = create(&path, executable).cannot("create", &path)?;
                write_content(origin, &relative, digest, &file)?;
                // After the write, which would clear a setuid bit.
                if let Some(mode) = new.file_mode(name).filter(|&mode| mode != Mode::usual(executable)) {
                    set_mode(&path, mode)?;
                }
                Ok(rustix::fs::futimens(&file, times).cannot("write", &path)?)
            }
        }
    })?;
    if new.folder_mode() != Mode::FOLDER {
        set_mode(folder, new.folder_mode())?;
    }
    set_time(folder, times)
}

fn set_mode(path: &Path, mode: Mode) -> Result<(), Error> {
    fs::set_permissions(path, fs::Permissions::from_mode(mode.bits())).cannot("set the mode of", path)
}

fn set_time(path: &Path, times: &Timestamps) -> Result<(), Stop> {
    Ok(rustix::fs::utimensat(CWD, path, times, AtFlags::SYMLINK_NOFOLLOW).cannot("write", path)?)
}

fn set_all_times(folder: &Path, tree: &Tree, times: &Timestamps) -> Result<(), Stop> {
    tree.entries().par_iter().try_for_each(|(name, node)| match node {
        Node::Folder(inner) => set_all_times(&folder.join(to_disk(name)), inner, times),
        Node::Leaf(_) => set_time(&folder.join(to_disk(name)), times),
    })?;
    set_time(folder, times)
}

/// A new file with mode 644 or 755, whatever the umask.
pub fn create(path: &Path, executable: bool) -> io::Result<File> {
    let file = File::create_new(path)?;
    file.set_permissions(fs::Permissions::from_mode(if executable { 0o755 } else { 0o644 }))?;
    Ok(file)
}

fn write_content(origin: Origin<'_>, relative: &Path, digest: Digest, file: &File) -> Result<(), Stop> {
    let path = match origin {
        Origin::Checkout { root, stored, .. } if !stored.iter().any(|at| relative.starts_with(at)) => {
            root.join(relative)
        }
        Origin::Checkout { store, .. } | Origin::Store(store) => return Ok(store.copy_blob(digest, file)?),
    };
    // If a pipe has taken the file's place, opening it must not wait for a writer.
    let Ok(live) = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(&path) else {
        return Err(Stop::Changed(path));
    };
    if Blob::copy(live, file).cannot("take a copy of", &path)?.digest != digest {
        return Err(Stop::Changed(path));
    }
    Ok(())
}

impl TreeCopy {
    /// Makes `parent`, which must not exist, with the copy in it.
    pub fn new(origin: Origin<'_>, parent: &Path, tree: Arc<Tree>, epoch: u64) -> Result<Self, Stop> {
        fs::create_dir(parent).cannot("create", parent)?;
        let copy = Self::found_in(parent, tree, epoch);
        copy.write(origin, None).map(|()| copy)
    }

    /// The copy that `new` made in `parent` earlier.
    pub fn found_in(parent: &Path, tree: Arc<Tree>, epoch: u64) -> Self {
        Self { folder: parent.join(&SOURCE_DIR[1..]), tree, epoch }
    }

    /// Changes only what differs. The copy must be whole to the depth of its files if the epoch is new,
    /// since new times would hide damage.
    pub fn update(self, origin: Origin<'_>, tree: Arc<Tree>, epoch: u64) -> Result<Self, Stop> {
        if epoch != self.epoch {
            set_all_times(&self.folder, &self.tree, &times(epoch))?;
        }
        let copy = Self { folder: self.folder, tree, epoch };
        copy.write(origin, Some(&self.tree)).map(|()| copy)
    }

    fn write(&self, origin: Origin<'_>, old: Option<&Tree>) -> Result<(), Stop> {
        // Other users of the machine must not reach a setuid or writable file.
        if let Some(parent) = self.folder.parent().filter(|_| !self.tree.is_plain()) {
            set_mode(parent, Mode::of_folder(0o700))?;
        }
        write_folder(origin, &times(self.epoch), Path::new(""), &self.folder, old, &self.tree)
    }

    /// Everything in a copy has one time, so whatever another program does to it shows.
    pub fn is_whole(&self, depth: Depth) -> bool {
        is_intact(&self.folder, &self.tree, self.epoch, depth)
    }
}

fn is_intact(folder: &Path, tree: &Tree, epoch: u64, depth: Depth) -> bool {
    let Ok(open) = File::open(folder) else { return false };
    let is_right = |name: &str, leaf: Option<&Leaf>| {
        let Ok(found) = statat(&open, &*to_disk(name), AtFlags::SYMLINK_NOFOLLOW) else { return false };
        let kind = FileType::from_raw_mode(found.st_mode);
        let mode = if leaf.is_some() { tree.file_mode(name) } else { Some(tree.folder_mode()) };
        found.st_mtime == epoch.cast_signed()
            && mode.is_none_or(|mode| found.st_mode & 0o777 == mode.bits() & 0o777)
            && match leaf {
                None => kind.is_dir(),
                Some(Leaf::Link { .. }) => kind.is_symlink(),
                Some(&Leaf::File { size, .. }) => kind.is_file() && found.st_size as u64 == size,
            }
    };
    let mut inner = Vec::new();
    let is_level_right = is_right(".", None)
        && tree.entries().iter().all(|(name, node)| match node {
            Node::Leaf(leaf) => depth == Depth::Folders || is_right(name, Some(leaf)),
            Node::Folder(tree) => {
                inner.push((folder.join(to_disk(name)), tree));
                true
            }
        });
    drop(open);
    is_level_right && inner.par_iter().all(|(folder, tree)| is_intact(folder, tree, epoch, depth))
}
