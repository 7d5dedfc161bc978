//! Finding the GPUs that a step asks for, and all that a sandbox needs to use them.

mod cdi;
mod files;
mod nvidia;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;

use rustix::fs::{Access, access};

pub use super::process::Gpus;

use self::nvidia::Driver;
use super::Mount;
use crate::base::{Digest, IoContext, Result};

const CDI_FOLDERS: &str = "/etc/cdi:/var/run/cdi";

/// `request` holds indexes, UUIDs and CDI names, or the one word `all`.
pub fn find(request: &[String]) -> Result<Gpus> {
    let all = ["all".to_owned()];
    let request = if request.is_empty() { &all } else { request };
    let root = std::env::var_os("HERMETIC_DRIVER_ROOT").map_or_else(|| "/".into(), PathBuf::from);
    let folders = std::env::var_os("HERMETIC_CDI_DIRS").unwrap_or_else(|| CDI_FOLDERS.into());
    // A stale CDI file explains more than the broken driver that goes with it, so it is read first.
    let described = cdi::find(&folders, request)?;
    let driver = Driver::ask(&root)?;
    let mut gpus = match described {
        Some(gpus) => gpus,
        None => nvidia::discover(&root, driver.as_ref(), request)?,
    };
    for Mount { host, .. } in &gpus.devices {
        access(host, Access::READ_OK | Access::WRITE_OK).cannot("use the GPU device", host).map_err(
            |error| error.hint("join the group that owns it, usually `video` or `render`, and log in again"),
        )?;
    }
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
