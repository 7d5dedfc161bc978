//! `/src`: an overlay on the snapshot where one can serve, and a copy of it elsewhere.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, XattrFlags, setxattr, statfs, utimensat};
use rustix::process::{getgid, getuid};

use super::mounts;
use super::order::Sorter;
use super::plan::{Plan, SourceMode, View};
use crate::base::{Error, IoContext, Result, remove_tree};
use crate::model::contract::OUTDATED;

/// The folder in the scratch folder that is `/src` in copy mode.
pub const COPY: &str = "src";
const UPPER: &str = "changes";

pub fn mount(plan: &Plan, sorter: &mut Sorter, at: &Path) -> Result<View> {
    let continued = [COPY, UPPER].iter().any(|name| plan.scratch().join(name).exists());
    let view = mount_view(plan, sorter, at)?;
    if !continued {
        plan.outdated.par_iter().try_for_each(|file| set_time(&at.join(file), OUTDATED as i64, 0))?;
    }
    Ok(view)
}

/// What an earlier process left in the scratch folder decides the mode.
fn mount_view(plan: &Plan, sorter: &mut Sorter, at: &Path) -> Result<View> {
    let (copy, upper) = (plan.scratch().join(COPY), plan.scratch().join(UPPER));
    let mut view = View::Copy { sorted: false, forced_by: None };
    match plan.source() {
        None => mounts::make_folder(&copy, 0o755)?,
        Some(_) if copy.exists() => {}
        Some(source) => {
            let continued = upper.exists();
            let mut forced_by = None;
            if continued || plan.source_mode != Some(SourceMode::Copy) {
                match overlay(source, plan.scratch(), sorter, at)? {
                    Ok(()) => return Ok(View::Overlay { sorted: sorter.works }),
                    Err(reason) if continued || plan.source_mode.is_some() => {
                        return Err(Error::machine(format!("/src cannot be an overlay, because {reason}"))
                            .hint("move the cache to a local disk with --cache-dir, or set HERMETIC_SOURCE_MODE=copy"));
                    }
                    Err(reason) => forced_by = Some(reason),
                }
            }
            let sorter = Sorter::new(plan.scratch(), plan.variation.reverse_folders)?;
            // Under another name until it is whole, so that no later process continues in half a copy.
            let partial = plan.scratch().join("partial");
            remove_tree(&partial).and_then(|()| fs::create_dir(&partial)).cannot("create", &partial)?;
            copy_folder(source, &partial, &sorter)?;
            fs::rename(&partial, &copy).cannot("create", &copy)?;
            view = View::Copy { sorted: sorter.works, forced_by };
        }
    }
    mounts::bind(&copy, at)?;
    Ok(view)
}

/// Mounts the overlay. The inner error says why this machine cannot have one.
fn overlay(source: &Path, scratch: &Path, sorter: &mut Sorter, at: &Path) -> Result<Result<(), String>> {
    let (upper, work) = (scratch.join(UPPER), scratch.join("work"));
    // A volatile overlay marks its work folder so that it cannot be used again.
    remove_tree(&work).and_then(|()| fs::create_dir(&work)).cannot("create", &work)?;
    match statfs(scratch).cannot("examine", scratch)?.f_type as u32 {
        0x794c_7630 => return Ok(Err("the cache folder is itself on an overlay".into())),
        0x6969 => return Ok(Err("the cache folder is on NFS".into())),
        _ => {}
    }
    // Without extended attributes an overlay mounts, but cannot remake a folder that the step deleted.
    if setxattr(&work, "user.hermetic", b"", XattrFlags::empty()).is_err() {
        return Ok(Err("the cache folder's file system has no extended attributes".into()));
    }
    // An overlay cannot change a file whose owner or group the namespace lacks.
    let owner = fs::metadata(source).cannot("examine", source)?;
    if (owner.uid(), owner.gid()) != (getuid().as_raw(), getgid().as_raw()) {
        return Ok(Err("the cache folder's files belong to another user or group".into()));
    }
    let fresh = !upper.exists();
    if fresh {
        fs::create_dir(&upper).cannot("create", &upper)?;
        copy_attributes(source, &upper)?;
    }
    let mounted = mounts::overlay([source, &sorter.skeleton(source)?], Some([&upper, &work]), at);
    if mounted.is_err() && fresh {
        fs::remove_dir(&upper).cannot("remove", &upper)?;
    }
    Ok(mounted.map_err(|cause| format!("the kernel refuses a rootless overlay ({cause})")))
}

fn copy_folder(from: &Path, to: &Path, sorter: &Sorter) -> Result<()> {
    let mut inner = Vec::new();
    for (name, kind) in sorter.entries(from)? {
        let (old, new) = (from.join(&name), to.join(&name));
        if kind.is_dir() {
            fs::create_dir(&new).cannot("create", &new)?;
            inner.push((old, new));
            continue;
        }
        if kind.is_symlink() {
            fs::read_link(&old).and_then(|target| symlink(target, &new)).cannot("create", &new)?;
        } else {
            fs::copy(&old, &new).cannot("create", &new)?;
        }
        copy_attributes(&old, &new)?;
    }
    inner.par_iter().try_for_each(|(old, new)| copy_folder(old, new, sorter))?;
    copy_attributes(from, to)
}

/// `fs::copy` has given a file its mode already, and a link has none.
fn copy_attributes(from: &Path, to: &Path) -> Result<()> {
    let found = fs::symlink_metadata(from).cannot("examine", from)?;
    if found.is_dir() {
        mounts::make_folder(to, found.mode() & 0o777)?;
    }
    set_time(to, found.mtime(), found.mtime_nsec())
}

fn set_time(to: &Path, seconds: i64, nanoseconds: i64) -> Result<()> {
    let time = Timespec { tv_sec: seconds, tv_nsec: nanoseconds };
    let times = Timestamps { last_access: time, last_modification: time };
    utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW).cannot("set the time of", to)
}
