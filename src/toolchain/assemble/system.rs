//! What every root holds, whatever it is made of: mount points, the user and the host's name.

use super::rootfs;
use crate::base::Result;
use crate::formats::confined::Confined;
use crate::model::contract::{GID, HOME_DIR, HOST_NAME, UID};
use crate::model::definition::MOUNT_POINTS;

const USER: &str = "hermetic";

/// Doing this twice changes nothing.
pub fn furnish(root: &Confined) -> Result<()> {
    for folder in MOUNT_POINTS {
        root.remove(folder)?;
        root.create_dir(folder, if folder == "/tmp" { 0o1777 } else { 0o755 })?;
    }
    let user = format!("{USER}:x:{UID}:{GID}::{HOME_DIR}:/bin/sh");
    add_account(root, "/etc/passwd", "root:x:0:0:root:/root:/bin/sh", &user, UID)?;
    add_account(root, "/etc/group", "root:x:0:", &format!("{USER}:x:{GID}:"), GID)?;
    let hosts = format!("127.0.0.1 localhost {HOST_NAME}\n::1 localhost\n");
    rootfs::write(root, "/etc/hosts", &hosts, 0o644)?;
    rootfs::write(root, "/etc/hostname", &format!("{HOST_NAME}\n"), 0o644)?;
    rootfs::write(root, "/etc/resolv.conf", "", 0o644)
}

/// Puts `ours` in the place of any line with its name or number. A new file starts with `first`.
fn add_account(root: &Confined, file: &str, first: &str, ours: &str, number: u32) -> Result<()> {
    let old = rootfs::read(root, file)?.unwrap_or_else(|| first.to_owned());
    let clashes = |line: &str| {
        let mut fields = line.split(':');
        fields.next() == Some(USER) || fields.nth(1) == Some(&number.to_string())
    };
    let lines: Vec<&str> = old.lines().filter(|line| !clashes(line)).chain([ours, ""]).collect();
    rootfs::write(root, file, &lines.join("\n"), 0o644)
}
