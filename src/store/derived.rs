//! Folders that are made from blobs, such as a toolchain's root, and checked whenever they are used.
//!
//! A folder's `seal` holds the hash of its listing: each entry's path, mode, size and mtime. The listing
//! itself is kept in `local/listings`, so that a check need only `stat` what it names.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use rustix::fs::{AtFlags, Mode, OFlags, Stat, openat, statat, unlinkat};

use super::links::DISCARDED;
use super::scratch::create_locked;
use super::{Store, create_parent};
use crate::digest::Digest;
use crate::error::{IoContext, Result};

/// The hash is its second line.
const SEAL: &str = "seal";
/// The oldest file in the folder, and the first to be made. A cleaner that goes by age and takes files
/// from a folder that is still being filled takes this one too.
const CANARY: &str = "canary";
const LISTINGS: &str = "local/listings";

/// How closely a folder is looked at.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Only the times of the folders in it, which change when a file is removed, added or replaced.
    Folders,
    Files,
}

/// A derived folder that was whole when it was found.
#[derive(Clone, Debug)]
pub struct Derived {
    pub path: PathBuf,
    /// Checks go through this, so that a folder that takes this one's place does not pass for it.
    top: Arc<File>,
    listing: Arc<[u8]>,
}

impl Store {
    /// The folder `AREA/KEY`. If it is not there or not whole, one caller fills a new folder with `make`
    /// while the others wait, and it appears only once it is finished.
    pub fn derive(
        &self,
        area: &str,
        key: Digest,
        depth: Depth,
        make: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Derived> {
        if let Some(found) = self.find_derived(area, key, depth) {
            return Ok(found);
        }
        let _turn = self.lock(&format!("{area}-{}", key.hex()), &format!("{area}/{}", key.short()))?;
        if let Some(found) = self.find_derived(area, key, depth) {
            return Ok(found);
        }
        let path = self.path(area).join(key.hex());
        if path.exists() {
            self.discard(&path)?;
        }
        self.note_writing();
        let made = self.make_derived(&path, make);
        // Those of a draft that failed, and of a folder that was damaged.
        drop(self.purge());
        made
    }

    fn make_derived(&self, path: &Path, make: impl FnOnce(&Path) -> Result<()>) -> Result<Derived> {
        let (bin, _held) = create_locked(&self.path(DISCARDED), "")?;
        let draft = bin.join("draft");
        fs::create_dir(&draft).cannot("create", &draft)?;
        File::create_new(draft.join(CANARY))
            .and_then(|file| file.set_modified(UNIX_EPOCH))
            .cannot("write to", &draft)?;
        make(&draft)?;
        let listing = list(&draft)?;
        if !draft.join(CANARY).exists() {
            return Err(self.damage(&draft));
        }
        let hash = Digest::of(&listing);
        fs::write(draft.join(SEAL), format!("\n{}\n", hash.hex())).cannot("write to", &draft)?;
        let top = File::open(&draft).cannot("open", &draft)?;
        create_parent(path)?;
        fs::rename(&draft, path).and_then(|()| fs::remove_dir(&bin)).cannot("create", path)?;
        self.keep_listing(hash, &listing);
        Ok(Derived { path: path.to_owned(), top: top.into(), listing: listing.into() })
    }

    /// The folder `AREA/KEY`, claimed, if it is there and whole.
    pub fn find_derived(&self, area: &str, key: Digest, depth: Depth) -> Option<Derived> {
        let path = self.path(area).join(key.hex());
        let top = Arc::new(self.claim(&path).then(|| File::open(&path).ok())??);
        let hash: Digest = fs::read_to_string(path.join(SEAL)).ok()?.lines().nth(1)?.parse().ok()?;
        if let Some(listing) = self.kept_listing(hash) {
            return Some(Derived { path, top, listing }).filter(|found| found.is_whole(depth));
        }
        let listing = list(&path).ok().filter(|listing| Digest::of(listing) == hash)?;
        self.keep_listing(hash, &listing);
        Some(Derived { path, top, listing: listing.into() })
    }

    fn kept_listing(&self, hash: Digest) -> Option<Arc<[u8]>> {
        let path = self.path(LISTINGS).join(hash.hex());
        let bytes = self.claim(&path).then(|| fs::read(&path).ok())??;
        let (listing, sum) = bytes.split_last_chunk()?;
        (crc32fast::hash(listing).to_le_bytes() == *sum).then(|| listing.into())
    }

    fn keep_listing(&self, hash: Digest, listing: &[u8]) {
        let bytes = [listing, &crc32fast::hash(listing).to_le_bytes()].concat();
        // If this fails, the next use lists the folder again.
        drop(self.write(&self.path(LISTINGS).join(hash.hex()), &bytes));
    }
}

impl Derived {
    pub fn is_whole(&self, depth: Depth) -> bool {
        let (mut rest, mut open) = (&self.listing[..], None);
        let mut expected = Vec::new();
        while let Some((path, about)) = next_entry(&mut rest) {
            let cut = memchr::memrchr(b'/', path);
            if depth == Depth::Folders && cut.is_some() && !is_folder(about) {
                continue;
            }
            let (parent, name) = cut.map_or((&b"."[..], path), |cut| (&path[..cut], &path[cut + 1..]));
            if open.as_ref().is_none_or(|(current, _)| *current != parent) {
                let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
                open = openat(&*self.top, OsStr::from_bytes(parent), flags, Mode::empty())
                    .ok()
                    .map(|fd| (parent, fd));
            }
            let Some((_, folder)) = &open else { return false };
            let Ok(found) = statat(folder, OsStr::from_bytes(name), AtFlags::SYMLINK_NOFOLLOW) else {
                return false;
            };
            expected.clear();
            describe(&found, &mut expected);
            if expected != about {
                return false;
            }
        }
        true
    }

