//! Streaming a tar archive into the folder, with the same result for root as for anyone else.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self as sys, AtFlags, Timespec, Timestamps};
use rustix::io::Errno;
use tar::{Entry, EntryType};

use super::{Confined, Folder, MAX_DEPTH, MAX_PATH_BYTES, Missing, is_too_long, split};
use crate::base::{Error, IoContext, Result};

const MAX_ENTRIES: u64 = 5_000_000;
const MAX_BYTES: u64 = 256 << 30;
/// The limit for one entry's long names and extended attributes, which the tar reader holds in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Lets a caller skip entries while an archive is unpacked, and learn where the others went.
pub trait UnpackHooks {
    /// Whether to unpack the entry that the archive calls `path`.
    fn admit(&mut self, _path: &Path) -> Result<bool> {
        Ok(true)
    }

    /// Called after an entry is written to `real`, a path from the root with no symlink in its folders.
    fn made(&mut self, _real: &Path) {}

    /// Called after `made`, with the mode as the archive has it.
    fn has_mode(&mut self, _real: &Path, _mode: u32) {}
}

impl UnpackHooks for () {}

/// Each entry's mode as the archive has it, by its real path.
#[derive(Default)]
pub struct ArchiveModes(pub BTreeMap<PathBuf, u32>);

impl UnpackHooks for ArchiveModes {
    fn has_mode(&mut self, real: &Path, mode: u32) {
        self.0.insert(real.to_owned(), mode & 0o7777);
    }
}

impl Confined {
    /// Unpacks an uncompressed tar stream (see `decompress`), and reads it to its end.
    ///
    /// A later entry replaces an earlier one. Files and symlinks keep their mtime; folders do not.
    /// What only root could make or use is dropped: owners, set-id bits, extended attributes, devices
    /// and FIFOs. The owner may read every file and change every folder.
    pub fn unpack(&self, tar: impl Read) -> Result<()> {
        self.unpack_with(tar, &mut ())
    }

    pub fn unpack_with(&self, tar: impl Read, hooks: &mut impl UnpackHooks) -> Result<()> {
        let bytes_left = Cell::new(MAX_HEADER_BYTES);
        let reader = Limited { inner: BufReader::with_capacity(128 << 10, tar), bytes_left: &bytes_left };
        let mut archive = tar::Archive::new(reader);
        let mut writer =
            Writer { root: self, parent: None, dropped: HashSet::new(), buffer: vec![0; 256 << 10] };
        let mut bytes = 0u64;
        for (count, entry) in (1..).zip(archive.entries().map_err(damaged)?) {
            let mut entry = entry.map_err(damaged)?;
            bytes = bytes.saturating_add(entry.size());
            if count > MAX_ENTRIES || bytes > MAX_BYTES {
                return Err(Error::input("the archive is past the limit of 5,000,000 entries or 256 GiB"));
            }
            bytes_left.set(u64::MAX);
            if !entry.header().entry_type().is_pax_global_extensions() {
                let path = relative_path(&entry.path().map_err(damaged)?)?;
                if path.file_name().is_some() && hooks.admit(&path)? {
                    let real = writer.write(&path, &mut entry)?;
                    hooks.made(&real);
                    hooks.has_mode(&real, entry.header().mode().map_err(damaged)?);
                }
            }
            io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
            bytes_left.set(MAX_HEADER_BYTES);
        }
        // A decompressor checks its checksum only at the end.
        let mut rest = archive.into_inner().inner.take(MAX_BYTES);
        io::copy(&mut rest, &mut io::sink()).map(drop).map_err(damaged)
    }
}

struct Writer<'a> {
    root: &'a Confined,
    /// The last entry's folder. It is reused only if no symlink led to it, since then no entry made in it
    /// can have changed where its path leads.
    parent: Option<Folder>,
    /// The devices and FIFOs so far, whose hard links are dropped with them.
    dropped: HashSet<PathBuf>,
    buffer: Vec<u8>,
}

