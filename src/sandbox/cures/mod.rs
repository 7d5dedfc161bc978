//! The library that every step preloads, which takes chance and the clock out of the tools that it knows.
//! It starts in `enter.c`, and has a file for each tool.

use std::path::Path;

use super::compiles::Compilers;
use super::preload::LibraryFolder;
use super::{Mount, Process};
use crate::base::{Error, Result};
use crate::formats::confined::Confined;
use crate::model::Action;
use crate::store::{Area, Derived, Store};

/// Empty if the compiler that built hermetic does not make x86-64 Linux programs.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cures.so"));

/// `cures.h` has the same two names.
const MOUNT: &str = "/.hermetic/cures";
const SETTINGS_FILE: &str = "/.hermetic/settings";

/// Compilers and interpreters get the step's values of these even if their environment was cleared.
const RESTORED: [&str; 3] = ["SOURCE_DATE_EPOCH", "PERL_HASH_SEED", "PYTHONHASHSEED"];
/// No seed or date is longer, and the library's room for settings is limited.
const LONGEST_VALUE: usize = 200;

/// Variables by which a step says that it uses CUDA, wherever its nvcc comes from.
const CUDA_VARIABLES: [&str; 4] = ["CUDA_HOME", "CUDA_PATH", "CUDACXX", "NVCC"];

/// Makes the programs that `process` starts load the library. Its environment must be complete.
/// Returns the folder of the cache that it has mounted.
pub fn add(store: &Store, process: &mut Process, action: &Action) -> Result<Option<Derived>> {
    add_with(store, process, action.contract.nvcc > 0)
}

/// The same for a process that is no step, with the cures that a step has by default.
pub fn add_defaults(store: &Store, process: &mut Process) -> Result<Option<Derived>> {
    add_with(store, process, true)
}

fn add_with(store: &Store, process: &mut Process, deterministic_nvcc: bool) -> Result<Option<Derived>> {
    if LIBRARY.is_empty() {
        if deterministic_nvcc && has_nvcc(process)? {
            return Err(Error::machine("this build of hermetic cannot make nvcc deterministic")
                .hint("use hermetic for x86-64 Linux, or set `deterministic-nvcc = false` in the step"));
        }
        return Ok(None);
    }
    let (entry, host) = LibraryFolder::new("cures.so", LIBRARY)
        .with("python/sitecustomize.py", include_bytes!("sitecustomize.py"))
        .with("rpm.macros", include_bytes!("rpm.macros"))
        .cached(store, Area::Cures)?;
    process.mounts.push(Mount { host, at: MOUNT.to_owned() });
    process.mounts.push(process.own_file(SETTINGS_FILE));
    process.write_own_file(SETTINGS_FILE, &settings(process, deterministic_nvcc))?;
    process.preload(MOUNT);
    Ok(Some(entry))
}

/// Makes each compiler that `process` starts connect to `compilers`. `add` comes first.
pub fn connect_compilers(process: &mut Process, action: &Action, compilers: Compilers) -> Result<()> {
    process.compilers = Some(compilers);
    process.write_own_file(SETTINGS_FILE, &settings(process, action.contract.nvcc > 0))
}

fn has_nvcc(process: &Process) -> Result<bool> {
    let root = Confined::open(process.root.dir())?;
    let mut folders = process.env.get("PATH").into_iter().flat_map(|path| path.split(':'));
    let holds_it = |folder| root.resolve(Path::new(folder).join("nvcc")).is_ok_and(|found| found.is_some());
    Ok(CUDA_VARIABLES.iter().any(|name| process.env.contains_key(*name)) || folders.any(holds_it))
}

/// What `settings.c` reads.
fn settings(process: &Process, deterministic_nvcc: bool) -> String {
    let mut entries = format!("epoch={}\0", process.epoch);
    if deterministic_nvcc {
        entries += "deterministic-nvcc=true\0";
    }
    if process.compilers.is_some() {
        entries += "compile-cache=true\0";
    }
    if let Some((share, jobs)) = process.share.as_ref().zip(process.env.get("JOBS")) {
        entries += &format!("jobs={jobs}\0cores={}\0", share.machine);
    }
    for name in RESTORED {
        if let Some(value) = process.env.get(name).filter(|value| (1..=LONGEST_VALUE).contains(&value.len()))
        {
            entries += &format!("${name}={value}\0");
        }
    }
    entries
}
