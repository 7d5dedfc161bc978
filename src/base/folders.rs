//! Listing, visiting and removing folders. Any depth works, since nothing here recurses.

use std::ffi::{CStr, CString};
use std::fs::{self, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self as sys, AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::error::{IoContext, Result};

/// Folders deeper than this are closed while the walk is below them, and found again through `..`.
const OPEN_LEVELS: usize = 16;
const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// What a walk does with a folder that its owner may not read or change.
#[derive(Clone, Copy, PartialEq)]
pub enum Closed {
    PassOver,
    OpenUp,
}

struct Level {
    name: CString,
    fd: Option<OwnedFd>,
    inode: u64,
    /// The entries still to visit, each with whether it is a folder.
    rest: Vec<(CString, bool)>,
}

/// Calls `visit` with the parent and the name of all that is at or under `path`, and with whether it is a
/// folder. A folder comes after its content. No symlink is followed, and what vanishes is passed over.
pub fn walk(
    path: &Path,
    closed: Closed,
    mut visit: impl FnMut(BorrowedFd<'_>, &CStr, bool) -> Result<(), Errno>,
) -> io::Result<()> {
    let mut visit = |parent: BorrowedFd<'_>, name: &CStr, is_folder| match visit(parent, name, is_folder) {
        Err(Errno::NOENT) => Ok(()),
        other => other,
    };
    let is_folder = match fs::symlink_metadata(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        found => found?.is_dir(),
    };
    let mut top = Some((CString::new(path.as_os_str().as_bytes())?, is_folder));
    let mut levels: Vec<Level> = Vec::new();
    loop {
        let next = levels.last_mut().map_or_else(|| top.take(), |level| level.rest.pop());
        match next {
            Some((name, false)) => visit(innermost(&levels), &name, false)?,
            Some((name, true)) => match enter(innermost(&levels), name, closed) {
                Err(Errno::NOENT) => {}
                Err(Errno::ACCESS) if closed == Closed::PassOver => {}
                entered => {
                    if let Some(parent) = levels.iter_mut().skip(OPEN_LEVELS).next_back() {
                        parent.fd = None;
                    }
                    levels.push(entered?);
                }
            },
            None => {
                let Some(done) = levels.pop() else { return Ok(()) };
                if let Some(parent) = levels.last_mut().filter(|parent| parent.fd.is_none()) {
                    let fd =
                        sys::openat(innermost(std::slice::from_ref(&done)), c"..", FOLDER, Mode::empty())?;
                    if sys::fstat(&fd)?.st_ino != parent.inode {
                        return Err(io::Error::other("a folder in it was moved meanwhile"));
                    }
                    parent.fd = Some(fd);
                }
                visit(innermost(&levels), &done.name, true)?;
            }
        }
    }
}

fn innermost(levels: &[Level]) -> BorrowedFd<'_> {
    levels.last().map_or(CWD, |level| level.fd.as_ref().expect("the innermost folder is open").as_fd())
}

fn enter(parent: BorrowedFd<'_>, name: CString, closed: Closed) -> Result<Level, Errno> {
    let found = sys::statat(parent, &name, AtFlags::SYMLINK_NOFOLLOW)?;
    if closed == Closed::OpenUp && found.st_mode & 0o700 != 0o700 {
        // If this is refused, the folder may still be open to us as a member of its group.
        let _ = sys::chmodat(parent, &name, Mode::RWXU, AtFlags::empty());
    }
    let fd = sys::openat(parent, &name, FOLDER, Mode::empty())?;
    let mut rest = Vec::new();
    for entry in Dir::read_from(&fd)? {
        let entry = entry?;
        let name = entry.file_name();
        let kind = match entry.file_type() {
            FileType::Unknown => sys::statat(&fd, name, AtFlags::SYMLINK_NOFOLLOW)
                .map_or(FileType::Unknown, |found| FileType::from_raw_mode(found.st_mode)),
            kind => kind,
        };
        if name != c"." && name != c".." {
            rest.push((name.to_owned(), kind == FileType::Directory));
        }
    }
    Ok(Level { name, fd: Some(fd), inode: found.st_ino, rest })
}

/// Removes whatever is at `path`, read-only folders included. Nothing there is no error.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    walk(path, Closed::OpenUp, |parent, name, is_folder| {
        sys::unlinkat(parent, name, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })
    })
}

/// Gives the owner the permissions in `needed`, which root has anyway, and returns the mode as it was.
pub fn allow(path: &Path, needed: u32) -> io::Result<u32> {
    let mode = fs::metadata(path)?.mode();
    if mode & needed != needed {
        fs::set_permissions(path, fs::Permissions::from_mode(mode | needed))?;
    }
    Ok(mode)
}

/// Visits all that is under `dir` by its path from there: a folder before its content, names in order.
pub fn walk_sorted(dir: &Path, mut visit: impl FnMut(&Path, &Metadata) -> Result<()>) -> Result<()> {
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        let list = || -> io::Result<Vec<_>> {
            let entries = fs::read_dir(dir.join(&folder))?;
            entries.map(|entry| entry.and_then(|entry| Ok((entry.file_name(), entry.metadata()?)))).collect()
        };
        let mut entries = list().cannot("read", dir.join(&folder))?;
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        for (name, found) in entries {
            let path = folder.join(name);
            visit(&path, &found)?;
            if found.is_dir() {
                folders.push(path);
            }
        }
    }
    Ok(())
}

/// The paths of what is in `folder`; none if it cannot be read.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_deeper_than_any_path_or_stack_is_visited_and_removed() {
        let temp = tempfile::tempdir().unwrap();
        let (top, mine) = (temp.path().join("top"), temp.path().join("mine"));
        fs::create_dir(&top).unwrap();
        fs::create_dir(&mine).unwrap();
        fs::write(mine.join("file"), "").unwrap();
        let mut folder = sys::open(&top, FOLDER, Mode::empty()).unwrap();
        for _ in 0..5000 {
            sys::symlinkat(&mine, &folder, "link").unwrap();
            sys::mkdirat(&folder, "closed", Mode::empty()).unwrap();
            sys::mkdirat(&folder, "deeper", Mode::RWXU).unwrap();
            folder = sys::openat(&folder, "deeper", FOLDER, Mode::empty()).unwrap();
        }
        let mut files = 0;
        walk(&top, Closed::PassOver, |_, _, is_folder| {
            files += usize::from(!is_folder);
            Ok(())
        })
        .unwrap();
        assert_eq!(files, 5000);
        remove_tree(&top).unwrap();
        assert!(!top.exists() && mine.join("file").exists());
    }
}
