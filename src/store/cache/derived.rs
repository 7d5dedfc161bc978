//! Folders that are made from blobs, such as a toolchain's root, and checked whenever they are used.
//!
//! A folder's checksum file holds the hash of its listing: each entry's path, mode, size and mtime. The listing
//! itself is kept in `local/listings`, so that a check need only `stat` what it names. Beside it is a stamp:
//! a checksum of the ctimes of the folders in it. No file can be removed, added or replaced without changing that.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use rayon::prelude::*;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, openat, statat, unlinkat};

use super::scratch::create_locked;
use super::{Area, Store, create_parent};
use crate::base::{Digest, IoContext, Result, walk_sorted};

/// The hash is on its second line.
const CHECKSUM_FILE: &str = "seal";
/// The oldest file in the folder, and the first to be made. A cleaner that goes by age and takes files
/// from a folder that is still being filled takes this one too.
const CANARY: &str = "canary";
/// The two files that a listing is kept in.
const WHOLE: &str = "files";
const OUTLINE: &str = "folders";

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
    /// The hash of its listing.
    hash: Digest,
    outline: Arc<Outline>,
}

/// Each entry's path, then its description.
type Listing = Vec<u8>;

/// The part of a listing that has the folders, and the files at the top.
#[derive(Debug)]
struct Outline {
    listing: Listing,
    stamp: u64,
}

impl Store {
    /// The folder `AREA/KEY`. If it is not there or not whole, one caller fills a new folder with `make`
    /// while the others wait, and it appears only once it is finished.
    pub fn derive(
        &self,
        area: Area,
        key: Digest,
        depth: Depth,
        make: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Derived> {
        if let Some(found) = self.find_derived(area, key, depth) {
            return Ok(found);
        }
        let name = area.folder();
        let _turn = self.file_lock(&format!("{name}-{}", key.hex()), &format!("{name}/{}", key.short()))?;
        if let Some(found) = self.find_derived(area, key, depth) {
            return Ok(found);
        }
        let path = self.entry(area, key);
        if path.exists() {
            self.discard(&path)?;
        }
        self.note_writing();
        let made = self.make_derived(&path, make);
        // Removes a draft that failed, and a folder that was damaged.
        drop(self.purge());
        made
    }

    fn make_derived(&self, path: &Path, make: impl FnOnce(&Path) -> Result<()>) -> Result<Derived> {
        let (bin, _held) = create_locked(&self.area(Area::Discarded), "")?;
        let draft = bin.join("draft");
        fs::create_dir(&draft).cannot("create", &draft)?;
        File::create_new(draft.join(CANARY))
            .and_then(|file| file.set_modified(UNIX_EPOCH))
            .cannot("write to", &draft)?;
        make(&draft)?;
        let (listing, outline) = list(&draft)?;
        if !draft.join(CANARY).exists() {
            return Err(self.damage(&draft));
        }
        let hash = Digest::of(&listing);
        fs::write(draft.join(CHECKSUM_FILE), format!("\n{}\n", hash.hex())).cannot("write to", &draft)?;
        let top = File::open(&draft).cannot("open", &draft)?;
        create_parent(path)?;
        fs::rename(&draft, path).and_then(|()| fs::remove_dir(&bin)).cannot("create", path)?;
        self.keep_listing(hash, listing, &outline);
        Ok(Derived { path: path.to_owned(), top: top.into(), hash, outline: outline.into() })
    }

    /// The folder `AREA/KEY`, marked as used, if it is there and whole.
    pub fn find_derived(&self, area: Area, key: Digest, depth: Depth) -> Option<Derived> {
        let path = self.entry(area, key);
        let top = Arc::new(self.mark_used(&path).then(|| File::open(&path).ok())??);
        let hash: Digest = fs::read_to_string(path.join(CHECKSUM_FILE)).ok()?.lines().nth(1)?.parse().ok()?;
        if let Some(outline) = self.kept_outline(hash) {
            let found = Derived { path: path.clone(), top: top.clone(), hash, outline: outline.into() };
            if found.has_its_stamp() {
                return (depth == Depth::Folders || found.has_its_files(self)).then_some(found);
            }
        }
        let (listing, outline) = list_as(&path, hash)?;
        self.keep_listing(hash, listing, &outline);
        Some(Derived { path, top, hash, outline: outline.into() })
    }

    fn listing_path(&self, hash: Digest, part: &str) -> PathBuf {
        self.entry(Area::Listings, Digest::of(format!("{part} {hash}")))
    }

    /// The file's bytes, if they match the checksum that ends it.
    fn kept_part(&self, hash: Digest, part: &str) -> Option<Vec<u8>> {
        let path = self.listing_path(hash, part);
        let mut bytes = self.mark_used(&path).then(|| fs::read(&path).ok())??;
        let sum = bytes.split_off(bytes.len().checked_sub(4)?);
        (sum == crc32fast::hash(&bytes).to_le_bytes()).then_some(bytes)
    }

    fn kept_outline(&self, hash: Digest) -> Option<Outline> {
        let bytes = self.kept_part(hash, OUTLINE)?;
        let (listing, stamp) = bytes.split_last_chunk()?;
        Some(Outline { listing: listing.to_vec(), stamp: u64::from_le_bytes(*stamp) })
    }

    fn keep_listing(&self, hash: Digest, listing: Listing, outline: &Outline) {
        let outline = [&outline.listing[..], &outline.stamp.to_le_bytes()].concat();
        for (part, mut bytes) in [(WHOLE, listing), (OUTLINE, outline)] {
            bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
            // If this fails, the next use lists the folder again.
            drop(self.write(&self.listing_path(hash, part), &bytes));
        }
    }
}

impl Derived {
    fn is_whole(&self, store: &Store, depth: Depth) -> bool {
        depth == Depth::Folders && self.has_its_stamp() || self.has_its_files(store)
    }

