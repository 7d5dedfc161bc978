//! The lock on an output folder. It is on the folder itself, so builds with different caches share it.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::base::{Events, IoContext, Result};
use crate::store::{Access, acquire};

/// Makes the folder if need be, and holds it against other builds until the file is dropped.
pub fn folder(path: &Path, events: &Events) -> Result<File> {
    loop {
        fs::create_dir_all(path).cannot("create", path)?;
        let folder = File::open(path).cannot("open", path)?;
        acquire(&folder, Access::Exclusive, &format!("the output folder {}", path.display()), events)
            .cannot("lock", path)?;
        // The build that we waited for has probably put another folder in this one's place.
        let held = folder.metadata().cannot("read", path)?;
        if fs::metadata(path).is_ok_and(|found| (found.dev(), found.ino()) == (held.dev(), held.ino())) {
            return Ok(folder);
        }
    }
}
