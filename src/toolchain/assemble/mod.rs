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
mod standard_files;
mod times;
mod variables;

use std::path::{Path, PathBuf};

use assembly::{Assembly, ROOT, key};
use linker::{LinkMode, Linker};
use runner::Runner;
pub use variables::expand;

use super::image;
use crate::base::{Blob, Digest, Result};
use crate::formats::confined::Confined;
use crate::model::definition::link_path;
use crate::model::lock::Content;
use crate::model::{Env, ImagePin, Lock, Pin, Versions};
use crate::net::fetch::Fetcher;
use crate::sandbox::RuntimeChoice;
use crate::store::{Area, Context, Depth, Derived, Scratch};

const ENV_FILE: &str = "env.json";

#[derive(Clone, Debug)]
pub struct Toolchain {
    /// Identifies the content of `dir`. Locks that differ only in their variables share it, so an action
    /// names its toolchain by `Lock::id`.
    pub id: Digest,
    pub dir: PathBuf,
    /// The toolchain's own variables, to be laid over `contract::base_env`. `PATH` is complete.
    pub env: Env,
    /// The cache's folder that holds `dir`, if it is in the cache.
    pub kept: Option<Derived>,
}

/// A temporary copy of a toolchain, which a package manager may change.
pub struct ScratchToolchain<'a> {
    pub root: Confined,
    pub runner: Runner<'a>,
    _scratch: Scratch,
}

/// The cached root. One that is missing is fetched and assembled, and only that needs the runtime.
pub fn prepare(cx: &Context, lock: &Lock, runtime: &RuntimeChoice) -> Result<Toolchain> {
    let make = |folder: &Path| assemble(&Assembly::new(cx, lock, runtime, None), folder);
    let kept = cx.store.derive(Area::Roots, key("root", lock.content().files_id()), Depth::Folders, make)?;
    Ok(Toolchain { kept: Some(kept.clone()), ..open(lock, &kept.path)? })
}

/// Assembles a root in `into`, an empty folder, from blobs that are hashed as they are read.
pub fn prepare_fresh(cx: &Context, lock: &Lock, runtime: &RuntimeChoice, into: &Path) -> Result<Toolchain> {
    assemble(&Assembly::new(cx, lock, runtime, Some(into)), into)?;
    open(lock, into)
}

pub fn prepare_scratch<'a>(
    cx: &'a Context,
    lock: &Lock,
    runtime: &'a RuntimeChoice,
) -> Result<ScratchToolchain<'a>> {
    let scratch = cx.store.scratch()?;
    let root = rootfs::create(&scratch.path().join(ROOT))?;
    let env = fill(&Assembly::new(cx, lock, runtime, None), &root, LinkMode::Copy)?;
    Ok(ScratchToolchain { runner: Runner::writable(cx, runtime, &root, env), root, _scratch: scratch })
}

fn open(lock: &Lock, folder: &Path) -> Result<Toolchain> {
    let env = variables::of_lock(rootfs::read_json(&folder.join(ENV_FILE))?, lock.content())?;
    // The id includes the contract's version, so that an engine does not reuse its image of an older root.
    let id = key(&format!("root for contract {}", Versions::CURRENT.sandbox), lock.content().files_id());
    Ok(Toolchain { id, dir: folder.join(ROOT), env, kept: None })
}

/// Brings all of the lock's blobs into the store, so that `prepare` and `prepare_fresh` work offline.
pub fn fetch(cx: &Context, lock: &Lock, runtime: &RuntimeChoice) -> Result<()> {
    let content = lock.content();
    if let Some(pin) = &content.image {
        image::fetch(cx, pin, lock.dir())?;
    }
    Fetcher::new(cx).get(&conda::downloads(&cx.config, content.conda.values().flatten()))?;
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

/// Makes the root in `folder`, and writes its variables beside it.
fn assemble(assembly: &Assembly<'_>, folder: &Path) -> Result<()> {
    let root = rootfs::create(&folder.join(ROOT))?;
    let mode = if assembly.lock.content().pypi.is_empty() { LinkMode::HardLink } else { LinkMode::Copy };
    let env = fill(assembly, &root, mode)?;
    rootfs::reset_times(&root)?;
    rootfs::write_json(&folder.join(ENV_FILE), &env)
}

/// Installs the lock in `root`, and returns the root's variables.
fn fill(assembly: &Assembly<'_>, root: &Confined, mode: LinkMode) -> Result<Env> {
    let installed = install(assembly, root, mode);
    // Damage to the cache is reported in place of the failure that it may have caused.
    assembly.check_parts().and(installed)
}

/// The order is: image, apt packages, conda packages, links, wheels.
fn install(assembly: &Assembly<'_>, root: &Confined, mode: LinkMode) -> Result<Env> {
    let Assembly { cx, lock, runtime, .. } = *assembly;
    let content = lock.content();
    let _task = cx.events.task(format!("assembling {}", lock.name()), None);
    let layer = content.image.as_ref().map(|pin| image_layer(assembly, pin)).transpose()?;
    let packages = conda::unpack(assembly)?;

    let linker = Linker::new(&cx.store, mode)?;
    let mut env = Env::new();
    if let Some(layer) = layer {
        linker.link_tree(&layer.join(ROOT), root, "/")?;
        env = rootfs::read_json(&layer.join(ENV_FILE))?;
    }
    packages.install(root, &linker)?;
    for (path, target) in &content.definition.links {
        root.symlink(link_path(path.get_ref())?, target.get_ref())?;
    }
    rootfs::add_system_files(root)?;
    standard_files::add(root)?;
    drop(linker);

    let env = variables::of_root(env, content);
    if !content.pypi.is_empty() {
        pypi::install(&Runner::writable(cx, runtime, root, env.clone()), root, &content.pypi)?;
    }
    Ok(env)
}

/// The folder that holds the image, with the lock's apt packages installed, and the image's variables.
fn image_layer(assembly: &Assembly<'_>, pin: &ImagePin) -> Result<PathBuf> {
    let Assembly { cx, lock, runtime, .. } = *assembly;
    let debs = &lock.content().apt;
    let mut hashes: Vec<String> = debs.iter().map(|deb| deb.sha256.hex()).collect();
    hashes.sort();
    let input = Digest::of(format!("{} {} {}", pin.platform, pin.digest, hashes.join(" ")));
    assembly.part(Area::Layers, key("image", input), |folder| {
        let root = rootfs::create(&folder.join(ROOT))?;
        image::unpack(cx, pin, lock.dir(), root.path())?;
        times::limit_to_epoch(&root)?;
        let env = image::env(cx, pin)?;
        rootfs::write_json(&folder.join(ENV_FILE), &env)?;
        if !debs.is_empty() {
            rootfs::add_system_files(&root)?;
            apt::install(&Runner::writable(cx, runtime, &root, env.clone()), &root, debs)?;
        }
        if standard_files::has_locale_sources(&root)? {
            rootfs::add_system_files(&root)?;
            standard_files::compile_en_us(&Runner::writable(cx, runtime, &root, env), &root)?;
        }
        Ok(())
    })
}
