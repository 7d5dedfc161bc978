//! The moment at which a new set of outputs takes the old one's place.
//!
//! Where it can, it swaps the whole folder in one system call, so that even a kill leaves it wholly
//! old or wholly new. A folder that holds other people's files, or is a mount point, is changed by
//! one rename for each file; the next build finishes what a kill left half done.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags};

use super::FolderContents;
use crate::base::{IoContext, Result};
use crate::model::Artifact;
use crate::model::output_names::{self, PENDING, RECEIPT};
use crate::store::{Scratch, create_parent};

type Paths = HashSet<PathBuf>;

/// `staging`, inside the folder, holds under `new` all that is `wanted` and not `intact`.
pub fn commit(
    contents: &FolderContents,
    ours: &Paths,
    wanted: &Paths,
    intact: &[&Artifact],
    staging: Scratch,
) -> Result<()> {
    let out = &contents.folder;
    let draft = staging.path().join("new");
    let all_ours = contents.entries.keys().all(|path| ours.contains(path));
    let Some(beside) = all_ours.then(|| move_beside(out, &draft).ok()).flatten() else {
        return in_place(contents, ours, wanted, &draft);
    };
    drop(staging);
    let draft = beside.path().join("new");
    // It is about to be the output folder, which other builds must find held.
    let _held = fs::File::open(&draft).and_then(|new| new.lock().map(|()| new)).cannot("lock", &draft)?;
    if swap(out, &draft, intact).is_err() {
        return in_place(contents, ours, wanted, &draft);
    }
    // What someone put in the folder since it was listed is now in the old one.
    let old = FolderContents::of(&draft)?;
    old.entries
        .iter()
        .filter(|(path, found)| !found.is_dir() && !ours.contains(*path))
        .try_for_each(|(path, _)| move_file(&draft, out, path))
}

fn move_beside(out: &Path, draft: &Path) -> Result<Scratch> {
    let beside = Scratch::new(out.parent().unwrap_or(out), output_names::STAGING)?;
    fs::rename(draft, beside.path().join("new")).cannot("move", draft)?;
    Ok(beside)
}

fn swap(out: &Path, draft: &Path, intact: &[&Artifact]) -> io::Result<()> {
    let (old, new) = (fs::metadata(out)?, fs::metadata(draft)?);
    if (old.uid(), old.gid()) != (new.uid(), new.gid()) {
        return Err(io::Error::other("the folder would change hands"));
    }
    fs::set_permissions(draft, old.permissions())?;
    for artifact in intact {
        let path = draft.join(&artifact.path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::hard_link(out.join(&artifact.path), path)?;
    }
    Ok(rustix::fs::renameat_with(CWD, draft, CWD, out, RenameFlags::EXCHANGE)?)
}

fn in_place(contents: &FolderContents, ours: &Paths, wanted: &Paths, draft: &Path) -> Result<()> {
    let out = &contents.folder;
    let new = FolderContents::of(draft)?;
    // Children sort after their folder, so in reverse each folder is emptied before it is tried.
    for (path, found) in contents.entries.iter().rev().filter(|(path, _)| ours.contains(*path)) {
        let changes_kind = new.entries.get(path).is_some_and(|next| next.is_dir() != found.is_dir());
        if wanted.contains(path) && !changes_kind {
            continue;
        }
        match found.is_dir() {
            // It stays if other people's files are in it.
            true => drop(fs::remove_dir(out.join(path))),
            false => fs::remove_file(out.join(path)).cannot("remove", out.join(path))?,
        }
    }
    fs::rename(draft.join(RECEIPT), out.join(PENDING)).cannot("write", out.join(PENDING))?;
    let files = new.entries.iter().filter(|(path, found)| !found.is_dir() && *path != Path::new(RECEIPT));
    files.into_iter().try_for_each(|(path, _)| move_file(draft, out, path))?;
    fs::rename(out.join(PENDING), out.join(RECEIPT)).cannot("write", out.join(RECEIPT))
}

fn move_file(from: &Path, to: &Path, path: &Path) -> Result<()> {
    create_parent(&to.join(path))?;
    fs::rename(from.join(path), to.join(path)).cannot("write", to.join(path))
}
