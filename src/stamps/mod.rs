//! Remembered digests of files that have not changed, so that they are not read again.
//!
//! A stamp is the hash of a file's path, device, inode, size, mode, mtime and ctime. No program can set a
//! ctime, so a file is remembered if its next edit is sure to change that: `writers` vouches for the file,
//! and its ctime is precise and already in the past. Any other file is read each time.
//!
//! The file of stamps is a header, sorted records and a CRC-32, and is searched as it was read.

#[cfg(target_os = "linux")]
mod writers;

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use sha2::{Digest as _, Sha256};

use crate::digest::{Blob, Digest};
use crate::error::Result;
use crate::sniff::Nature;
use crate::store::Store;

const HEADER: &[u8] = b"hermetic stamps 2\n";
const STAMP: usize = 4 + 16;
const RECORD: usize = STAMP + 32 + 1;
/// Far longer than a tick of the clock that dates files.
const SETTLING: Duration = Duration::from_millis(250);

/// It opens with a checksum of the file's folder, so that a walk finds a folder's records together.
type Stamp = [u8; STAMP];
/// The stamp, the digest, and the file's nature.
type Record = [u8; RECORD];

#[derive(Clone, Copy)]
pub struct Content {
    pub blob: Blob,
    pub nature: Nature,
}

pub struct Stamps {
    file: Option<PathBuf>,
    started: Duration,
    /// The file's bytes if it was whole, and else none.
    stored: Vec<u8>,
    /// One for each stored record.
    used: Vec<AtomicBool>,
    learned: Mutex<Vec<Record>>,
}

impl Stamps {
    /// Reads every file and remembers nothing.
    pub fn none() -> Self {
        // From the kernel, which dates the files, and not from the C library, which can be made to lie.
        let started = clock_gettime(ClockId::Realtime).try_into().unwrap_or_default();
        Self { file: None, started, stored: Vec::new(), used: Vec::new(), learned: Mutex::default() }
    }

    /// Reads every file, and replaces what was remembered about `folder`.
    pub fn afresh(store: &Store, folder: &Path) -> Self {
        let name = Digest::of(folder.as_os_str().as_encoded_bytes()).hex();
        Self { file: Some(store.path("local/stamps").join(name)), ..Self::none() }
    }

    pub fn load(store: &Store, folder: &Path) -> Self {
        let mut stamps = Self::afresh(store, folder);
        let bytes = stamps.file.as_ref().and_then(|file| fs::read(file).ok()).unwrap_or_default();
        if bytes.split_last_chunk().is_some_and(|(body, sum)| crc32fast::hash(body).to_le_bytes() == *sum) {
            stamps.stored = bytes;
            stamps.used = stamps.records().iter().map(|_| AtomicBool::new(false)).collect();
        }
        stamps
    }

    fn records(&self) -> &[Record] {
        self.stored.strip_prefix(HEADER).unwrap_or_default().as_chunks().0
    }

    fn recall(&self, stamp: &Stamp, size: u64) -> Option<Content> {
        let (records, rank) = (self.records(), rank(stamp));
        let index = records.binary_search_by_key(&rank, |record| self::rank(record)).ok()?;
        let [digest @ .., nature] = records[index].strip_prefix(stamp)? else { return None };
        self.used[index].store(true, Ordering::Relaxed);
        let digest = Digest::from_bytes(digest.try_into().ok()?);
        Some(Content { blob: Blob { digest, size }, nature: *Nature::ALL.get(usize::from(*nature))? })
    }

    /// The content of the regular file at `path`, whose `metadata` was taken before this call.
    pub fn content(&self, path: &Path, metadata: &Metadata) -> io::Result<Content> {
        let stamp = stamp(path, metadata);
        if let Some(known) = self.recall(&stamp, metadata.len()) {
            return Ok(known);
        }
        let file = File::open(path)?;
        let lasts = self.file.is_some() && self.has_settled(metadata) && writes_will_show(&file);
        let (nature, start) = Nature::of(&file, metadata.len())?;
        let content = Content { blob: Blob::read_sized(start.chain(file), metadata.len())?, nature };
        if lasts && content.blob.size == metadata.len() {
            let record = record(&stamp, content);
            self.learned.lock().unwrap_or_else(PoisonError::into_inner).push(record);
        }
        Ok(content)
    }

    /// A time with no fraction comes from a file system that keeps none.
    fn has_settled(&self, metadata: &Metadata) -> bool {
        let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        changed.subsec_nanos() != 0 && changed + SETTLING < self.started
    }

