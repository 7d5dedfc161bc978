//! The first stage: new namespaces, with the caller as their one user.

use std::fs;

use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, set_thread_groups, unshare_unsafe};

use super::failure::{Failure, OrDenied};
use super::loopback;
use super::plan::Plan;
use crate::model::contract::{GID, HOST_NAME, UID};

/// The PID namespace is the children's: the next one forked is its init.
pub fn enter(plan: &Plan) -> Result<(), Failure> {
    let (host_uid, host_gid) = (geteuid().as_raw(), getegid().as_raw());
    let (uid, gid) = if plan.draft { (0, 0) } else { (UID, GID) };
    // Only root can shed its groups. Anyone else keeps them, and the seccomp filter hides them.
    let _ = set_thread_groups(&[]);

    unshare(UnshareFlags::NEWUSER).or_denied("create a user namespace")?;
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{uid} {host_uid} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{gid} {host_gid} 1")))
        .or_denied("map the user into its namespace")?;

    unshare(UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC)
        .or_denied("create mount, PID, UTS and IPC namespaces")?;
    match unshare(UnshareFlags::NEWCGROUP) {
        // A kernel without them has no cgroup paths to hide.
        Err(Errno::INVAL) => {}
        made => made.or_denied("create a cgroup namespace")?,
    }
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .or_denied("mount in a namespace")?;
    rustix::system::sethostname(HOST_NAME.as_bytes())
        .and_then(|()| rustix::system::setdomainname(b"(none)"))
        .or_denied("set the host name")?;
    if !plan.network {
        unshare(UnshareFlags::NEWNET).or_denied("create a network namespace")?;
        loopback::raise().or_denied("bring up loopback")?;
    }
    Ok(())
}

fn unshare(flags: UnshareFlags) -> Result<(), Errno> {
    // SAFETY: the hazard is in `FILES`, which splits the table of descriptors; no caller passes it.
    unsafe { unshare_unsafe(flags) }
}
