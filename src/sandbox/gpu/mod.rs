//! Finding the GPUs that a step asks for, and all that a sandbox needs to use them.

mod cdi;
mod files;
mod nvidia;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

pub use super::process::Gpus;

use self::nvidia::{Driver, VISIBLE};
use super::Mount;
use crate::base::{Digest, IoContext, Result};

const CDI_FOLDERS: &str = "/etc/cdi:/var/run/cdi";

/// `request` holds indexes, UUIDs and CDI names, or the one word `all`.
pub fn find(request: &[String]) -> Result<Gpus> {
    let is_all = request.iter().all(|asked| asked == "all");
    let visible = std::env::var(VISIBLE).ok().filter(|_| is_all);
    let visible =
        visible.as_ref().map(|list| Vec::from_iter(list.split(',').map(|name| name.trim().to_owned())));
    // Only a CDI file tells which nodes a MIG device has.
    let partitions = visible.as_ref().filter(|names| names[0].starts_with("MIG-"));
    let all = vec!["all".to_owned()];
    let request = if is_all { partitions.unwrap_or(&all) } else { request };
    let root = std::env::var_os("HERMETIC_DRIVER_ROOT").map_or_else(|| "/".into(), PathBuf::from);
    let folders = std::env::var_os("HERMETIC_CDI_DIRS").unwrap_or_else(|| CDI_FOLDERS.into());
    // After a boot, asking the driver makes its nodes. A stale CDI file explains more than the broken driver that goes with it.
    let driver = Driver::ask(&root);
    let (described, driver) = (cdi::find(&folders, request)?, driver?);
    let mut gpus = match described {
        Some(gpus) => gpus,
        None => nvidia::discover(&root, driver.as_ref(), request)?,
    };
    if let Some(driver) = driver.as_ref().filter(|_| is_all && partitions.is_none()) {
        driver.keep_visible(&mut gpus.devices, visible.as_deref())?;
    }
    gpus.devices = usable(gpus.devices)?;
    match driver {
        Some(driver) => {
            let cards = driver.cards_behind(&gpus.devices)?;
            gpus.facts = nvidia::facts(&cards);
            gpus.uuids = cards.into_iter().map(|card| card.uuid.clone()).collect();
        }
        None => gpus.facts = gpus.facts_without_driver()?,
    }
    Ok(gpus)
}

/// Leaves out the nodes that this user cannot open and that computing does without. Any other such node is an error.
fn usable(devices: Vec<Mount>) -> Result<Vec<Mount>> {
    let is_nvidia = devices.iter().any(|node| node.at == "/dev/nvidiactl");
    // A link, as in /dev/char, goes with its target.
    let is_any =
        |host: &Path, is: &dyn Fn(&str) -> bool| devices.iter().any(|node| node.host == host && is(&node.at));
    let mut kept = Vec::new();
    for node in &devices {
        let is_capability = is_any(&node.host, &|at| at.starts_with("/dev/nvidia-caps/"));
        let mode = if is_capability { Access::READ_OK } else { Access::READ_OK | Access::WRITE_OK };
        match access(&node.host, mode).cannot("use the GPU device", &node.host) {
            Ok(()) => kept.push(node.clone()),
            Err(_) if is_any(&node.host, &|at| cdi::is_for_displays(at, is_nvidia)) => {}
            Err(error) => {
                return Err(
                    error.hint("join the group that owns it, usually `video` or `render`, and log in again")
                );
            }
        }
    }
    Ok(kept)
}

impl Gpus {
    /// The driver's version and each device's compute capability, or what stands for them where
    /// the driver does not tell.
    pub fn facts(&self) -> BTreeMap<String, String> {
        self.facts.clone()
    }

    /// With no driver to say what the devices are, a result is reused only for the same files
    /// on this machine, until it restarts.
    fn facts_without_driver(&self) -> Result<BTreeMap<String, String>> {
        const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
        let boot = std::fs::read_to_string(BOOT_ID).cannot("read", BOOT_ID)?;
        let mut listing = serde_json::to_string(&self.env).expect("variables are strings");
        for Mount { host, at } in self.devices.iter().chain(&self.mounts) {
            let file = host.metadata().ok().filter(std::fs::Metadata::is_file);
            let changed =
                file.and_then(|file| file.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok());
            listing += &format!("{at}\0{}\0{}\0", host.display(), changed.unwrap_or_default().as_nanos());
        }
        Ok([("boot".to_owned(), boot.trim().to_owned()), ("files".to_owned(), Digest::of(listing).hex())]
            .into())
    }
}
