//! The tar streams that go to the engine and come from it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};
use walkdir::WalkDir;

use crate::base::{Error, Fault, IoContext, Result};
use crate::formats::confined::{ArchiveModes, Confined, UnpackHooks};
use crate::model::Mode;
use crate::model::contract::{self, EPOCH};

const BLOCK: u64 = 512;

/// Writes entries that all have one owner.
pub struct Packer<W: Write> {
    tar: Builder<W>,
    owner: u32,
}

impl<W: Write> Packer<W> {
    pub fn new(writer: W, owner: u32) -> Self {
        Self { tar: Builder::new(writer), owner }
    }

    fn header(&self, kind: EntryType, mode: u32, size: u64) -> Header {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_uid(self.owner.into());
        header.set_gid(self.owner.into());
        header.set_mode(mode);
        header.set_mtime(EPOCH);
        header.set_size(size);
        header
    }

    pub fn folder(&mut self, name: impl AsRef<Path>, mode: u32) -> Result<()> {
        let mut header = self.header(EntryType::Directory, mode, 0);
        self.tar.append_data(&mut header, &name, io::empty()).cannot("send", name)
    }

    pub fn file(&mut self, name: &str, mode: u32, bytes: &[u8]) -> Result<()> {
        let mut header = self.header(EntryType::Regular, mode, bytes.len() as u64);
        self.tar.append_data(&mut header, name, bytes).cannot("send", name)
    }

    pub fn fifo(&mut self, name: &str) -> Result<()> {
        let mut header = self.header(EntryType::Fifo, 0o600, 0);
        header.set_device_major(0).and_then(|()| header.set_device_minor(0)).cannot("send", name)?;
        self.tar.append_data(&mut header, name, io::empty()).cannot("send", name)
    }

    /// The file or folder `host` as `name`, with its modes and mtimes. An empty name sends only
    /// what is in the folder.
    pub fn copy(&mut self, name: impl AsRef<Path>, host: &Path) -> Result<()> {
        self.copy_outdating(name, host, &[], EPOCH)
    }

    /// Like `copy`, with the files `outdated`, from the top of `host`, dated before `epoch`.
    pub fn copy_outdating(
        &mut self,
        name: impl AsRef<Path>,
        host: &Path,
        outdated: &[PathBuf],
        epoch: u64,
    ) -> Result<()> {
        let outdated: HashSet<&Path> = outdated.iter().map(PathBuf::as_path).collect();
        let host = host.canonicalize().cannot("read", host)?;
        for entry in WalkDir::new(&host).sort_by_file_name() {
            let entry = entry.cannot("read", &host)?;
            let inner = entry.path().strip_prefix(&host).expect("the walk stays in its folder");
            let name: PathBuf = name.as_ref().components().chain(inner.components()).collect();
            if name.file_name().is_some() {
                let time = outdated.contains(inner).then(|| contract::outdated(epoch));
                self.entry(&name, entry.path(), time).cannot("send", entry.path())?;
            }
        }
        Ok(())
    }

    fn entry(&mut self, name: &Path, path: &Path, time: Option<u64>) -> io::Result<()> {
        let found = fs::symlink_metadata(path)?;
        let mut header = self.header(EntryType::Directory, found.mode() & 0o7777, 0);
        header.set_mtime(time.unwrap_or(found.mtime().try_into().unwrap_or(0)));
        if found.is_dir() {
            self.tar.append_data(&mut header, name, io::empty())
        } else if found.is_symlink() {
            header.set_entry_type(EntryType::Symlink);
            let target = fs::read_link(path)?;
            // `append_link` would tidy a short target, and so change it.
            match header.set_link_name_literal(target.as_os_str().as_encoded_bytes()) {
                Ok(()) => self.tar.append_data(&mut header, name, io::empty()),
                Err(_) => self.tar.append_link(&mut header, name, target),
            }
        } else if found.is_file() {
            header.set_entry_type(EntryType::Regular);
            header.set_size(found.len());
            self.tar.append_data(&mut header, name, File::open(path)?.take(found.len()))
        } else {
            Ok(())
        }
    }

    /// A file that is itself an archive of `size` bytes, and so needs no padding.
    pub fn nested(
        &mut self,
        name: &str,
        size: u64,
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let mut header = self.header(EntryType::Regular, 0o644, size);
        self.tar.append_data(&mut header, name, io::empty()).cannot("send", name)?;
        write(self.tar.get_mut())
    }

    /// Lets `write` add the rest of the entries as an archive of its own. The second end mark is padding.
    pub fn finish_with(mut self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        write(self.tar.get_mut()).and_then(|()| self.finish())
    }

    pub fn finish(mut self) -> Result<()> {
        self.tar.finish().cannot("send", "the end of an archive")
    }
}

/// Unpacks an engine's archive in `dir`; nothing in it can lead outside.
pub fn unpack(archive: &mut dyn Read, dir: &Path, hooks: &mut impl UnpackHooks) -> Result<()> {
    let mut archive = Tail { inner: archive, zeros: 0 };
    // The engine wrote it, so a bad archive is the machine's fault and not the user's.
    Confined::open(dir)?.unpack_with(&mut archive, hooks).map_err(|error| error.blame(Fault::Machine))?;
    // An engine that fails after it has begun to answer just stops, perhaps between two entries.
    if archive.zeros < 2 * BLOCK {
        return Err(Error::machine("the engine's archive has no end, so files may be missing from it"));
    }
    Ok(())
}

/// Like `unpack`, and gives files and folders the modes that the step left, as far as a tree can hold them.
pub fn unpack_with_modes(archive: &mut dyn Read, dir: &Path) -> Result<()> {
    let mut modes = ArchiveModes::default();
    unpack(archive, dir, &mut modes)?;
    let dropped = modes.0.into_iter().filter(|(_, mode)| mode & 0o7000 != 0 || mode & 0o200 == 0);
    for (path, bits) in dropped.map(|(path, bits)| (dir.join(path), bits)) {
        let mode = match fs::symlink_metadata(&path) {
            Ok(found) if found.is_dir() => Mode::of_folder(bits),
            Ok(found) if found.is_file() => Mode::of_file(bits),
            _ => continue,
        };
        fs::set_permissions(&path, fs::Permissions::from_mode(mode.bits()))
            .cannot("set the mode of", &path)?;
    }
    Ok(())
}

/// Counts the zero bytes at the end of what has been read.
struct Tail<'a> {
    inner: &'a mut dyn Read,
    zeros: u64,
}

impl Read for Tail<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let zeros =
            buffer[..count].iter().rev().take(2 * BLOCK as usize).take_while(|&&byte| byte == 0).count();
        self.zeros = zeros as u64 + if zeros == count { self.zeros } else { 0 };
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_cut_between_entries_is_refused() {
        let mut whole = Vec::new();
        let mut packer = Packer::new(&mut whole, 0);
        packer.file("first", 0o644, b"1").unwrap();
        packer.file("second", 0o644, b"2").unwrap();
        packer.finish().unwrap();
        let dir = tempfile::tempdir().unwrap();
        let cut = unpack(&mut &whole[..1024], dir.path(), &mut ()).unwrap_err();
        assert_eq!((cut.exit_code(), cut.message.contains("has no end")), (4, true));
        unpack(&mut &whole[..], dir.path(), &mut ()).unwrap();
        assert_eq!(fs::read(dir.path().join("second")).unwrap(), b"2");
    }
}
