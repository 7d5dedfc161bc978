//! The second stage: the step's file system, built in the scratch folder and then made the root.

use std::env::set_current_dir;
use std::fs;
use std::path::Path;

use rustix::fs::removexattr;
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::pivot_root;

use super::failure::{Failure, OrDenied};
use super::frame::Frame;
use super::mounts::{self, resolve};
use super::order::Sorter;
use super::plan::{Bind, Plan, View};
use super::{extra_mounts, kernel_files, source};
use crate::base::{IoContext, Result};
use crate::model::contract::{DEPENDENCIES_DIR, HOME_DIR, NEEDS_DIR, SOURCE_DIR};
use crate::sandbox::process::OWN_DIR;

pub fn enter(plan: &Plan) -> Result<View, Failure> {
    // Other users must not reach the step's /tmp, nor a set-uid file that it makes. And a shared
    // cache's set-group-id bit or default ACL would pass to all that the step creates.
    mounts::make_folder(plan.scratch(), 0o700)?;
    let _ = removexattr(plan.scratch(), "system.posix_acl_default");
    // What is put under `stage` is in memory, and only this namespace sees it.
    let stage = plan.scratch().join("stage");
    mounts::make_folder(&stage, 0o755)?;
    mounts::tmpfs(&stage).map_err(|error| Failure::Denied(error.message))?;
    let (toolchain, top) = (&stage.join("toolchain"), &stage.join("top"));
    [toolchain, top].into_iter().try_for_each(|folder| mounts::make_folder(folder, 0o755))?;
    mounts::bind(plan.root(), toolchain)?;

    let mut binds: Vec<&Bind> = plan.mounts.iter().collect();
    let [needs, own, temporary, home]: [Vec<_>; 4] = [NEEDS_DIR, OWN_DIR, "/tmp", HOME_DIR]
        .map(|folder| binds.extract_if(.., |bind| Path::new(&bind.at).starts_with(folder)).collect());
    extra_mounts::add(toolchain, &binds)?;

    let mut sorter = Sorter::new(&stage, plan.variation.reverse_folders)?;
    let frame = Frame::around(toolchain)?;
    let view = source::mount(plan, &frame, &sorter, &stage.join("frame"), top)?;
    let root = if plan.draft {
        // A package manager also writes at the top of its root, so that must stay the real folder.
        for folder in [SOURCE_DIR, "/tmp", HOME_DIR] {
            mounts::bind(&resolve(top, folder)?, &resolve(toolchain, folder)?)?;
        }
        toolchain
    } else {
        mounts::make_read_only(toolchain)?;
        frame.mount_parts(toolchain, top)?;
        top
    };
    mount_folder_of(root, NEEDS_DIR, needs, &mut sorter)?;
    mount_folder_of(root, OWN_DIR, own, &mut sorter)?;
    for bind in temporary.into_iter().chain(home).chain(binds.into_iter().filter(|bind| bind.writable)) {
        let point = resolve(root, &bind.at)?;
        mounts::make_point(bind.host(), &point)?;
        if bind.writable {
            mounts::make_folder(bind.host(), 0o755)?;
            mounts::bind(bind.host(), &point)?;
        } else {
            mounts::bind_read_only(bind.host(), &point)?;
        }
    }
    kernel_files::mount_dev(&resolve(root, "/dev")?, &plan.devices)?;
    kernel_files::mount_proc(&resolve(root, "/proc")?, plan)?;
    kernel_files::mount_sys(&resolve(root, "/sys")?, &stage, plan)?;
    if plan.network {
        for file in ["/etc/resolv.conf", "/etc/hosts"].map(Path::new).into_iter().filter(|file| file.exists())
        {
            mounts::bind_read_only(file, &resolve(root, file)?)?;
        }
    }

    // This stacks the old root on the new one, from where it is then detached.
    set_current_dir(root).cannot("enter", root)?;
    pivot_root(".", ".").and_then(|()| unmount(".", UnmountFlags::DETACH)).or_denied("change the root")?;
    set_current_dir("/").cannot("enter", "/")?;
    Ok(view)
}

/// Makes `folder` a read-only tmpfs that holds `binds`.
fn mount_folder_of(root: &Path, folder: &str, mut binds: Vec<&Bind>, sorter: &mut Sorter) -> Result<()> {
    let top = resolve(root, folder)?;
    mounts::tmpfs(&top)?;
    binds.sort_by_key(|bind| Path::new(&bind.at));
    let mut points =
        binds.iter().map(|bind| Ok((bind, resolve(root, &bind.at)?))).collect::<Result<Vec<_>>>()?;
    sorter.arrange(&mut points);
    for (bind, point) in &points {
        mounts::make_point(bind.host(), point)?;
    }
    for (bind, point) in &points {
        let host = bind.host();
        // Only these hold folders that a build may list.
        let sorted = [NEEDS_DIR, DEPENDENCIES_DIR].iter().any(|top| Path::new(&bind.at).starts_with(top))
            && fs::metadata(host).is_ok_and(|found| found.is_dir())
            && mounts::overlay([host, &sorter.skeleton(host)?], None, point).is_ok();
        if !sorted {
            mounts::bind_read_only(host, point)?;
        }
    }
    mounts::make_top_read_only(&top)
}
