//! Changing what a step's programs learn about their host, through the library that `host.h` describes.
//! `stabilize` fixes facts with it, and `check` varies them.

pub mod check;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use super::cures::empty_libraries;
use super::{Mount, Process};
use crate::base::{Digest, Error, IoContext, Result};
use crate::formats::confined::Confined;
use crate::model::{Action, Stabilize};
use crate::store::{Area, Depth, Derived, Store};

/// Empty if the compiler that built hermetic does not make x86-64 Linux programs.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/host.so"));
pub const AVAILABLE: bool = !LIBRARY.is_empty();

/// `host.h` has the same name.
const STABILIZE_FOLDER: &str = "/.hermetic/stabilize";

/// What glibc's loader may put for `$PLATFORM` in a program that can use the library.
const PLATFORMS: [&str; 3] = ["x86_64", "haswell", "xeon_phi"];
/// A shared AddressSanitizer stops unless the first library's path contains `libasan.so`, and a static one if
/// a mapped file's does. So the library is loaded through a link of this name.
const LINK: &str = "harmless-to-libasan.so";
/// It does not expand `$PLATFORM`.
const MUSL_LOADER: &str = "/lib/ld-musl-x86_64.so.1";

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
    let others = Vec::from_iter(empty_libraries().map(|(platforms, bytes)| (platforms, Digest::of(bytes))));
    let key = Digest::of_json(&(setting, Digest::of(LIBRARY), PLATFORMS, LINK, others));
    // The whole entry is not mounted, since each use changes its times.
    let files = |entry: &Path| entry.join("files");
    let entry = store.derive(Area::Stabilize, key, Depth::Files, |entry| {
        write_folder(&files(entry), &setting).cannot("fill", entry)
    })?;
    mount(process, &files(&entry.path), STABILIZE_FOLDER)?;
    Ok(Some(entry))
}

/// Makes `folder`, with the library and its setting. That is a file, so that it leaves the environment alone.
fn write_folder(folder: &Path, setting: &[i64]) -> io::Result<()> {
    let create = |folder: &Path| fs::create_dir(folder).and_then(|()| open_to_all(folder));
    create(folder)?;
    write(&folder.join("setting"), &Vec::from_iter(setting.iter().flat_map(|number| number.to_le_bytes())))?;
    for (platforms, bytes) in empty_libraries().chain([(&PLATFORMS[..], LIBRARY.to_vec())]) {
        let first = folder.join(platforms[0]);
        create(&first)?;
        write(&first.join("host.so"), &bytes)?;
        symlink("host.so", first.join(LINK))?;
        platforms[1..].iter().try_for_each(|other| symlink(platforms[0], folder.join(other)))?;
    }
    Ok(())
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::write(path, bytes).and_then(|()| open_to_all(path))
}

fn open_to_all(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

/// Mounts what `write_folder` made. One copy of the library reads the settings of both uses.
fn mount(process: &mut Process, folder: &Path, at: &str) -> Result<()> {
    if !process.mounts.iter().any(|mount| mount.at == STABILIZE_FOLDER) {
        let has_musl = Confined::open(process.root.dir())?.resolve(MUSL_LOADER)?.is_some();
        let platform = if has_musl { PLATFORMS[0] } else { "$PLATFORM" };
        // Last, since it goes straight to the kernel and would hide the libraries after it.
        process.preload(&format!("{at}/{platform}/{LINK}"));
    }
    process.mounts.push(Mount { host: folder.to_owned(), at: at.to_owned() });
    Ok(())
}
