//! Hashing every blob and opening every result, and removing what is damaged.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use rayon::prelude::*;
use serde::Serialize;

use super::cache::Area;
use super::context::Context;
use super::results::Record;
use crate::base::{Blob, Digest, IoContext, Result, entries, remove_tree};

#[derive(Serialize)]
pub struct Verified {
    pub blobs: usize,
    pub results: usize,
    /// Relative to the versioned folder.
    pub removed: Vec<String>,
}

pub fn verify(cx: &Context) -> Result<Verified> {
    let store = &cx.store;
    let blobs: Vec<PathBuf> =
        entries(&store.area(Area::Blobs)).iter().flat_map(|folder| entries(folder)).collect();
    let bytes = blobs.iter().filter_map(|path| fs::metadata(path).ok()).map(|found| found.len()).sum();
    let task = cx.events.task(format!("hashing {} blobs", blobs.len()), Some(bytes));
    let mut removed = remove_damaged(&blobs, |path| {
        let named = path.file_name().and_then(|name| name.to_str()?.parse::<Digest>().ok());
        if !path.is_file() || named.is_none_or(|digest| store.blob_path(digest) != *path) {
            return Ok(false);
        }
        let found = match File::open(path).and_then(Blob::read) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(true),
            read => read.cannot("read", path)?,
        };
        task.advance(found.size);
        Ok(Some(found.digest) == named)
    })?;
    drop(task);
    let mut records = entries(&store.area(Area::Results));
    records.retain(|path| !super::confirmed_pins::is_record(store, path));
    records.retain(|path| !super::known_trees::is_record(store, path));
    removed.extend(remove_damaged(&records, |path| {
        Ok(Record::read(path).is_some_and(|record| record.stored_outputs(store).is_some()))
    })?);
    let inside = |path: &PathBuf| path.strip_prefix(store.dir()).unwrap_or(path).display().to_string();
    Ok(Verified { blobs: blobs.len(), results: records.len(), removed: removed.iter().map(inside).collect() })
}

/// What has gone meanwhile was collected, not damaged.
fn remove_damaged(
    paths: &[PathBuf],
    is_sound: impl Fn(&PathBuf) -> Result<bool> + Sync,
) -> Result<Vec<PathBuf>> {
    let judge = |path: &PathBuf| {
        if is_sound(path)? || fs::symlink_metadata(path).is_err() {
            return Ok(None);
        }
        remove_tree(path).cannot("remove", path).map(|()| Some(path.clone()))
    };
    let mut removed =
        paths.par_iter().filter_map(|path| judge(path).transpose()).collect::<Result<Vec<_>>>()?;
    removed.sort();
    Ok(removed)
}