    /// Fails if the folder is no longer whole, and sees to it that the next use makes it anew.
    pub fn check(&self, store: &Store, depth: Depth) -> Result<()> {
        if self.is_whole(depth) {
            return Ok(());
        }
        let _ = unlinkat(&*self.top, SEAL, AtFlags::empty());
        Err(store.damage(&self.path))
    }
}

/// Takes one entry's path and description from the start of a listing.
fn next_entry<'a>(listing: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (path, rest) = listing.split_at(memchr::memchr(0, listing)?);
    let (about, rest) = rest.split_at(memchr::memchr(b'\n', rest)? + 1);
    *listing = rest;
    Some((path, about))
}

/// In octal, only a folder's mode starts with a 4.
fn is_folder(about: &[u8]) -> bool {
    about.starts_with(b"\x004")
}

fn describe(found: &Stat, into: &mut Vec<u8>) {
    let size = if rustix::fs::FileType::from_raw_mode(found.st_mode).is_dir() { 0 } else { found.st_size };
    io::Write::write_fmt(into, format_args!("\0{:o} {size} {}\n", found.st_mode, found.st_mtime))
        .expect("a vector grows");
}

fn list(folder: &Path) -> Result<Vec<u8>> {
    let mut listing = Vec::new();
    walk_sorted(folder, |path, found| {
        if path != Path::new(SEAL) {
            let size = if found.is_dir() { 0 } else { found.len() };
            listing.extend(path.as_os_str().as_bytes());
            listing.extend(format!("\0{:o} {size} {}\n", found.mode(), found.mtime()).bytes());
        }
        Ok(())
    })?;
    Ok(listing)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn derive(store: &Store, text: &str, depth: Depth) -> Result<Derived> {
        store.derive("roots", Digest::of("key"), depth, |draft| {
            fs::create_dir(draft.join("folder")).unwrap();
            fs::write(draft.join("folder/file"), text).unwrap();
            File::open(draft.join("folder")).unwrap().set_modified(UNIX_EPOCH).cannot("date", draft)
        })
    }

    #[test]
    fn a_folder_is_made_again_only_if_it_has_changed() {
        let temp = tempfile::tempdir().unwrap();
        let store = Store::open(temp.path()).unwrap();
        let file = derive(&store, "first", Depth::Folders).unwrap().path.join("folder/file");
        let after =
            |text, depth| derive(&store, text, depth).map(|_| fs::read_to_string(&file).unwrap()).unwrap();
        assert_eq!(after("second", Depth::Files), "first");
        fs::remove_dir_all(store.path(LISTINGS)).unwrap();
        assert_eq!(after("second", Depth::Folders), "first");

        fs::remove_file(&file).unwrap();
        assert_eq!(after("third", Depth::Folders), "third");

        fs::write(&file, "cut").unwrap();
        let found = derive(&store, "fourth", Depth::Folders).unwrap();
        assert!(found.check(&store, Depth::Files).is_err());
        assert_eq!(after("fourth", Depth::Folders), "fourth");
        assert!(!found.is_whole(Depth::Files), "its successor passed for it");
    }

    #[test]
    fn a_folder_that_a_cleaner_met_half_made_is_not_kept() {
        let temp = tempfile::tempdir().unwrap();
        let store = Store::open(temp.path()).unwrap();
        let clean = |draft: &Path| {
            let find =
                std::process::Command::new("find").arg(draft).args(["-mtime", "+30", "-delete"]).status();
            find.map(drop).cannot("clean", draft)
        };
        assert!(store.derive("roots", Digest::of("key"), Depth::Files, clean).is_err());
        assert!(store.find_derived("roots", Digest::of("key"), Depth::Files).is_none());
    }
}
