//! Remembered digests of files that have not changed, so that they are not read again.
//!
//! A stamp is the hash of a file's device, inode, size, mode, mtime and ctime. No program can set a
//! ctime, so a file is remembered if its next edit is sure to change that: no process can write to it unseen,
//! and its ctime is precise and already in the past. Any other file is read each time.
//!
//! The file of stamps is a header, sorted records and a CRC-32, and is searched as it was read.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{Stat, fstat};
use rustix::time::{ClockId, clock_gettime};
use sha2::{Digest as _, Sha256};

use super::sniff::FileKind;
use crate::base::{Blob, Digest, Result};
use crate::store::{Area, Store};

const HEADER: &[u8] = b"hermetic stamps 2\n";
const STAMP: usize = 4 + 16;
const RECORD: usize = STAMP + 32 + 1;
/// Far longer than a tick of the clock that dates files.
const SETTLING: Duration = Duration::from_millis(250);

/// It starts with a checksum of the file's folder, so that a walk finds a folder's records together.
type Stamp = [u8; STAMP];
/// The stamp, the digest, and the `FileKind`.
type Record = [u8; RECORD];

/// Says whether every later write to the file is sure to change its ctime.
type WritesWillShow = fn(&File) -> bool;

#[derive(Clone, Copy)]
pub struct Content {
    pub blob: Blob,
    pub kind: FileKind,
}

pub struct Stamps {
    file: Option<PathBuf>,
    writes_will_show: WritesWillShow,
    started: Duration,
    /// The bytes of the file of stamps; empty if it was missing or damaged.
    stored: Vec<u8>,
    /// For each stored record, whether this scan has used it.
    used: Vec<AtomicBool>,
    learned: Mutex<Vec<Record>>,
}

pub struct FolderStamps<'a> {
    all: &'a Stamps,
    checksum: [u8; 4],
    records: &'a [Record],
    used: &'a [AtomicBool],
}

impl Stamps {
    /// Reads every file and remembers nothing.
    pub fn none() -> Self {
        Self::new(None, |_| false)
    }

    fn new(file: Option<PathBuf>, writes_will_show: WritesWillShow) -> Self {
        // From the kernel, which dates the files, and not from the C library, which can be made to lie.
        let started = clock_gettime(ClockId::Realtime).try_into().unwrap_or_default();
        Self {
            file,
            writes_will_show,
            started,
            stored: Vec::new(),
            used: Vec::new(),
            learned: Mutex::default(),
        }
    }

    /// Reads every file, and replaces what was remembered about `folder`.
    pub fn afresh(store: &Store, folder: &Path, writes_will_show: WritesWillShow) -> Self {
        let name = Digest::of(folder.as_os_str().as_encoded_bytes()).hex();
        Self::new(Some(store.area(Area::Stamps).join(name)), writes_will_show)
    }

    pub fn load(store: &Store, folder: &Path, writes_will_show: WritesWillShow) -> Self {
        let mut stamps = Self::afresh(store, folder, writes_will_show);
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

    /// For looking up the files that lie directly in `folder`.
    pub fn of_folder(&self, folder: &Path) -> FolderStamps<'_> {
        let checksum = crc32fast::hash(folder.as_os_str().as_encoded_bytes()).to_be_bytes();
        let records = self.records();
        let start = records.partition_point(|record| record[..4] < checksum[..]);
        let range = start..start + records[start..].partition_point(|record| record[..4] == checksum);
        FolderStamps { all: self, checksum, records: &records[range.clone()], used: &self.used[range] }
    }

    /// Whether the ctime is safely in the past. One with no fraction of a second is too coarse to trust.
    fn has_settled(&self, found: &Stat) -> bool {
        let changed = Duration::new(found.st_ctime.max(0) as u64, found.st_ctime_nsec as u32);
        changed.subsec_nanos() != 0 && changed + SETTLING < self.started
    }

    /// Keeps the stamps that were used or learned, if any were learned.
    pub fn save(self, store: &Store) -> Result<()> {
        let learned = self.learned.lock();
        let Some(file) = self.file.as_ref().filter(|_| !learned.is_empty()) else { return Ok(()) };
        let mut bytes = Vec::with_capacity(HEADER.len() + self.stored.len() + learned.len() * RECORD + 4);
        bytes.extend_from_slice(HEADER);
        let used = self.records().iter().zip(&self.used).filter(|(_, used)| used.load(Ordering::Relaxed));
        used.map(|(record, _)| record).chain(&*learned).for_each(|record| bytes.extend_from_slice(record));
        // A stable sort merges runs, so a few new records cost one pass.
        bytes[HEADER.len()..].as_chunks_mut::<RECORD>().0.sort_by_key(|record| sort_key(record));
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        store.write(file, &bytes)
    }
}

