//! Finding the GPUs that a step asks for, and all that a sandbox needs to use them.

mod cdi;
mod discover;
mod files;
mod nvidia;
mod spec;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;

use rustix::fs::{Access, access};

use self::nvidia::Driver;
use super::Mount;
use crate::base::{Digest, Error, IoContext, Result};
use crate::model::Env;

/// Holds the driver's libraries under the names that programs load them by.
const LIBRARY_DIR: &str = "/.hermetic/gpu/lib";
const PROGRAM_DIR: &str = "/.hermetic/gpu/bin";
const CDI_FOLDERS: &str = "/etc/cdi:/var/run/cdi";

#[derive(Clone, Debug, Default)]
pub struct Gpus {
    /// Device nodes. Each `at` is under `/dev`.
    pub devices: Vec<Mount>,
    /// The driver's files, read-only, at any path. A link that a hook would make is one more mount
    /// of its target, so a runtime has nothing to do but mount.
    pub mounts: Vec<Mount>,
    /// The NVIDIA UUID of each chosen GPU, for an engine's device request. Empty if no NVIDIA driver answers.
    pub uuids: Vec<String>,
    /// The CDI files that describe them; none if they were discovered.
    pub described_by: Vec<PathBuf>,
    env: Env,
    facts: BTreeMap<String, String>,
}

/// Sandbox path to host path.
type Files = BTreeMap<PathBuf, PathBuf>;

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
        None => discover::find(&root, driver.as_ref(), request)?,
    };
    for Mount { host, .. } in &gpus.devices {
        access(host, Access::READ_OK | Access::WRITE_OK).cannot("use the GPU device", host).map_err(
            |error| error.hint("join the group that owns it, usually `video` or `render`, and log in again"),
        )?;
    }
    match driver {
        Some(driver) => {
            let cards = driver.behind(&gpus.devices)?;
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

    /// Adds the driver's variables and programs, and puts its libraries first on the loader's path.
    pub fn extend_env(&self, env: &mut Env) {
        env.extend(self.env.clone());
        let old = |name| env.get(name).map(String::as_str).filter(|value| !value.is_empty());
        let join = |parts: [Option<&str>; 2]| parts.into_iter().flatten().collect::<Vec<_>>().join(":");
        let libraries = join([Some(LIBRARY_DIR), old("LD_LIBRARY_PATH")]);
        let programs = join([old("PATH"), Some(PROGRAM_DIR)]);
        env.extend([("LD_LIBRARY_PATH".to_owned(), libraries), ("PATH".to_owned(), programs)]);
    }

    /// Nothing says what these devices are, so a result holds only for the same files on this
    /// machine, until it restarts.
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

/// Engines want real paths, and a file that has gone should be named before anything runs.
fn mounts(files: Files) -> Result<Vec<Mount>> {
    let mount = |(at, host): (PathBuf, PathBuf)| {
        Ok(Mount { host: host.canonicalize().cannot("find", &host)?, at: at.to_string_lossy().into_owned() })
    };
    files.into_iter().map(mount).collect()
}

fn no_such_gpu(asked: &str, known: impl IntoIterator<Item = String>) -> Error {
    Error::machine(format!("this machine has no GPU `{asked}`"))
        .hint(format!("it has {}", known.into_iter().collect::<Vec<_>>().join(", ")))
}
