//! The folders that a job keeps between its runs, for tools such as ccache.
//!
//! ```text
//! local/caches/KEY/       one job of one checkout on one toolchain; its mtime is its last use
//! local/caches/KEY/PATH/  one of its folders, named by the hash of its path in the sandbox
//! locks/caches-KEY        held for as long as a process may write there
//! ```

use std::fs;
use std::path::Path;

use super::Attempt;
use crate::base::{Digest, Error, IoContext, Result};
use crate::model::Action;
use crate::sandbox::Cache;
use crate::store::{Area, Context};

/// Waits until no other process uses the job's folders. Without `attempt.caches` they are new ones
/// in `scratch`.
pub fn open(
    cx: &Context,
    action: &Action,
    attempt: &Attempt<'_>,
    root: &Path,
    scratch: &Path,
) -> Result<Vec<Cache>> {
    if action.caches.is_empty() {
        return Ok(Vec::new());
    }
    action.caches.iter().try_for_each(|at| check_vacant(root, at))?;
    let (home, turn) = match attempt.caches {
        None => (scratch.join("caches"), None),
        Some(project) => {
            // ccache tells compilers apart by size and mtime, which two toolchains can share.
            let owner = (project, attempt.job, action.toolchain, action.contract);
            let key = Digest::of_json(&owner);
            let turn = cx.store.file_lock(
                &format!("caches-{}", key.hex()),
                &format!("the cache folders of `{}`", attempt.job),
            )?;
            let home = cx.store.entry(Area::StepCaches, key);
            cx.store.mark_used(&home);
            (home, Some(turn.into()))
        }
    };
    let folder = |at: &String| {
        let host = home.join(Digest::of(at).short());
        fs::create_dir_all(&host).cannot("create", &host)?;
        Ok(Cache { host, at: at.clone(), turn: turn.clone() })
    };
    action.caches.iter().map(folder).collect()
}

pub fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

/// Runtimes disagree on what a mount does to a link, and none should hide a part of the toolchain.
fn check_vacant(root: &Path, at: &str) -> Result<()> {
    let mut path = root.to_owned();
    for name in at[1..].split('/') {
        path.push(name);
        match fs::symlink_metadata(&path) {
            Err(_) => return Ok(()),
            Ok(found) if !found.is_dir() => break,
            Ok(_) => {}
        }
    }
    if !path.is_symlink() && is_empty(&path) {
        return Ok(());
    }
    let taken = path.strip_prefix(root).unwrap_or(&path).display();
    Err(Error::input(format!("{at} cannot be a cache folder: the toolchain has /{taken}"))
        .hint("choose a path that it does not use, such as /ccache"))
}
