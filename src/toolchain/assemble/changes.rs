//! What a script changed in a root, without the noise that would differ from run to run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{apt, rootfs, times};
use crate::base::{Blob, Hashing, IoContext, Result, walk_sorted};
use crate::formats::archive::clear_library_times;
use crate::formats::layer_writer::write_changes;
use crate::model::definition::MOUNT_POINTS;
use crate::store::Store;

/// Besides the mount points, what a runtime supplies or empties.
const RUNTIMES_OWN: [&str; 6] =
    ["/.dockerenv", "/etc/hostname", "/etc/hosts", "/etc/mtab", "/etc/resolv.conf", "/var/tmp"];

/// Paths from the top of a root.
pub struct Changes {
    /// Of a folder that is gone, only the folder itself.
    removed: BTreeSet<PathBuf>,
    /// New, or of another kind, mode, target or content.
    written: BTreeSet<PathBuf>,
}

impl Changes {
    /// Times are not compared, and are never trusted: a script can set them.
    pub fn between(before: &Path, after: &Path) -> Result<Self> {
        let (old, new) = (list(before)?, list(after)?);
        let is_in_a_folder = |path: &Path| {
            path.parent().is_none_or(|up| up == Path::new("") || new.get(up).is_some_and(Metadata::is_dir))
        };
        let removed = old.keys().filter(|path| !new.contains_key(*path) && is_in_a_folder(path));
        let written = new.par_iter().filter_map(|(path, found)| {
            let is_same = match old.get(path) {
                _ if found.is_file() && apt::is_volatile(path) => Ok(true),
                Some(was) => is_same(&before.join(path), was, &after.join(path), found),
                None => Ok(found.is_dir() && path.ends_with("__pycache__")),
            };
            is_same.cannot("compare", path).map(|is_same| (!is_same).then(|| path.clone())).transpose()
        });
        let mut changes =
            Self { removed: removed.cloned().collect(), written: written.collect::<Result<_>>()? };

        // New bytecode records a time, and old bytecode could pass for that of an edited source.
        for path in new.keys().filter(|path| path.extension().is_some_and(|end| end == "pyc" || end == "pyo"))
        {
            let Some(source) = times::source_of(path).filter(|source| new.contains_key(source)) else {
                continue;
            };
            if (changes.written.remove(path) || changes.written.contains(&source)) && old.contains_key(path) {
                changes.removed.insert(path.clone());
            }
        }
        Ok(changes)
    }

    /// Each path, as a step would name it.
    pub fn paths(&self) -> Vec<String> {
        let removed = self.removed.iter().filter(|path| !apt::is_volatile(path));
        let paths = BTreeSet::from_iter(removed.chain(&self.written));
        paths.into_iter().map(|path| format!("/{}", path.display())).collect()
    }

    /// Stores them as a layer, with the files of `after`, from which it first takes the times.
    pub fn store(&self, store: &Store, after: &Path) -> Result<Blob> {
        for path in self.written.iter().map(|path| after.join(path)) {
            if path.extension().is_some_and(|end| end == "a") && !path.is_symlink() && path.is_file() {
                clear_library_times(&path).cannot("write", &path)?;
            }
            rootfs::set_epoch(&path)?;
        }
        let mut tar = Hashing::new(store.temp_file()?);
        write_changes(after, &self.removed, &self.written, &mut tar)?;
        let (file, layer) = tar.finish();
        store.adopt(file.into_temp_path(), layer.digest).map(|()| layer)
    }
}

fn list(root: &Path) -> Result<BTreeMap<PathBuf, Metadata>> {
    let mut entries = BTreeMap::new();
    walk_sorted(root, |path, found| {
        if !MOUNT_POINTS.iter().chain(&RUNTIMES_OWN).any(|own| path.starts_with(&own[1..])) {
            entries.insert(path.to_owned(), found.clone());
        }
        Ok(())
    })?;
    Ok(entries)
}

fn is_same(old: &Path, was: &Metadata, new: &Path, is: &Metadata) -> io::Result<bool> {
    if was.mode() != is.mode() || !is.is_dir() && was.len() != is.len() {
        return Ok(false);
    }
    if !is.is_file() {
        return Ok(is.is_dir() || fs::read_link(old)?.as_os_str() == fs::read_link(new)?.as_os_str());
    }
    let (mut old, mut new) = (BufReader::with_capacity(64 << 10, File::open(old)?), File::open(new)?);
    let mut other = Vec::new();
    while let piece @ [_, ..] = old.fill_buf()? {
        other.resize(piece.len(), 0);
        new.read_exact(&mut other)?;
        if piece != other {
            return Ok(false);
        }
        old.consume(other.len());
    }
    Ok(true)
}
