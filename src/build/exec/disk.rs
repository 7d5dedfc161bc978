//! Noticing that the disk filled up while a step ran, even if the step hid the error and freed the space.
//!
//! The kernel keeps no count of refused writes. So the free space is sampled, more often the less there is,
//! and the log is searched for the error's text.

use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::base::search::StreamSearch;
use crate::base::{Error, Result};

/// With less than this free, a write may have been refused.
const FULL: u64 = 256 << 10;
/// With less than this free, a "no space" error in the log is taken to be about this disk.
const LOW: u64 = 1 << 30;
/// Bytes a nanosecond: more than any step writes.
const FASTEST_WRITER: u64 = 16;
/// What a free inode counts as, so that running out of them looks like running out of bytes.
const BYTES_PER_INODE: u64 = FULL;
/// The shortest and the longest time between two samples.
const PAUSES: (Duration, Duration) = (Duration::from_micros(100), Duration::from_millis(250));

/// What sampling the free space has shown.
pub struct Space {
    lowest: u64,
    last: Option<(Instant, u64)>,
    /// The bytes a second at which the free space fell between the last two samples.
    rate: f64,
}

impl Space {
    /// Samples the file system of `folder` until the sender of `ended` is dropped.
    pub fn watch(folder: &Path, ended: &Receiver<()>) -> Self {
        let mut space = Self { lowest: u64::MAX, last: None, rate: 0.0 };
        let mut is_over = false;
        // Some network file systems report no size at all.
        while let Some(disk) = rustix::fs::statvfs(folder).ok().filter(|disk| disk.f_blocks > 0) {
            let inodes = if disk.f_files > 0 { disk.f_favail } else { u64::MAX };
            let free =
                disk.f_bavail.saturating_mul(disk.f_frsize).min(inodes.saturating_mul(BYTES_PER_INODE));
            space.sample(Instant::now(), free);
            if is_over {
                break;
            }
            let pause = Duration::from_nanos(free / FASTEST_WRITER).clamp(PAUSES.0, PAUSES.1);
            is_over = ended.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
        }
        space
    }

    fn sample(&mut self, now: Instant, free: u64) {
        self.lowest = self.lowest.min(free);
        if let Some((then, before)) = self.last.replace((now, free)) {
            let gap = (now - then).as_secs_f64();
            // Space was freed between two samples. At the earlier rate, the disk could have filled up first.
            if free > before && before < LOW && self.rate * gap >= before as f64 {
                self.lowest = 0;
            }
            self.rate = before.saturating_sub(free) as f64 / gap;
        }
    }

    /// Fails if the step met a full disk. `complained` says whether its log told of one.
    pub fn check(&self, folder: &Path, complained: bool) -> Result<()> {
        if self.lowest >= if complained { LOW } else { FULL } {
            return Ok(());
        }
        Err(Error::machine(format!("the step ran out of space in {}: the disk is full", folder.display()))
            .hint("free some space, or move the cache with --cache-dir"))
    }
}

/// Searches a log, as it arrives, for what programs print when a write is refused for lack of space.
pub fn search_for_complaints() -> StreamSearch<'static> {
    StreamSearch::new(["o space left on device", "isk quota exceeded", "Quota exceeded", "ENOSPC: no space"])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample is a time in milliseconds and the free space in MiB.
    fn is_full(samples: &[(u64, u64)]) -> bool {
        let (mut space, start) = (Space { lowest: u64::MAX, last: None, rate: 0.0 }, Instant::now());
        samples
            .iter()
            .for_each(|&(time, free)| space.sample(start + Duration::from_millis(time), free << 20));
        space.check(Path::new("/"), false).is_err()
    }

    #[test]
    fn a_full_disk_is_seen_or_inferred() {
        assert!(is_full(&[(0, 20), (1, 0), (2, 20)]));
        assert!(is_full(&[(0, 20), (5, 10), (15, 20)]), "it could have filled up between the samples");
        assert!(!is_full(&[(0, 20), (5, 10), (6, 20)]));
        assert!(!is_full(&[(0, 20), (5, 10), (500, 10)]), "nothing was freed, so it would still be full");
    }

    #[test]
    fn a_complaint_is_found_across_pieces() {
        let mut complaints = search_for_complaints();
        complaints.read(b"head: write error: No space le");
        assert!(!complaints.found);
        complaints.read(b"ft on device\n");
        assert!(complaints.found);
    }
}
