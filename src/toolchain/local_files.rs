//! Noticing that a file on this machine, which a lock pins, is no longer the one that was pinned.
//!
//! No result rests on this: a toolchain is made only of bytes that have the pinned hash.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::image;
use crate::base::{Blob, Digest, Error, IoContext, Result, from_here, walk_sorted};
use crate::model::project_lock::Request;
use crate::model::{ImagePin, Lock, Reference, SourcePin};
use crate::store::{Area, Context};

/// Fails if a source's file has changed since `lock` was written. A root file system that has changed is
/// like any image whose tag has moved, so it gets only a warning.
pub fn check_unchanged(cx: &Context, lock: &Lock) -> Result<()> {
    let (content, dir, name) = (lock.content(), lock.dir(), from_here(lock.path()).display());
    if let Some(path) = content.image.as_ref().and_then(|pin| changed_image(cx, pin, dir)) {
        let path = from_here(&path).display();
        cx.events.warning(format!(
            "{path} has changed, and {name} still pins what it held before; \
             to use it as it is now, run `hermetic lock {name}`"
        ));
    }
    let changed = |(source, pin)| Some((source, changed_source(cx, pin, dir)?));
    let Some((source, path)) = content.source.iter().find_map(changed) else { return Ok(()) };
    let path = from_here(&path).display();
    Err(Error::mismatch(format!(
        "{name} is stale: {path}, its source `{source}`, has changed since it was locked"
    ))
    .hint(format!("restore the file, or pin it as it is now with `hermetic lock {name}`")))
}

/// Whether its root file system or a source's file has changed.
pub fn have_changed(cx: &Context, lock: &Lock) -> bool {
    let (content, dir) = (lock.content(), lock.dir());
    content.image.iter().any(|pin| changed_image(cx, pin, dir).is_some())
        || content.source.values().any(|pin| changed_source(cx, pin, dir).is_some())
}

/// The pin's root file system, if it is there and has changed. Its path starts from `dir`.
pub fn changed_image(cx: &Context, pin: &ImagePin, dir: &Path) -> Option<PathBuf> {
    let Reference::Rootfs(path) = &pin.reference else { return None };
    changed(cx, "root file system", &dir.join(path), pin.digest, image::rootfs_digest)
}

/// The same for a source whose `url` is a file on this machine.
pub fn changed_source(cx: &Context, pin: &SourcePin, dir: &Path) -> Option<PathBuf> {
    let Request::File { url, .. } = &pin.request else { return None };
    let path = match url.contains("://") {
        true => url::Url::parse(url).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()?,
        false => dir.join(url),
    };
    let hash = |path: &Path| Ok(File::open(path).and_then(Blob::read).cannot_input("read", path)?.digest);
    changed(cx, "file", &path, pin.file?.digest, hash)
}

/// A file that had the pinned digest is not read again for as long as its stamp stays the same.
fn changed(
    cx: &Context,
    kind: &str,
    path: &Path,
    pinned: Digest,
    hash: impl Fn(&Path) -> Result<Digest>,
) -> Option<PathBuf> {
    let path = path.canonicalize().ok()?;
    let note = cx.store.entry(Area::Stamps, Digest::of(format!("{kind} {}", path.display())));
    let unchanged = format!("{} {pinned}", stamp(&path).ok()?);
    if cx.store.mark_used(&note) && fs::read_to_string(&note).is_ok_and(|text| text == unchanged) {
        return None;
    }
    if !hash(&path).is_ok_and(|found| found == pinned) {
        return Some(path);
    }
    // If this fails, the next use reads the file again.
    drop(cx.store.write(&note, unchanged.as_bytes()));
    None
}

fn stamp(path: &Path) -> Result<Digest> {
    let of = |found: &Metadata| (found.ino(), found.len(), found.mtime(), found.ctime(), found.ctime_nsec());
    let mut stamps = vec![of(&path.metadata().cannot("read", path)?)];
    if path.is_dir() {
        walk_sorted(path, |_, found| {
            stamps.push(of(found));
            Ok(())
        })?;
    }
    Ok(Digest::of_json(&stamps))
}
