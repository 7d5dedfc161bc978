//! The writable file system that holds `/src`: an overlay on the snapshot where one can serve, and a folder
//! with a copy of it elsewhere.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, XattrFlags, setxattr, statfs, utimensat};
use rustix::process::{getgid, getuid};

use super::frame::Frame;
use super::mounts;
use super::order::Sorter;
use super::plan::{Plan, SourceMode, View};
use crate::base::{Error, IoContext, Result, remove_tree};
use crate::model::contract::{self, SOURCE_DIR};

/// In the scratch folder: the top of the root in copy mode, and the overlay's upper layer.
const COPY: &str = "copy";
const UPPER: &str = "changes";

fn source_in(top: &Path) -> PathBuf {
    top.join(&SOURCE_DIR[1..])
}

/// The folder that is `/src` in copy mode.
pub fn copy_in(scratch: &Path) -> PathBuf {
    source_in(&scratch.join(COPY))
}

/// Mounts `frame` with the source in it at `at`. `spare` is a free path on the file system of `sorter`.
pub fn mount(plan: &Plan, frame: &Frame, sorter: &Sorter, spare: &Path, at: &Path) -> Result<View> {
    let continued = copy_in(plan.scratch()).exists() || plan.scratch().join(UPPER).exists();
    for top in [COPY, UPPER].map(|name| plan.scratch().join(name)).iter().filter(|top| top.exists()) {
        frame.clear(top)?;
    }
    let view = mount_view(plan, frame, sorter, spare, at)?;
    if !continued {
        let (source, time) = (source_in(at), contract::outdated(plan.epoch).cast_signed());
        plan.outdated.par_iter().try_for_each(|file| set_time(&source.join(file), time, 0))?;
    }
    Ok(view)
}

/// What an earlier process left in the scratch folder decides the mode.
fn mount_view(plan: &Plan, frame: &Frame, sorter: &Sorter, spare: &Path, at: &Path) -> Result<View> {
    let (top, copy) = (plan.scratch().join(COPY), copy_in(plan.scratch()));
    let mut view = View::Copy { sorted: false, forced_by: None };
    match plan.source() {
        None => mounts::make_folder(&copy, 0o755)?,
        Some(_) if copy.exists() => {}
        Some(source) => {
            let continued = plan.scratch().join(UPPER).exists();
            let mut forced_by = None;
            if continued || plan.source_mode != Some(SourceMode::Copy) {
                let names = || {
                    mounts::make_folder(spare, 0o755)?;
                    sorter.skeleton_at(source, &source_in(spare))?;
                    frame.make_in(&plan.scratch().join(UPPER), spare).map(|()| spare)
                };
                match overlay(source, plan.scratch(), names, at)? {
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
            fs::create_dir_all(&top).and_then(|()| fs::rename(&partial, &copy)).cannot("create", &copy)?;
            view = View::Copy { sorted: sorter.works, forced_by };
        }
    }
    frame.make_in(&top, &top)?;
    mounts::bind(&top, at)?;
    Ok(view)
}

/// Mounts the overlay, whose lowest and upper layers `names` makes. The inner error says why this machine cannot have one.
fn overlay<'a>(
    source: &Path,
    scratch: &Path,
    names: impl FnOnce() -> Result<&'a Path>,
    at: &Path,
) -> Result<Result<(), String>> {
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
    let mounted = mounts::overlay([source.parent().unwrap_or(source), names()?], Some([&upper, &work]), at);
    if mounted.is_err() && fresh {
        remove_tree(&upper).cannot("remove", &upper)?;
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

/// `fs::copy` has given a file its mode already, but its writing clears a setuid bit. A link has no mode.
fn copy_attributes(from: &Path, to: &Path) -> Result<()> {
    let found = fs::symlink_metadata(from).cannot("examine", from)?;
    if found.is_dir() || found.mode() & 0o6000 != 0 {
        fs::set_permissions(to, found.permissions()).cannot("set the mode of", to)?;
    }
    set_time(to, found.mtime(), found.mtime_nsec())
}

fn set_time(to: &Path, seconds: i64, nanoseconds: i64) -> Result<()> {
    let time = Timespec { tv_sec: seconds, tv_nsec: nanoseconds };
    let times = Timestamps { last_access: time, last_modification: time };
    utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW).cannot("set the time of", to)
}
