//! Writing a root file system as an image layer: a tar whose bytes do not depend on the user or the path.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};
use walkdir::WalkDir;

use crate::base::{Blob, Digest, Error, IoContext, Result};
use crate::model::contract::{EPOCH, GID, UID};

/// Equal files of this size or more are written once, and then as hard links.
const LINK_BYTES: u64 = 32 << 10;
/// An entry whose name starts with this deletes the file that the rest names.
const WHITEOUT: &str = ".wh.";

/// Entries are sorted by name and belong to the step's user, as in the native sandbox. Files keep
/// their mtime, which compiled Python depends on; folders and symlinks get `EPOCH`.
pub fn write_layer(dir: &Path, writer: impl Write) -> Result<()> {
    let mut tar = Builder::new(BufWriter::with_capacity(256 << 10, writer));
    let mut duplicates = Duplicates::default();
    for entry in WalkDir::new(dir).min_depth(1).sort_by_file_name() {
        let entry = entry.cannot("read", dir)?;
        let name = entry.path().strip_prefix(dir).expect("the walk stays in its folder");
        check_name(name)?;
        append(&mut tar, &mut duplicates, dir, name).cannot("put in a layer", entry.path())?;
    }
    tar.into_inner().and_then(|mut writer| writer.flush()).cannot("finish the layer of", dir)
}

/// Divides the paths of `dir` among layers whose files have at most `limit` bytes, or are one larger file.
/// Each layer has its files' folders.
pub fn divide(dir: &Path, limit: u64) -> Result<Vec<BTreeSet<PathBuf>>> {
    let (mut full, mut layer, mut bytes) = (Vec::new(), BTreeSet::new(), 0);
    for entry in WalkDir::new(dir).min_depth(1).sort_by_file_name() {
        let entry = entry.cannot("read", dir)?;
        let name = entry.path().strip_prefix(dir).expect("the walk stays in its folder");
        let size = if entry.file_type().is_file() { entry.metadata().cannot("read", dir)?.len() } else { 0 };
        if size > 0 && bytes > 0 && bytes + size > limit {
            let folders =
                name.ancestors().filter(|path| *path != Path::new("")).map(Path::to_owned).collect();
            full.push(std::mem::replace(&mut layer, folders));
            bytes = 0;
        }
        bytes += size;
        layer.insert(name.to_owned());
    }
    full.push(layer);
    Ok(full)
}

/// A layer that deletes `removed` from the lower ones, and adds `written` as they are in `dir`.
/// Locks pin the hashes of such layers, so their bytes must never change.
pub fn write_changes(
    dir: &Path,
    removed: &BTreeSet<PathBuf>,
    written: &BTreeSet<PathBuf>,
    writer: impl Write,
) -> Result<()> {
    let mut tar = Builder::new(BufWriter::with_capacity(256 << 10, writer));
    for path in removed {
        let name = [OsStr::new(WHITEOUT), path.file_name().unwrap_or_default()].join(OsStr::new(""));
        tar.append_data(&mut header(0o644, EPOCH), path.with_file_name(name), io::empty())
            .cannot("put in a layer", path)?;
    }
    let mut duplicates = Duplicates::default();
    for name in written {
        check_name(name)?;
        append(&mut tar, &mut duplicates, dir, name).cannot("put in a layer", dir.join(name))?;
    }
    tar.into_inner().and_then(|mut writer| writer.flush()).cannot("finish the layer of", dir)
}

fn check_name(name: &Path) -> Result<()> {
    if name.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(WHITEOUT.as_bytes())) {
        return Err(Error::input(format!(
            "an image cannot hold {name:?}: a layer reads that name as a deletion"
        )));
    }
    Ok(())
}

/// That of an empty file.
fn header(mode: u32, mtime: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::Regular);
    header.set_uid(UID.into());
    header.set_gid(GID.into());
    header.set_mode(mode);
    header.set_mtime(mtime);
    header.set_size(0);
    header
}

fn append(
    tar: &mut Builder<impl Write>,
    duplicates: &mut Duplicates,
    dir: &Path,
    name: &Path,
) -> io::Result<()> {
    let path = dir.join(name);
    let found = fs::symlink_metadata(&path)?;
    let mode = if found.is_symlink() { 0o777 } else { found.mode() & 0o1777 };
    let mut header =
        header(mode, if found.is_file() { found.mtime().try_into().unwrap_or(0) } else { EPOCH });
    if found.is_dir() {
        header.set_entry_type(EntryType::Directory);
        tar.append_data(&mut header, name.join(""), io::empty())
    } else if found.is_symlink() {
        header.set_entry_type(EntryType::Symlink);
        let target = fs::read_link(&path)?;
        // `append_link` would tidy a short target, and so change it.
        match header.set_link_name_literal(target.as_os_str().as_encoded_bytes()) {
            Ok(()) => tar.append_data(&mut header, name, io::empty()),
            Err(_) => tar.append_link(&mut header, name, target),
        }
    } else if !found.is_file() {
        Ok(())
    } else if let Some(first) = duplicates.earlier_copy(dir, name, &found)? {
        header.set_entry_type(EntryType::Link);
        tar.append_link(&mut header, name, first)
    } else {
        header.set_size(found.len());
        tar.append_data(&mut header, name, File::open(&path)?.take(found.len()))
    }
}

/// Finds equal files by content, since which of them share an inode depends on the cache's file system.
#[derive(Default)]
struct Duplicates {
    /// The first file of each size, mode and mtime. It is hashed only when a second one turns up.
    unhashed: HashMap<(u64, u32, i64), Option<PathBuf>>,
    hashed: HashMap<(Digest, u32, i64), PathBuf>,
}

impl Duplicates {
    fn earlier_copy(&mut self, dir: &Path, name: &Path, found: &Metadata) -> io::Result<Option<PathBuf>> {
        if found.len() < LINK_BYTES {
            return Ok(None);
        }
        let (mode, mtime) = (found.mode(), found.mtime());
        let Some(first) = self.unhashed.get_mut(&(found.len(), mode, mtime)) else {
            self.unhashed.insert((found.len(), mode, mtime), Some(name.to_owned()));
            return Ok(None);
        };
        let key =
            |name: &Path| io::Result::Ok((Blob::read(File::open(dir.join(name))?)?.digest, mode, mtime));
        if let Some(first) = first.take() {
            self.hashed.insert(key(&first)?, first);
        }
        let first = self.hashed.entry(key(name)?).or_insert_with(|| name.to_owned());
        Ok((first != name).then(|| first.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_layer_keeps_to_its_size_and_has_its_folders() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir_all(dir.path().join("a/b")).unwrap();
        for (name, size) in [("a/b/1", 6), ("a/b/2", 30), ("a/b/3", 0), ("a-c", 4), ("d", 6)] {
            fs::write(dir.path().join(name), vec![0; size]).unwrap();
        }
        let names = |layer: &BTreeSet<PathBuf>| {
            Vec::from_iter(layer.iter().map(|path| path.to_str().unwrap())).join(" ")
        };
        let layers = Vec::from_iter(divide(dir.path(), 10).unwrap().iter().map(names));
        assert_eq!(layers, ["a a/b a/b/1", "a a/b a/b/2 a/b/3", "a-c d"]);

        let (mut whole, mut only) = (Vec::new(), Vec::new());
        write_layer(dir.path(), &mut whole).unwrap();
        write_changes(dir.path(), &BTreeSet::new(), &divide(dir.path(), 99).unwrap()[0], &mut only).unwrap();
        assert!(whole == only);
    }
}
