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
use crate::model::contract::EPOCH;
use crate::model::{Leaf, Node, Tree};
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

/// A folder that `tree` has been written to.
#[derive(Clone)]
pub struct TreeCopy {
    pub folder: PathBuf,
    pub tree: Arc<Tree>,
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

const TIME: Timespec = Timespec { tv_sec: EPOCH as i64, tv_nsec: 0 };
const TIMES: Timestamps = Timestamps { last_access: TIME, last_modification: TIME };

/// `folder` holds `old`, or does not exist if that is `None`. Afterwards it holds `new`, with the
/// contract's modes and times.
pub fn materialize(origin: Origin<'_>, folder: &Path, old: Option<&Tree>, new: &Tree) -> Result<(), Stop> {
    materialize_below(origin, Path::new(""), folder, old, new)
}

fn materialize_below(
    origin: Origin<'_>,
    relative: &Path,
    folder: &Path,
    old: Option<&Tree>,
    new: &Tree,
) -> Result<(), Stop> {
    match old {
        Some(old) if old == new => return Ok(()),
        Some(old) => {
            for (name, node) in old.entries() {
                let stays = matches!((node, new.get(name)), (Node::Folder(_), Some(Node::Folder(_))))
                    || new.get(name) == Some(node);
                if !stays {
                    let path = folder.join(to_disk(name));
                    remove_tree(&path).cannot("remove", &path)?;
                }
            }
        }
        None => {
            fs::create_dir(folder).cannot("create", folder)?;
            fs::set_permissions(folder, fs::Permissions::from_mode(0o755)).cannot("create", folder)?;
        }
    }
    let changed =
        new.entries().par_iter().filter(|(name, node)| old.and_then(|old| old.get(name)) != Some(node));
    // Creating a file locks its folder, so threads do best in different folders.
    let is_small = |node: &Node| matches!(node, Node::Leaf(Leaf::File { size: ..65_536, .. }));
    let batch = if new.entries().iter().all(|(_, node)| is_small(node)) { 256 } else { 1 };
    changed.collect::<Vec<_>>().into_par_iter().with_min_len(batch).try_for_each(|(name, node)| {
        let (relative, path) = (relative.join(name), folder.join(to_disk(name)));
        match node {
            Node::Folder(tree) => {
                let old = old.and_then(|old| old.folder(name)).map(|old| &**old);
                materialize_below(origin, &relative, &path, old, tree)
            }
            Node::Leaf(Leaf::Link { link }) => {
                std::os::unix::fs::symlink(to_disk(link), &path).cannot("create", &path)?;
                set_time(&path)
            }
            &Node::Leaf(Leaf::File { digest, executable, .. }) => {
                let file = create(&path, executable).cannot("create", &path)?;
                write_content(origin, &relative, digest, &file)?;
                Ok(rustix::fs::futimens(&file, &TIMES).cannot("write", &path)?)
            }
        }
    })?;
    set_time(folder)
}

fn set_time(path: &Path) -> Result<(), Stop> {
    Ok(rustix::fs::utimensat(CWD, path, &TIMES, AtFlags::SYMLINK_NOFOLLOW).cannot("write", path)?)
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
    /// Everything in a copy is dated `EPOCH`, so whatever another program does to it shows in a time.
    pub fn is_whole(&self, depth: Depth) -> bool {
        is_intact(&self.folder, &self.tree, depth)
    }
}

fn is_intact(folder: &Path, tree: &Tree, depth: Depth) -> bool {
    let Ok(open) = File::open(folder) else { return false };
    let is_right = |name: &str, leaf: Option<&Leaf>| {
        let Ok(found) = statat(&open, &*to_disk(name), AtFlags::SYMLINK_NOFOLLOW) else { return false };
        let kind = FileType::from_raw_mode(found.st_mode);
        found.st_mtime == TIME.tv_sec
            && match leaf {
                None => kind.is_dir(),
                Some(Leaf::Link { .. }) => kind.is_symlink(),
                Some(&Leaf::File { size, executable, .. }) => {
                    kind.is_file()
                        && found.st_size as u64 == size
                        && (found.st_mode & 0o100 != 0) == executable
                }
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
    is_level_right && inner.par_iter().all(|(folder, tree)| is_intact(folder, tree, depth))
}
