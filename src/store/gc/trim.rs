//! Keeping the cache to its size without being asked.
//!
//! Measuring the cache takes seconds. So a note holds its last size, with the disk's use at that time, and
//! it is measured again only when the disk has filled by enough to matter, or the note is old.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::collect::{Collected, Limit, collect};
use crate::base::{IoContext, Result};
use crate::store::Area;
use crate::store::context::Context;

/// Files that others remove from the disk hide the cache's growth, for this long at most.
const NOTE_LASTS: Duration = Duration::from_hours(1);

#[derive(Serialize, Deserialize)]
struct Note {
    version: u32,
    seconds: u64,
    cache: u64,
    disk: u64,
}

/// If the cache is larger than its configured size, removes what was used least recently. What this process or a
/// running one has used stays. `None` if it was not even measured.
pub fn trim(cx: &Context) -> Result<Option<Collected>> {
    let max_size = cx.config.cache.max_size;
    let (store, file) = (&cx.store, cx.store.area(Area::Local).join("size"));
    let used = || -> Result<u64> {
        let disk = rustix::fs::statvfs(store.root()).cannot("measure", store.root())?;
        Ok(disk.f_blocks.saturating_sub(disk.f_bfree).saturating_mul(disk.f_frsize))
    };
    let (disk, seconds) = (used()?, UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    let note = std::fs::read(&file).ok().and_then(|bytes| serde_json::from_slice::<Note>(&bytes).ok());
    let has_room = |note: Note| {
        seconds.abs_diff(note.seconds) < NOTE_LASTS.as_secs()
            && note.cache + disk.saturating_sub(note.disk) <= max_size
    };
    // A file system that reports no size says nothing of the cache's.
    if (1..=max_size).contains(&disk) || note.is_some_and(has_room) {
        return Ok(None);
    }
    // Going some way below the limit spares the next builds the measuring.
    let done = collect(cx, Limit { above: max_size, down_to: max_size / 10 * 9, since: store.opened_at() })?;
    let note = Note { version: 1, seconds, cache: done.bytes, disk: used()? };
    store.write(&file, &serde_json::to_vec(&note).expect("a note has string keys"))?;
    Ok(Some(done))
}
