//! Following a path, name by name, without leaving the folder.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self as sys, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::{Confined, kind};

/// As many as Linux follows.
const MAX_SYMLINKS: u32 = 40;
pub(super) const MAX_PATH_BYTES: usize = 3072;
pub(super) const MAX_DEPTH: usize = 256;
const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub(super) struct Folder {
    pub fd: OwnedFd,
    /// From the root, with no symlink in it.
    pub real: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Missing {
    Create,
    Fail,
}

impl Confined {
    pub(super) fn folder(&self, path: &Path, missing: Missing) -> Result<Folder, Errno> {
        #[cfg(target_os = "linux")]
        if let Some(folder) = self.plain_folder(path) {
            return Ok(folder);
        }
        match self.walk(path, missing)? {
            (folder, None) => Ok(folder),
            (_, Some(_)) => Err(Errno::NOTDIR),
        }
    }

    /// The folder that `path` leads to or, for any other kind of file, its folder and its name.
    pub(super) fn follow(&self, path: &Path) -> Result<(Folder, Option<OsString>), Errno> {
        self.walk(path, Missing::Fail)
    }

    /// One call serves the usual case: an existing folder with no symlink on the way. The kernel
    /// can neither make what is missing nor say where a symlink led, so the rest is left to `walk`.
    #[cfg(target_os = "linux")]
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
        let mut ahead: Vec<OsString> = reversed(path).collect();
        while let Some(name) = ahead.pop() {
            if name == ".." {
                if here.real.pop() {
                    here.fd = sys::openat(&here.fd, "..", FOLDER, Mode::empty())?;
                }
                continue;
            }
            match kind(&here.fd, &name) {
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
                    ahead.extend(reversed(target));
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

pub(super) fn is_too_long(path: &Path) -> bool {
    path.as_os_str().len() > MAX_PATH_BYTES || path.iter().count() > MAX_DEPTH
}

fn reversed(path: &Path) -> impl Iterator<Item = OsString> {
    let steps = path.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
    steps.rev().map(|part| part.as_os_str().to_owned())
}
