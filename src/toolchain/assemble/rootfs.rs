//! Reading and writing a root file system, so that its modes and times depend on neither umask nor clock.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::{Error, IoContext, Result, walk_sorted};
use crate::formats::confined::Confined;
use crate::model::contract::{EPOCH, GID, HOME_DIR, HOST_NAME, UID};
use crate::model::definition::MOUNT_POINTS;

const USER: &str = "hermetic";
/// The limit on a file that is read into memory; the largest real ones have a few megabytes.
const MAX_TEXT_BYTES: u64 = 64 << 20;

/// A new folder with mode 755.
pub fn create(path: &Path) -> Result<Confined> {
    fs::create_dir(path).cannot("create", path)?;
    set_mode(path, 0o755)?;
    Confined::open(path)
}

/// The sorted names in the folder that `path` leads to; none if it leads to no folder.
pub fn list(root: &Confined, path: impl AsRef<Path>) -> Result<Vec<String>> {
    let Some(dir) = root.resolve(path)?.map(|real| root.path().join(real)).filter(|dir| dir.is_dir()) else {
        return Ok(Vec::new());
    };
    let entries: Vec<_> = fs::read_dir(&dir).and_then(Iterator::collect).cannot("read", &dir)?;
    let mut names: Vec<String> =
        entries.iter().filter_map(|entry: &fs::DirEntry| entry.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}

/// Each path `FOLDER/NAME` that leads somewhere, by folder.
pub fn existing(root: &Confined, folders: &[String], names: &[impl Display]) -> Result<Vec<String>> {
    let paths = folders.iter().flat_map(|folder| names.iter().map(move |name| format!("{folder}/{name}")));
    paths.filter_map(|path| root.resolve(&path).map(|found| found.and(Some(path))).transpose()).collect()
}

/// The text of the file that `path` leads to, if there is one.
pub fn read(root: &Confined, path: impl AsRef<Path>) -> Result<Option<String>> {
    Ok(read_bytes(root, path)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

pub fn read_bytes(root: &Confined, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
    let path = path.as_ref();
    if root.resolve(path)?.is_none() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    root.open_file(path)?.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes).cannot("read", path)?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(Error::input(format!("{} is larger than the limit of 64 MiB", path.display())));
    }
    Ok(Some(bytes))
}

/// Writes a file, and dates it `EPOCH`.
pub fn write(root: &Confined, path: impl AsRef<Path>, text: &str, mode: u32) -> Result<()> {
    write_bytes(root, path, text.as_bytes(), mode)
}

pub fn write_bytes(root: &Confined, path: impl AsRef<Path>, bytes: &[u8], mode: u32) -> Result<()> {
    write_with(root, path.as_ref(), mode, |mut file| io::Write::write_all(&mut file, bytes))
}

/// Like `write`, for content that is streamed.
pub fn write_with(
    root: &Confined,
    path: &Path,
    mode: u32,
    with: impl FnOnce(&File) -> io::Result<()>,
) -> Result<()> {
    let file = root.create_file(path, mode)?;
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(EPOCH);
    with(&file).and_then(|()| file.set_modified(time)).cannot("write", path)
}

/// Dates every folder and symlink `EPOCH`. This is the last change to a root.
pub fn reset_times(root: &Confined) -> Result<()> {
    set_epoch(root.path())?;
    walk_sorted(
        root.path(),
        |path, found| if found.is_file() { Ok(()) } else { set_epoch(&root.path().join(path)) },
    )
}

/// Runs `change`, in which a package manager writes to `root`. So that every run gives the same result,
/// the files that it touched are then dated `EPOCH`, or removed if `is_volatile` picks them.
pub fn change_in_place(
    root: &Confined,
    is_volatile: impl Fn(&Path) -> bool,
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let stamp = |found: &Metadata| (found.len(), found.mtime(), found.mtime_nsec());
    let mut before = HashMap::new();
    walk_sorted(root.path(), |path, found| {
        before.insert(path.to_owned(), stamp(found));
        Ok(())
    })?;
    change()?;
    walk_sorted(root.path(), |path, found| {
        let whole = root.path().join(path);
        // Modes are limited as when an image is unpacked, so that root and other users get the same tree.
        let mode = if found.is_dir() { found.mode() & 0o1777 | 0o700 } else { found.mode() & 0o777 | 0o400 };
        if !found.is_symlink() && found.mode() & 0o7777 != mode {
            set_mode(&whole, mode)?;
        }
        if found.is_dir() || found.is_symlink() || before.get(path) == Some(&stamp(found)) {
            Ok(())
        } else if !found.is_file() || is_volatile(path) {
            root.remove(path)
        } else {
            set_epoch(&whole)
        }
    })
}

/// Adds what every root needs: mount points, the user and the host's name. It is safe to repeat.
pub fn add_system_files(root: &Confined) -> Result<()> {
    for folder in MOUNT_POINTS {
        root.remove(folder)?;
        root.create_dir(folder, if folder == "/tmp" { 0o1777 } else { 0o755 })?;
    }
    let user = format!("{USER}:x:{UID}:{GID}::{HOME_DIR}:/bin/sh");
    add_account(root, "/etc/passwd", "root:x:0:0:root:/root:/bin/sh", &user, UID)?;
    add_account(root, "/etc/group", "root:x:0:", &format!("{USER}:x:{GID}:"), GID)?;
    let hosts = format!("127.0.0.1 localhost {HOST_NAME}\n::1 localhost\n");
    write(root, "/etc/hosts", &hosts, 0o644)?;
    write(root, "/etc/hostname", &format!("{HOST_NAME}\n"), 0o644)?;
    write(root, "/etc/resolv.conf", "", 0o644)
}

/// Adds the line `ours`, and drops any other with the same name or number. A new file starts with `first`.
fn add_account(root: &Confined, file: &str, first: &str, ours: &str, number: u32) -> Result<()> {
    let old = read(root, file)?.unwrap_or_else(|| first.to_owned());
    let clashes = |line: &str| {
        let mut fields = line.split(':');
        fields.next() == Some(USER) || fields.nth(1) == Some(&number.to_string())
    };
    let lines: Vec<&str> = old.lines().filter(|line| !clashes(line)).chain([ours, ""]).collect();
    write(root, file, &lines.join("\n"), 0o644)
}

pub fn set_mode(path: &Path, mode: u32) -> Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode)).cannot("set the mode of", path)
}

pub fn set_epoch(path: &Path) -> Result<()> {
    let time = Timespec { tv_sec: EPOCH as _, tv_nsec: 0 };
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).cannot("set the time of", path)
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    fs::write(path, serde_json::to_vec(value).expect("the keys are strings")).cannot("write", path)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&fs::read(path).cannot("read", path)?).cannot("read", path)
}
