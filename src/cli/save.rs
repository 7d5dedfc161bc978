//! Writing a file that a command makes, so that it is never seen half written.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use crate::base::{IoContext, Result};
use crate::model::output_names;
use crate::store::Scratch;

/// Replaces a regular file, or the one that a link leads to, only once `write` has succeeded.
/// Anything else, such as `/dev/stdout`, is written through.
pub fn save(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    if path.parent() == Some(Path::new("/dev")) || path.metadata().is_ok_and(|found| !found.is_file()) {
        return write(&File::create(path).cannot_input("write", path)?);
    }
    let target = path.canonicalize().or_else(|_| std::path::absolute(path)).cannot_input("find", path)?;
    let scratch = Scratch::new(target.parent().unwrap_or(&target), output_names::STAGING)?;
    let draft = scratch.path().join("draft");
    let file = File::create_new(&draft).cannot("write", path)?;
    write(&file)?;
    file.sync_all().and_then(|()| fs::rename(&draft, &target)).cannot("write", path)
}

pub fn save_bytes(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    save(path, |mut file| file.write_all(bytes.as_ref()).cannot("write", path))
}
