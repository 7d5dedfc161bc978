//! The library that every step preloads, which takes chance and the clock out of the tools that it knows.
//! It starts in `enter.c`, and has a file for each tool.

mod stub;

use std::path::Path;

pub(super) use self::stub::empty_libraries;
use super::{Mount, Process};
use crate::base::{Digest, Error, Result};
use crate::formats::confined::Confined;
use crate::model::Action;
use crate::store::{Area, Depth, Derived, Store};

/// Empty if the compiler that built hermetic does not make x86-64 Linux programs.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cures.so"));
const PLATFORMS: [&str; 3] = ["x86_64", "haswell", "xeon_phi"];

/// `cures.h` has the same two names.
const MOUNT: &str = "/.hermetic/cures";
const SETTINGS_FILE: &str = "/.hermetic/settings";

/// The library's name in the folder of each platform.
///
/// glibc's loader expands `$PLATFORM`, so a 32-bit program gets a 32-bit file and prints no warning.
/// musl's does not, finds nothing, and says nothing.
///
/// A shared AddressSanitizer stops unless the first library's path contains `libasan.so`, for fear
/// that another replaces `malloc`; ours exports nothing. A static one stops if a mapped file has
/// such a path. So this name is a link, to a file with another name.
const LINK: &str = "harmless-to-libasan.so";

/// The part of the cache entry that is mounted. The whole entry is not, since each use changes its times.
const FILES: &str = "files";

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
    let folder = library_folder(store)?;
    process.mounts.push(Mount { host: folder.path.join(FILES), at: MOUNT.to_owned() });
    process.mounts.push(process.own_file(SETTINGS_FILE));
    process.write_own_file(SETTINGS_FILE, &settings(process, deterministic_nvcc))?;
    process.preload(&format!("{MOUNT}/$PLATFORM/{LINK}"));
    Ok(Some(folder))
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
    for name in RESTORED {
        if let Some(value) = process.env.get(name).filter(|value| (1..=LONGEST_VALUE).contains(&value.len()))
        {
            entries += &format!("${name}={value}\0");
        }
    }
    entries
}

fn library_folder(store: &Store) -> Result<Derived> {
    let mut files = vec![
        ("python/sitecustomize.py".to_owned(), include_bytes!("sitecustomize.py").to_vec()),
        ("rpm.macros".to_owned(), include_bytes!("rpm.macros").to_vec()),
    ];
    let mut links = Vec::new();
    for (platforms, bytes) in empty_libraries().chain([(&PLATFORMS[..], LIBRARY.to_vec())]) {
        let first = platforms[0];
        files.push((format!("{first}/cures.so"), bytes));
        links.push((format!("{first}/{LINK}"), "cures.so"));
        links.extend(platforms[1..].iter().map(|&other| (other.to_owned(), first)));
    }
    let digests = Vec::from_iter(files.iter().map(|(path, bytes)| (path, Digest::of(bytes))));
    store.derive(Area::Cures, Digest::of_json(&(FILES, digests, &links)), Depth::Files, |dir| {
        let (dir, top) = (Confined::open(dir)?, Path::new(FILES));
        files.iter().try_for_each(|(path, bytes)| dir.write(top.join(path), bytes, 0o755))?;
        links.iter().try_for_each(|(path, target)| dir.symlink(top.join(path), target))
    })
}
