//! Making a folder the cache, and refusing one whose `v1` is somebody else's.

use std::fs;
use std::path::Path;

use super::area::{Area, GATE};
use crate::base::{Digest, Error, IoContext, Result};

pub const VERSIONED: &str = "v1";
pub const TAG_FILE: &str = "CACHEDIR.TAG";
pub const TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n# This folder is a hermetic cache.\n";

/// The tag inside `v1` says that the folder is ours. The tag beside `v1` tells backup programs to pass
/// over everything, so it is written only where there is nothing else.
pub fn adopt(root: &Path) -> Result<()> {
    let own = root.join(VERSIONED);
    if fs::read(own.join(TAG_FILE)).is_ok_and(|tag| tag == TAG.as_bytes()) {
        return Ok(());
    }
    if let Some(found) = foreign_entry(&own) {
        let message = format!("{} is not a hermetic cache: it holds {VERSIONED}/{found}", root.display());
        return Err(Error::input(message).hint("give --cache-dir or HERMETIC_CACHE a folder of its own"));
    }
    fs::create_dir_all(&own).cannot("create the cache folder", root)?;
    // A cache that is read-only or full opens without its tags.
    drop(fs::write(own.join(TAG_FILE), TAG));
    if names(root).iter().all(|name| name == VERSIONED || name == "lost+found") {
        drop(fs::write(root.join(TAG_FILE), TAG));
    }
    Ok(())
}

/// An archive or a cleaner may have left the tag out, so a cache is also known by what it holds.
fn foreign_entry(own: &Path) -> Option<String> {
    let areas = names(own);
    let is_known = |name: &str| name == TAG_FILE || Area::ALL.iter().any(|area| area.folder() == name);
    if let Some(unknown) = areas.iter().find(|name| !is_known(name)) {
        return Some(unknown.clone());
    }
    let has_digest = |folder: &Path| names(folder).iter().any(|name| is_digest(name));
    let blobs = own.join(Area::Blobs.folder());
    let is_cache = own.join(GATE).exists()
        || areas.iter().any(|area| has_digest(&own.join(area)))
        || names(&blobs).iter().any(|folder| has_digest(&blobs.join(folder)));
    let holds_files = |area: &&String| {
        let entries = walkdir::WalkDir::new(own.join(area)).follow_root_links(false).min_depth(1).into_iter();
        entries.flatten().any(|entry| entry.file_type().is_file())
    };
    // Another process may be making this cache at this moment; it writes the tag first.
    let is_tagged = || fs::read(own.join(TAG_FILE)).is_ok_and(|tag| tag == TAG.as_bytes());
    if is_cache { None } else { areas.iter().find(holds_files).filter(|_| !is_tagged()).cloned() }
}

/// Whether `name` is one that the cache gives to what it keeps.
pub fn is_digest(name: &str) -> bool {
    name.parse::<Digest>().is_ok()
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}
