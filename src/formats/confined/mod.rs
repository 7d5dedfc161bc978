//! A folder in which every path, and every symlink on the way, resolves as if the folder were `/`.
//!
//! Each method that makes a file, folder or link also makes the missing parents, replaces whatever had
//! that name without following it, and sets exactly the mode asked for, whatever the umask.

#[cfg(test)]
mod tests;
mod unpack;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self as sys, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
pub use unpack::{ArchiveModes, UnpackHooks};

pub use super::archive::decompress;
use crate::base::{IoContext, Result, remove_tree};

/// How many symlinks one path may lead through: as many as in Linux.
const MAX_SYMLINKS: u32 = 40;
const MAX_PATH_BYTES: usize = 3072;
const MAX_DEPTH: usize = 256;
const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

struct Folder {
    fd: OwnedFd,
    /// The folder's path from the root, with no symlink in it.
    real: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum Missing {
    Create,
    Fail,
}

pub struct Confined {
    root: OwnedFd,
    path: PathBuf,
}

impl Confined {
    pub fn open(dir: &Path) -> Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self { root: sys::open(dir, flags, Mode::empty()).cannot("open", dir)?, path: dir.to_owned() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where `path` leads, as a path from this folder with no symlink in it; `None` if nothing is there.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Result<Option<PathBuf>> {
        match self.follow(path.as_ref()) {
            Ok((folder, name)) => Ok(Some(name.map_or(folder.real.clone(), |name| folder.real.join(name)))),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            Err(cause) => Err(cause).cannot("open", self.shown(path.as_ref())),
        }
    }

    /// Opens the regular file that `path` leads to, for reading.
    pub fn open_file(&self, path: impl AsRef<Path>) -> Result<File> {
        let open = || {
            let (folder, name) = self.follow(path.as_ref())?;
            // Without NONBLOCK, opening a FIFO would wait for a writer.
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = File::from(sys::openat(&folder.fd, name.ok_or(Errno::ISDIR)?, flags, Mode::empty())?);
            if file.metadata()?.is_file() {
                Ok(file)
            } else {
                Err(io::Error::other("it is not a regular file"))
            }
        };
        open().cannot("read", self.shown(path.as_ref()))
    }

    /// Makes sure that `path` leads to a folder, following a symlink there. New folders get mode 755.
    pub fn create_dir_all(&self, path: impl AsRef<Path>) -> Result<()> {
        self.folder(path.as_ref(), Missing::Create).map(drop).cannot("create", self.shown(path.as_ref()))
    }

    /// Makes a folder. One that is already at `path` keeps its content.
    pub fn create_dir(&self, path: impl AsRef<Path>, mode: u32) -> Result<()> {
        self.in_parent(path.as_ref(), |folder, name| self.create_dir_in(folder, name, mode))
    }

    /// Makes an empty file, and opens it for writing.
    pub fn create_file(&self, path: impl AsRef<Path>, mode: u32) -> Result<File> {
        self.in_parent(path.as_ref(), |folder, name| self.create_file_in(folder, name, mode))
    }

    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>, mode: u32) -> Result<()> {
        self.in_parent(path.as_ref(), |folder, name| {
            self.create_file_in(folder, name, mode)?.write_all(bytes.as_ref())
        })
    }

    pub fn symlink(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
        self.in_parent(path.as_ref(), |folder, name| {
            self.replacing(folder, name, || sys::symlinkat(target.as_ref(), &folder.fd, name))
        })
    }

    /// Gives `existing`, a file or symlink in the folder `from` (which may be this one), the name `path`.
    pub fn hard_link(&self, path: impl AsRef<Path>, from: &Self, existing: impl AsRef<Path>) -> Result<()> {
        self.in_parent(path.as_ref(), |folder, name| self.link_in(folder, name, from, existing.as_ref()))
    }

    /// Removes a file, a symlink or a whole folder. It is not an error if nothing is there.
    pub fn remove(&self, path: impl AsRef<Path>) -> Result<()> {
        let remove = || {
            let (parent, name) = split(path.as_ref())?;
            match self.folder(parent, Missing::Fail) {
                Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
                folder => self.remove_in(&folder?, name),
            }
        };
        remove().cannot("remove", self.shown(path.as_ref()))
    }

    fn shown(&self, path: &Path) -> PathBuf {
        self.path.join(path.strip_prefix("/").unwrap_or(path))
    }

    fn in_parent<T>(&self, path: &Path, make: impl FnOnce(&Folder, &OsStr) -> io::Result<T>) -> Result<T> {
        let made = split(path).and_then(|(parent, name)| make(&self.folder(parent, Missing::Create)?, name));
        made.or_else(|cause| Err(cause).cannot("create", self.shown(path)))
    }

    fn create_dir_in(&self, folder: &Folder, name: &OsStr, mode: u32) -> io::Result<()> {
        if file_type(&folder.fd, name) != Ok(FileType::Directory) {
            self.replacing(folder, name, || match sys::mkdirat(&folder.fd, name, Mode::RWXU) {
                // Another thread made it.
                Err(Errno::EXIST) if file_type(&folder.fd, name) == Ok(FileType::Directory) => Ok(()),
                made => made,
            })?;
        }
        Ok(sys::chmodat(&folder.fd, name, Mode::from_raw_mode(mode as _), AtFlags::empty())?)
    }