    fn has_its_stamp(&self) -> bool {
        let shares = entries(&self.outline.listing).into_par_iter().with_min_len(64).map(|(path, about)| {
            let found = stat_as_listed(&*self.top, path, about)?;
            Some(if is_folder(about) { stamp(path, found.st_ctime, found.st_ctime_nsec as i64) } else { 0 })
        });
        shares.sum::<Option<u64>>() == Some(self.outline.stamp)
    }

    fn has_its_files(&self, store: &Store) -> bool {
        let list_again = || {
            let (listing, outline) = list_as(&self.path, self.hash)?;
            store.keep_listing(self.hash, listing.clone(), &outline);
            Some(listing)
        };
        let Some(listing) = store.kept_part(self.hash, WHOLE).or_else(list_again) else { return false };
        let entries = entries(&listing).into_iter().map(|(path, about)| match memchr::memrchr(b'/', path) {
            Some(cut) => (&path[..cut], &path[cut + 1..], about),
            None => (&b"."[..], path, about),
        });
        Vec::from_iter(entries).par_chunk_by(|a, b| a.0 == b.0).all(|siblings| {
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
            openat(&*self.top, OsStr::from_bytes(siblings[0].0), flags, Mode::empty()).is_ok_and(|folder| {
                siblings.iter().all(|(_, name, about)| stat_as_listed(&folder, name, about).is_some())
            })
        })
    }