impl FolderStamps<'_> {
    fn stamp(&self, found: &Stat) -> Stamp {
        // Together they fit in one block of the hash.
        let long =
            [found.st_dev, found.st_ino, found.st_size as u64, found.st_mtime as u64, found.st_ctime as u64];
        let short = [found.st_mode, found.st_mtime_nsec as u32, found.st_ctime_nsec as u32];
        let hash = Sha256::new()
            .chain_update(long.map(u64::to_le_bytes).as_flattened())
            .chain_update(short.map(u32::to_le_bytes).as_flattened())
            .finalize();
        let mut stamp = [0; STAMP];
        stamp[..4].copy_from_slice(&self.checksum);
        stamp[4..].copy_from_slice(&hash[..STAMP - 4]);
        stamp
    }

    fn recall(&self, stamp: &Stamp, size: u64) -> Option<Content> {
        let index = self.records.binary_search_by_key(&sort_key(stamp), |record| sort_key(record)).ok()?;
        let [digest @ .., kind] = self.records[index].strip_prefix(stamp)? else { return None };
        self.used[index].store(true, Ordering::Relaxed);
        let digest = Digest::from_bytes(digest.try_into().ok()?);
        Some(Content { blob: Blob { digest, size }, kind: *FileKind::ALL.get(usize::from(*kind))? })
    }

    /// The content of the regular file at `path`, for which `stat` has just given `found`.
    pub fn content(&self, path: &Path, found: &Stat) -> io::Result<Content> {
        let (stamp, size) = (self.stamp(found), found.st_size as u64);
        if let Some(known) = self.recall(&stamp, size) {
            return Ok(known);
        }
        let file = File::open(path)?;
        // The stamp is taken again, since another file may have replaced this one after the `stat`.
        let can_remember = self.all.file.is_some()
            && self.all.has_settled(found)
            && self.stamp(&fstat(&file)?) == stamp
            && (self.all.writes_will_show)(&file);
        let (kind, start) = FileKind::of(&file, size)?;
        let content = Content { blob: Blob::read_sized(start.chain(file), size)?, kind };
        if can_remember && content.blob.size == size {
            let record = record(&stamp, content);
            self.all.learned.lock().push(record);
        }
        Ok(content)
    }
}

fn record(stamp: &Stamp, content: Content) -> Record {
    let mut record = [content.kind as u8; RECORD];
    record[..STAMP].copy_from_slice(stamp);
    record[STAMP..RECORD - 1].copy_from_slice(content.blob.digest.as_bytes());
    record
}

/// The sort key of a stamp, or of the record that starts with it.
fn sort_key(bytes: &[u8]) -> u128 {
    u128::from_be_bytes(*bytes.first_chunk().expect("a stamp is longer"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use rustix::fs::stat;

    use super::*;

    /// As if the scan began a minute from now, when every file has settled.
    fn later(stamps: Stamps) -> Stamps {
        Stamps { started: stamps.started + Duration::from_secs(60), ..stamps }
    }

    #[test]
    fn only_settled_and_unchanged_files_are_recalled() {
        let temp = tempfile::tempdir().unwrap();
        let (store, folder) = (Store::quiet(&temp.path().join("cache")), temp.path());
        // Here a read-only file stands for one whose writes could go unseen.
        let load = || Stamps::load(&store, folder, |file| !file.metadata().unwrap().permissions().readonly());
        let paths: Vec<_> = (0..60).map(|index| folder.join(format!("{}/{index}", index % 7))).collect();
        for path in &paths {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, path.as_os_str().as_encoded_bytes()).unwrap();
        }
        let scan = |stamps: Stamps, paths: &[PathBuf]| {
            for path in paths {
                stamps.of_folder(path.parent().unwrap()).content(path, &stat(path).unwrap()).unwrap();
            }
            stamps.save(&store).unwrap();
        };
        let recalled = || -> Vec<usize> {
            let stamps = load();
            let is_recalled = |&index: &usize| {
                let (path, found) = (&paths[index], stat(&paths[index]).unwrap());
                let stamps = stamps.of_folder(path.parent().unwrap());
                let found = stamps.recall(&stamps.stamp(&found), found.st_size as u64);
                found.inspect(|found| assert_eq!(found.blob, Blob::of(&fs::read(path).unwrap()))).is_some()
            };
            (0..paths.len()).filter(is_recalled).collect()
        };

        let changed = paths[0].metadata().unwrap().modified().unwrap();
        let started = changed.duration_since(std::time::UNIX_EPOCH).unwrap();
        scan(Stamps { started, ..load() }, &paths);
        assert_eq!(recalled(), [0; 0]);

        scan(later(load()), &paths[..40]);
        scan(later(load()), &paths[10..]);
        assert_eq!(recalled(), Vec::from_iter(10..60));

        fs::write(&paths[59], "edited").unwrap();
        assert_eq!(recalled(), Vec::from_iter(10..59));

        fs::set_permissions(&paths[0], fs::Permissions::from_mode(0o444)).unwrap();
        scan(later(load()), &paths[..2]);
        assert_eq!(recalled(), [1]);

        let file = load().file.unwrap();
        let mut bytes = fs::read(&file).unwrap();
        bytes[HEADER.len() + STAMP] ^= 1;
        fs::write(&file, bytes).unwrap();
        assert_eq!(recalled(), [0; 0]);
    }
}