    /// Keeps the stamps that were used or learned, if any were learned.
    pub fn save(self, store: &Store) -> Result<()> {
        let learned = self.learned.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(file) = self.file.as_ref().filter(|_| !learned.is_empty()) else { return Ok(()) };
        let mut bytes = Vec::with_capacity(HEADER.len() + self.stored.len() + learned.len() * RECORD + 4);
        bytes.extend_from_slice(HEADER);
        let used = self.records().iter().zip(&self.used).filter(|(_, used)| used.load(Ordering::Relaxed));
        used.map(|(record, _)| record).chain(&*learned).for_each(|record| bytes.extend_from_slice(record));
        // A stable sort merges runs, so a few new records cost one pass.
        bytes[HEADER.len()..].as_chunks_mut::<RECORD>().0.sort_by_key(|record| rank(record));
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        store.write(file, &bytes)
    }
}

fn writes_will_show(_file: &File) -> bool {
    #[cfg(target_os = "linux")]
    return writers::will_show(_file);
    #[cfg(not(target_os = "linux"))]
    false
}

fn record(stamp: &Stamp, content: Content) -> Record {
    let mut record = [content.nature as u8; RECORD];
    record[..STAMP].copy_from_slice(stamp);
    record[STAMP..RECORD - 1].copy_from_slice(content.blob.digest.as_bytes());
    record
}

/// Where a stamp, or the record that opens with it, sorts.
fn rank(bytes: &[u8]) -> u128 {
    u128::from_be_bytes(*bytes.first_chunk().expect("a stamp is longer"))
}

fn stamp(path: &Path, metadata: &Metadata) -> Stamp {
    let path = path.as_os_str().as_encoded_bytes();
    let times = [metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()];
    let identity = [metadata.dev(), metadata.ino(), metadata.len(), metadata.mode().into()];
    let hash = Sha256::new()
        .chain_update(times.map(i64::to_le_bytes).as_flattened())
        .chain_update(identity.map(u64::to_le_bytes).as_flattened())
        .chain_update(path)
        .finalize();
    let folder = &path[..memchr::memrchr(b'/', path).unwrap_or(0)];
    let mut stamp = [0; STAMP];
    stamp[..4].copy_from_slice(&crc32fast::hash(folder).to_be_bytes());
    stamp[4..].copy_from_slice(&hash[..STAMP - 4]);
    stamp
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As if the scan began a minute from now, when every file has settled.
    fn later(stamps: Stamps) -> Stamps {
        Stamps { started: stamps.started + Duration::from_secs(60), ..stamps }
    }

    #[test]
    fn only_settled_and_unchanged_files_are_recalled() {
        let temp = tempfile::tempdir().unwrap();
        let (store, folder) = (Store::open(&temp.path().join("cache")).unwrap(), temp.path());
        if !writes_will_show(&File::open(store.path(crate::store::TAG_FILE)).unwrap()) {
            assert!(std::env::var_os("CI").is_none(), "TMPDIR is on a file system that gets no stamps");
            return eprintln!("SKIPPED: TMPDIR is on a file system that gets no stamps");
        }
        let paths: Vec<_> = (0..60).map(|index| folder.join(format!("{}/{index}", index % 7))).collect();
        for path in &paths {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, path.as_os_str().as_encoded_bytes()).unwrap();
        }
        let scan = |stamps: Stamps, paths: &[PathBuf]| {
            for path in paths {
                stamps.content(path, &path.metadata().unwrap()).unwrap();
            }
            stamps.save(&store).unwrap();
        };
        let recalled = || -> Vec<usize> {
            let stamps = Stamps::load(&store, folder);
            let is_recalled = |&index: &usize| {
                let (path, metadata) = (&paths[index], paths[index].metadata().unwrap());
                let found = stamps.recall(&stamp(path, &metadata), metadata.len());
                found.inspect(|found| assert_eq!(found.blob, Blob::of(&fs::read(path).unwrap()))).is_some()
            };
            (0..paths.len()).filter(is_recalled).collect()
        };

        let changed = paths[0].metadata().unwrap().modified().unwrap();
        let started = changed.duration_since(std::time::UNIX_EPOCH).unwrap();
        scan(Stamps { started, ..Stamps::load(&store, folder) }, &paths);
        assert_eq!(recalled(), [0; 0]);

        scan(later(Stamps::load(&store, folder)), &paths[..40]);
        scan(later(Stamps::load(&store, folder)), &paths[10..]);
        assert_eq!(recalled(), Vec::from_iter(10..60));

        fs::write(&paths[59], "edited").unwrap();
        assert_eq!(recalled(), Vec::from_iter(10..59));

        let _writer = File::options().write(true).open(&paths[0]).unwrap();
        scan(later(Stamps::load(&store, folder)), &paths[..2]);
        assert_eq!(recalled(), [1]);

        let file = Stamps::load(&store, folder).file.unwrap();
        let mut bytes = fs::read(&file).unwrap();
        bytes[HEADER.len() + STAMP] ^= 1;
        fs::write(&file, bytes).unwrap();
        assert_eq!(recalled(), [0; 0]);
    }
}
