//! Changing what a step's programs learn about their host, through the library that `host.h` describes.
//! `stabilize` fixes facts with it, and `check` varies them.

pub mod check;

use std::path::PathBuf;

use super::preload::LibraryFolder;
use super::{Mount, Process};
use crate::base::{Error, Result};
use crate::model::{Action, Stabilize};
use crate::store::{Area, Derived, Store};

/// Empty if the compiler that built hermetic does not make x86-64 Linux programs.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/host.so"));
pub const AVAILABLE: bool = !LIBRARY.is_empty();

/// `host.h` has the same name.
const STABILIZE_FOLDER: &str = "/.hermetic/stabilize";

/// Makes the programs of `process` see the facts that `action` asks for fixed.
/// Returns the folder of the cache that it has mounted.
pub fn stabilize(store: &Store, process: &mut Process, action: &Action) -> Result<Option<Derived>> {
    if action.stabilize.is_empty() {
        return Ok(None);
    }
    if !AVAILABLE {
        return Err(Error::machine("this build of hermetic cannot carry out `stabilize`")
            .hint("use hermetic for x86-64 Linux"));
    }
    if action.stabilize.contains(&Stabilize::Cores) && !action.env.contains_key("JOBS") {
        process.env.insert("JOBS".to_owned(), "1".to_owned());
    }
    let [clock, kernel, cores, order] =
        [Stabilize::Clock, Stabilize::Kernel, Stabilize::Cores, Stabilize::FolderOrder]
            .map(|fact| action.stabilize.contains(&fact).into());
    let setting = [action.epoch.cast_signed(), clock, kernel, cores, order];
    let (entry, folder) = library_folder(&setting).cached(store, Area::Stabilize)?;
    mount(process, folder, STABILIZE_FOLDER)?;
    Ok(Some(entry))
}

/// The setting is a file, so that it leaves the environment alone.
fn library_folder(setting: &[i64]) -> LibraryFolder {
    let setting = Vec::from_iter(setting.iter().flat_map(|number| number.to_le_bytes()));
    LibraryFolder::new("host.so", LIBRARY).with("setting", setting)
}

/// Mounts a `library_folder`. One copy of the library reads the settings of both uses.
fn mount(process: &mut Process, host: PathBuf, at: &str) -> Result<()> {
    if !process.mounts.iter().any(|mount| mount.at == STABILIZE_FOLDER) {
        // Last, since it goes straight to the kernel and would hide the libraries after it.
        process.preload_also_under_musl(at)?;
    }
    process.mounts.push(Mount { host, at: at.to_owned() });
    Ok(())
}