    /// Fails if the folder is no longer whole, and removes its checksum so that the next use makes it again.
    pub fn check(&self, store: &Store, depth: Depth) -> Result<()> {
        if self.is_whole(store, depth) {
            return Ok(());
        }
        let _ = unlinkat(&*self.top, CHECKSUM_FILE, AtFlags::empty());
        Err(store.damage(&self.path))
    }
}

/// Each entry's path and description.
fn entries(mut listing: &[u8]) -> Vec<(&[u8], &[u8])> {
    Vec::from_iter(std::iter::from_fn(move || {
        let (path, after) = listing.split_at(memchr::memchr(0, listing)?);
        let about;
        (about, listing) = after.split_at(memchr::memchr(b'\n', after)? + 1);
        Some((path, about))
    }))
}

/// In octal, only a folder's mode starts with a 4.
fn is_folder(about: &[u8]) -> bool {
    about.starts_with(b"\x004")
}

fn describe(mode: u32, size: u64, mtime: i64) -> String {
    let size = if FileType::from_raw_mode(mode).is_dir() { 0 } else { size };
    format!("\0{mode:o} {size} {mtime}\n")
}

/// `None` unless the entry is there, and is as `about` describes it.
fn stat_as_listed(folder: impl AsFd, path: &[u8], about: &[u8]) -> Option<Stat> {
    let found = statat(folder, OsStr::from_bytes(path), AtFlags::SYMLINK_NOFOLLOW).ok()?;
    (describe(found.st_mode, found.st_size as u64, found.st_mtime).as_bytes() == about).then_some(found)
}

/// One folder's share of the stamp, which is their sum.
fn stamp(path: &[u8], seconds: i64, nanoseconds: i64) -> u64 {
    let mut hash = crc32fast::Hasher::new();
    hash.update(path);
    hash.update([seconds, nanoseconds].map(i64::to_le_bytes).as_flattened());
    hash.finalize().into()
}

fn list(folder: &Path) -> Result<(Listing, Outline)> {
    let (mut listing, mut outline) = (Vec::new(), Outline { listing: Vec::new(), stamp: 0 });
    walk_sorted(folder, |path, found| {
        let path = path.as_os_str().as_bytes();
        if path == CHECKSUM_FILE.as_bytes() {
            return Ok(());
        }
        let entry = [path, describe(found.mode(), found.len(), found.mtime()).as_bytes()].concat();
        if found.is_dir() || !path.contains(&b'/') {
            outline.listing.extend(&entry);
        }
        if found.is_dir() {
            outline.stamp += stamp(path, found.ctime(), found.ctime_nsec());
        }
        listing.extend(entry);
        Ok(())
    })?;
    Ok((listing, outline))
}

/// `None` unless the listing has this hash.
fn list_as(folder: &Path, hash: Digest) -> Option<(Listing, Outline)> {
    list(folder).ok().filter(|(listing, _)| Digest::of(listing) == hash)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn derive(store: &Store, text: &str, depth: Depth) -> Result<Derived> {
        store.derive(Area::Roots, Digest::of("key"), depth, |draft| {
            fs::create_dir(draft.join("folder")).unwrap();
            fs::write(draft.join("folder/file"), text).unwrap();
            File::open(draft.join("folder")).unwrap().set_modified(UNIX_EPOCH).cannot("date", draft)
        })
    }

    #[test]
    fn a_folder_is_made_again_only_if_it_has_changed() {
        let temp = tempfile::tempdir().unwrap();
        let store = Store::quiet(temp.path());
        let file = derive(&store, "first", Depth::Folders).unwrap().path.join("folder/file");
        let after =
            |text, depth| derive(&store, text, depth).map(|_| fs::read_to_string(&file).unwrap()).unwrap();
        assert_eq!(after("second", Depth::Files), "first");
        fs::remove_dir_all(store.area(Area::Listings)).unwrap();
        assert_eq!(after("second", Depth::Folders), "first");

        fs::remove_file(&file).unwrap();
        assert_eq!(after("third", Depth::Folders), "third");

        // Some cleaners put a folder's mtime back. The wait is for a tick of the clock that dates files.
        std::thread::sleep(std::time::Duration::from_millis(20));
        fs::remove_file(&file).unwrap();
        File::open(file.parent().unwrap()).unwrap().set_modified(UNIX_EPOCH).unwrap();
        assert_eq!(after("mended", Depth::Folders), "mended");

        let found = derive(&store, "unused", Depth::Folders).unwrap();
        fs::remove_file(store.listing_path(found.hash, WHOLE)).unwrap();
        assert!(found.check(&store, Depth::Files).is_ok(), "only its listing was lost");

        fs::write(&file, "cut").unwrap();
        let found = derive(&store, "fourth", Depth::Folders).unwrap();
        assert!(found.check(&store, Depth::Files).is_err());
        assert_eq!(after("fourth", Depth::Folders), "fourth");
        assert!(!found.is_whole(&store, Depth::Files), "its successor passed for it");
    }

    #[test]
    fn a_folder_that_a_cleaner_met_half_made_is_not_kept() {
        let temp = tempfile::tempdir().unwrap();
        let store = Store::quiet(temp.path());
        let clean = |draft: &Path| {
            let find =
                std::process::Command::new("find").arg(draft).args(["-mtime", "+30", "-delete"]).status();
            find.map(drop).cannot("clean", draft)
        };
        assert!(store.derive(Area::Roots, Digest::of("key"), Depth::Files, clean).is_err());
        assert!(store.find_derived(Area::Roots, Digest::of("key"), Depth::Files).is_none());
    }

    #[test]
    fn a_purge_never_takes_a_folder_that_is_being_made() {
        let temp = tempfile::tempdir().unwrap();
        let store = Store::quiet(temp.path());
        let fill = |draft: &Path| fs::write(draft.join("file"), "text").cannot("write to", draft);
        std::thread::scope(|scope| {
            let makers = [0, 1, 2, 3].map(|maker| {
                let store = &store;
                scope.spawn(move || {
                    for round in 0..200 {
                        let key = Digest::of(format!("{maker} {round}"));
                        let made = store.derive(Area::Packages, key, Depth::Files, fill).unwrap();
                        made.check(store, Depth::Files).unwrap();
                    }
                })
            });
            while !makers.iter().all(|maker| maker.is_finished()) {
                store.purge().unwrap();
            }
        });
    }
}