    fn create_file_in(&self, folder: &Folder, name: &OsStr, mode: u32) -> io::Result<File> {
        // Never truncates in place: the old file may have other names.
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = self.replacing(folder, name, || sys::openat(&folder.fd, name, flags, Mode::RUSR))?;
        sys::fchmod(&file, Mode::from_raw_mode(mode as _))?;
        Ok(file.into())
    }

    fn link_in(&self, folder: &Folder, name: &OsStr, from: &Self, existing: &Path) -> io::Result<()> {
        let (old_parent, old_name) = split(existing)?;
        let old = from.folder(old_parent, Missing::Fail)?;
        if (&from.path, &old.real, old_name) == (&self.path, &folder.real, name) {
            return Ok(file_type(&folder.fd, name).map(drop)?);
        }
        self.replacing(folder, name, || sys::linkat(&old.fd, old_name, &folder.fd, name, AtFlags::empty()))
    }

    /// Runs `make`. If `name` is taken, removes what has it and runs `make` again.
    fn replacing<T>(
        &self,
        folder: &Folder,
        name: &OsStr,
        make: impl Fn() -> Result<T, Errno>,
    ) -> io::Result<T> {
        match make() {
            Err(Errno::EXIST) => self.remove_in(folder, name).and_then(|()| Ok(make()?)),
            made => Ok(made?),
        }
    }

    fn remove_in(&self, folder: &Folder, name: &OsStr) -> io::Result<()> {
        remove_tree(&self.path.join(&folder.real).join(name))
    }

    fn folder(&self, path: &Path, missing: Missing) -> Result<Folder, Errno> {
        if let Some(folder) = self.plain_folder(path) {
            return Ok(folder);
        }
        match self.walk(path, missing)? {
            (folder, None) => Ok(folder),
            (_, Some(_)) => Err(Errno::NOTDIR),
        }
    }

    /// The folder that `path` leads to or, for any other kind of file, its folder and its name.
    fn follow(&self, path: &Path) -> Result<(Folder, Option<OsString>), Errno> {
        self.walk(path, Missing::Fail)
    }

    /// The fast path: one system call opens an existing folder with no symlink on the way. The kernel
    /// can neither make what is missing nor say where a symlink led, so the rest is left to `walk`.
    fn plain_folder(&self, path: &Path) -> Option<Folder> {
        let path = path.strip_prefix("/").unwrap_or(path);
        let plain = path.components().all(|part| matches!(part, Component::Normal(_)));
        let how = sys::ResolveFlags::IN_ROOT | sys::ResolveFlags::NO_SYMLINKS;
        let fd = plain.then(|| sys::openat2(&self.root, path, FOLDER, Mode::empty(), how))?.ok()?;
        Some(Folder { fd, real: path.components().collect() })
    }

    fn walk(&self, path: &Path, missing: Missing) -> Result<(Folder, Option<OsString>), Errno> {
        let top = || Ok(Folder { fd: rustix::io::fcntl_dupfd_cloexec(&self.root, 0)?, real: PathBuf::new() });
        let (mut here, mut symlinks) = (top()?, 0);
        let mut ahead: Vec<OsString> = reversed_names(path).collect();
        while let Some(name) = ahead.pop() {
            if name == ".." {
                if here.real.pop() {
                    here.fd = sys::openat(&here.fd, "..", FOLDER, Mode::empty())?;
                }
                continue;
            }
            match file_type(&here.fd, &name) {
                Ok(FileType::Directory) => {}
                Ok(FileType::Symlink) => {
                    symlinks += 1;
                    if symlinks > MAX_SYMLINKS {
                        return Err(Errno::LOOP);
                    }
                    let target = sys::readlinkat(&here.fd, &name, Vec::new())?;
                    let target = Path::new(OsStr::from_bytes(target.as_bytes()));
                    if target.has_root() {
                        here = top()?;
                    }
                    ahead.extend(reversed_names(target));
                    continue;
                }
                Ok(_) if ahead.is_empty() => return Ok((here, Some(name))),
                Ok(_) => return Err(Errno::NOTDIR),
                Err(Errno::NOENT) if missing == Missing::Create => {
                    if is_too_long(&here.real) {
                        return Err(Errno::NAMETOOLONG);
                    }
                    let mode = Mode::from_raw_mode(0o755);
                    match sys::mkdirat(&here.fd, &name, mode) {
                        Err(Errno::EXIST) => {}
                        made => made.and_then(|()| sys::chmodat(&here.fd, &name, mode, AtFlags::empty()))?,
                    }
                }
                Err(cause) => return Err(cause),
            }
            here.fd = sys::openat(&here.fd, &name, FOLDER, Mode::empty())?;
            here.real.push(name);
        }
        Ok((here, None))
    }
}

fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or_else(|| io::Error::other("the path names no file"))
}

fn file_type(folder: impl AsFd, name: &OsStr) -> Result<FileType, Errno> {
    Ok(FileType::from_raw_mode(sys::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode))
}

fn is_too_long(path: &Path) -> bool {
    path.as_os_str().len() > MAX_PATH_BYTES || path.iter().count() > MAX_DEPTH
}

fn reversed_names(path: &Path) -> impl Iterator<Item = OsString> {
    let steps = path.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
    steps.rev().map(|part| part.as_os_str().to_owned())
}
