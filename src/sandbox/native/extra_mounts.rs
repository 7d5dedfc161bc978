//! Mounting a driver's files and cache folders at paths that the toolchain lacks, without writing to it.
//!
//! The nearest folder that does exist is covered with a tmpfs, and its entries are mounted back in.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::mounts::{self, resolve};
use super::plan::Bind;
use crate::base::{IoContext, Result};

pub fn add(root: &Path, binds: &[&Bind]) -> Result<()> {
    // In path order a folder is covered before any folder inside it.
    let mut by_folder = BTreeMap::<PathBuf, BTreeMap<PathBuf, &Bind>>::new();
    for bind in binds {
        let at = Path::new(&bind.at);
        // A link at the path itself is replaced, not followed.
        let parent = resolve(root, at.parent().unwrap_or(at))?;
        let point = parent.join(at.file_name().unwrap_or_default());
        if !bind.writable
            && fs::symlink_metadata(&point).is_ok_and(|found| found.is_file())
            && bind.host().is_file()
        {
            mounts::bind_read_only(bind.host(), &point)?;
            continue;
        }
        let folder = parent.ancestors().find(|folder| folder.is_dir()).unwrap_or(root).to_owned();
        by_folder.entry(folder).or_default().insert(point, bind);
    }
    for (folder, added) in &by_folder {
        cover(folder, |path| !added.contains_key(path))?;
        for (point, bind) in added {
            mounts::make_point(bind.host(), point)?;
            // A writable one comes later, when the root and all below it has been made read-only.
            if !bind.writable {
                mounts::bind_read_only(bind.host(), point)?;
            }
        }
        mounts::make_top_read_only(folder)?;
    }
    Ok(())
}

fn cover(folder: &Path, keep: impl Fn(&Path) -> bool) -> Result<()> {
    let held = File::open(folder).cannot("open", folder)?;
    let beneath = PathBuf::from(format!("/proc/self/fd/{}", held.as_raw_fd()));
    mounts::tmpfs(folder)?;
    for entry in fs::read_dir(&beneath).cannot("list", folder)? {
        let entry = entry.cannot("list", folder)?;
        let (old, new) = (entry.path(), folder.join(entry.file_name()));
        if !keep(&new) {
            continue;
        }
        if let Ok(target) = fs::read_link(&old) {
            symlink(target, &new).cannot("create", &new)?;
        } else {
            mounts::make_point(&old, &new)?;
            mounts::bind_read_only(&old, &new)?;
        }
    }
    Ok(())
}