impl Writer<'_> {
    fn write(&mut self, path: &Path, entry: &mut Entry<'_, impl Read>) -> Result<PathBuf> {
        let (parent, name) = split(path).map_err(damaged)?;
        let folder = match self.parent.take() {
            Some(folder) if folder.real == parent => folder,
            _ => self
                .root
                .folder(parent, Missing::Create)
                .map_err(|cause| cannot_unpack(path, cause.into()))?,
        };
        let real = folder.real.join(name);
        if folder.real != parent && is_too_long(&real) {
            return Err(cannot_unpack(path, Errno::NAMETOOLONG.into()));
        }
        self.write_in(&folder, name, path, entry)?;
        self.parent = Some(folder);
        Ok(real)
    }

    fn write_in(
        &mut self,
        folder: &Folder,
        name: &OsStr,
        path: &Path,
        entry: &mut Entry<'_, impl Read>,
    ) -> Result<()> {
        let (root, failed) = (self.root, |cause| cannot_unpack(path, cause));
        let target = entry.link_name().map_err(damaged)?.unwrap_or_default().into_owned();
        let mode = entry.header().mode().map_err(damaged)?;
        let seconds = entry.header().mtime().ok().and_then(|time| time.try_into().ok()).unwrap_or(0);
        let time = Timespec { tv_sec: seconds, tv_nsec: 0 };
        let times = Timestamps { last_access: time, last_modification: time };
        let kind = match entry.header().entry_type() {
            // Before POSIX, only the slash marked a folder.
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => EntryType::Directory,
            EntryType::Link if self.dropped.contains(&relative_path(&target)?) => EntryType::Fifo,
            kind => kind,
        };
        self.dropped.remove(path);
        match kind {
            EntryType::Directory => root.create_dir_in(folder, name, mode & 0o1777 | 0o700).map_err(failed),
            EntryType::Symlink => root
                .replacing(folder, name, || sys::symlinkat(&target, &folder.fd, name))
                .and_then(|()| Ok(sys::utimensat(&folder.fd, name, &times, AtFlags::SYMLINK_NOFOLLOW)?))
                .map_err(failed),
            EntryType::Link if relative_path(&target)?.file_name().is_none() => {
                Err(Error::input(format!("the hard link {path:?} in the archive names no file")))
            }
            EntryType::Link => root
                .link_in(folder, name, root, &relative_path(&target)?)
                .map_err(|cause| failed(cause).within(format_args!("hard link to {target:?}"))),
            EntryType::Char | EntryType::Block | EntryType::Fifo => {
                self.dropped.insert(path.to_owned());
                root.remove_in(folder, name).map_err(failed)
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse if !is_pax_sparse(entry) => {
                let file = root.create_file_in(folder, name, mode & 0o777 | 0o400).map_err(failed)?;
                self.fill(&file, path, entry)?;
                sys::futimens(&file, &times).map_err(|cause| failed(cause.into()))
            }
            _ => Err(Error::input(format!("{path:?} is a kind of tar entry that hermetic does not unpack"))),
        }
    }

    fn fill(&mut self, mut file: &File, path: &Path, entry: &mut Entry<'_, impl Read>) -> Result<()> {
        let mut left = entry.size();
        while left > 0 {
            let count = entry.read(&mut self.buffer).map_err(damaged)?;
            if count == 0 {
                return Err(Error::input(format!("the archive ends in the middle of {path:?}")));
            }
            file.write_all(&self.buffer[..count]).map_err(|cause| cannot_unpack(path, cause))?;
            left = left.saturating_sub(count as u64);
        }
        Ok(())
    }
}

/// Whether it is a sparse file in pax form, whose map of holes the tar reader would return as content.
fn is_pax_sparse(entry: &mut Entry<'_, impl Read>) -> bool {
    let mut records = entry.pax_extensions().into_iter().flatten().flatten().flatten();
    records.any(|record| record.key_bytes().starts_with(b"GNU.sparse."))
}

/// An entry's path without a leading `/` and any `.`. Fails if it is too long or contains `..`.
fn relative_path(path: &Path) -> Result<PathBuf> {
    let names: PathBuf = path.components().filter(|part| matches!(part, Component::Normal(_))).collect();
    if is_too_long(&names) {
        return Err(Error::input(format!(
            "a path in the archive is past the limit of {MAX_PATH_BYTES} bytes or {MAX_DEPTH} folders: {:.80}...",
            format!("{names:?}")
        )));
    }
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(Error::input(format!("the path {path:?} in the archive contains `..`")));
    }
    Ok(names)
}

fn damaged(cause: io::Error) -> Error {
    // Escaped, since the tar reader's message quotes the bytes that it could not parse.
    Error::input(format!("cannot read the archive: {}", cause.to_string().escape_debug()))
}

/// The error is bad input if no machine could make this entry, and else a failure of this machine.
fn cannot_unpack(path: &Path, cause: io::Error) -> Error {
    let impossible =
        [Errno::NOENT, Errno::NOTDIR, Errno::LOOP, Errno::NAMETOOLONG, Errno::INVAL, Errno::PERM];
    let failure = match Errno::from_io_error(&cause) {
        Some(code) if impossible.contains(&code) => Err::<(), _>(cause).cannot_input("unpack", path),
        _ => Err(cause).cannot("unpack", path),
    };
    failure.expect_err("it was made from an error")
}

/// Fails once it has read more than `bytes_left`, which the caller sets anew before each header.
struct Limited<'a, R> {
    inner: R,
    bytes_left: &'a Cell<u64>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.bytes_left.get().checked_sub(count as u64);
        self.bytes_left.set(left.ok_or_else(|| io::Error::other("a header is past the limit of 1 MiB"))?);
        Ok(count)
    }
}
