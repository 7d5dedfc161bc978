//! From a lock to a root file system and its variables.
//!
//! ```text
//! packages/KEY/files      a conda package, unpacked; roots hold hard links to its files
//! layers/KEY/root         an image, with or without its apt packages; or a compiled locale
//! roots/KEY/root          what a step sees, with the image's variables beside it in env.json
//! ```
//!
//! Each of these folders stands alone, so any may be removed while the others stay in use.

pub mod apt;
mod assembly;
pub mod conda;
mod linker;
pub mod pypi;
pub mod rootfs;
pub mod runner;
mod storage;
mod system;
mod variables;

use std::path::{Path, PathBuf};

use assembly::Assembly;
pub use assembly::Draft;
use storage::Shelf;
pub use variables::expand;

use super::image;
use crate::base::{Blob, Digest, Result};
use crate::formats::confined::Confined;
use crate::model::contract::Versions;
use crate::model::lock::{Content, Pin};
use crate::model::{Env, Lock};
use crate::net::fetch::Fetcher;
use crate::sandbox::RuntimeChoice;
use crate::store::{Area, Context, Depth, Derived};

/// The version of the assembly, as `contract::Versions::root` records it.
const VERSION: u32 = 1;
const ROOT: &str = "root";
const ENV_FILE: &str = "env.json";

#[derive(Clone, Debug)]
pub struct Toolchain {
    /// Names the content of `dir`. Locks that differ only in their variables share it, so an action
    /// names its toolchain by `Lock::id`.
    pub id: Digest,
    pub dir: PathBuf,
    /// The toolchain's own variables, to be laid over `contract::base_env`. `PATH` is complete.
    pub env: Env,
    /// The cache's folder that holds `dir`, if it is in the cache.
    pub kept: Option<Derived>,
}

/// The cached root, which is fetched and assembled first if need be. Only then is a runtime used.
pub fn prepare(cx: &Context, lock: &Lock, runtime: &RuntimeChoice) -> Result<Toolchain> {
    let fill = |folder: &Path| Assembly::cached(cx, lock, runtime).assemble(folder);
    let kept = cx.store.derive(Area::Roots, key("root", lock.content().files_id()), Depth::Folders, fill)?;
    Ok(Toolchain { kept: Some(kept.clone()), ..open(lock, &kept.path)? })
}

/// Assembles a root in `into`, an empty folder, from blobs that are hashed as they are read.
pub fn prepare_fresh(cx: &Context, lock: &Lock, runtime: &RuntimeChoice, into: &Path) -> Result<Toolchain> {
    Assembly { cx, lock, runtime, shelf: Shelf::Fresh(into) }.assemble(into)?;
    open(lock, into)
}

fn open(lock: &Lock, folder: &Path) -> Result<Toolchain> {
    let env = variables::of_lock(rootfs::read_json(&folder.join(ENV_FILE))?, lock.content())?;
    // With the contract's number in it, an engine's image of an older release's root is not used either.
    let id = key(&format!("root for contract {}", Versions::CURRENT.sandbox), lock.content().files_id());
    Ok(Toolchain { id, dir: folder.join(ROOT), env, kept: None })
}

/// Brings all of the lock's blobs into the store, so that either way to prepare works offline.
pub fn fetch(cx: &Context, lock: &Lock, runtime: &RuntimeChoice) -> Result<()> {
    let content = lock.content();
    if let Some(pin) = &content.image {
        image::fetch(cx, pin, lock.dir())?;
    }
    Fetcher::new(cx).get(&conda::downloads(&cx.config, content.conda.values().flatten())?)?;
    // Only the toolchain's own apt and pip know where their files are, so it has to be assembled.
    let incomplete = || package_blobs(content).any(|blob| !cx.store.has(blob));
    if incomplete() {
        prepare(cx, lock, runtime)?;
    }
    if incomplete() {
        prepare_fresh(cx, lock, runtime, cx.store.scratch()?.path())?;
    }
    Ok(())
}

/// Every blob that the toolchain is made of, sorted. Call `fetch` first.
pub fn blobs(cx: &Context, lock: &Lock) -> Result<Vec<Blob>> {
    let mut blobs: Vec<Blob> = package_blobs(lock.content()).collect();
    if let Some(pin) = &lock.content().image {
        blobs.extend(image::blobs(cx, pin)?);
    }
    blobs.sort();
    blobs.dedup();
    Ok(blobs)
}

fn package_blobs(content: &Content) -> impl Iterator<Item = Blob> {
    let conda = content.conda.values().flatten().map(Pin::blob);
    conda.chain(content.apt.iter().map(Pin::blob)).chain(content.pypi.iter().map(Pin::blob))
}

/// The name of a folder that this version of the assembly derives from `input`.
fn key(kind: &str, input: Digest) -> Digest {
    Digest::of(format!("{kind} {VERSION} {input}"))
}

/// Copies the pinned files into `folder`, hashing each, for a package manager to read.
fn lay_out(cx: &Context, pins: &[impl Pin], folder: &Confined) -> Result<()> {
    pins.iter().try_for_each(|pin| {
        cx.store.copy_blob(pin.blob().digest, folder.create_file(pin.file_name(), 0o644)?)
    })
}
