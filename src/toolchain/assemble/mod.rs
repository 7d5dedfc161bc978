//! From a lock to a root file system and its variables.
//!
//! ```text
//! packages/KEY/files      a conda package, unpacked; roots hold hard links to its files
//! layers/KEY/root         an image, with or without its apt packages; or a compiled locale
//! wheels/KEY/root         a wheel, as one pip installs it; roots hold hard links to its files
//! wheels/KEY/file         a large file of a wheel; the folders of all wheels that have it hold hard links to it
//! roots/KEY/root          what a step or a script sees, with the image's variables beside it in env.json
//! ```
//!
//! Each of these folders stands alone, so any may be removed while the others stay in use.

pub mod apt;
mod assembly;
pub mod changes;
pub mod conda;
mod linker;
pub mod pypi;
pub mod rootfs;
pub mod runner;
pub mod script;
pub mod sources;
mod standard_files;
mod times;
mod variables;
mod wheels;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use assembly::{Assembly, ROOT, key};
use linker::{LinkMode, Linker};
use runner::Runner;
use script::{Machine, Script};
pub use variables::{expand, for_pip};

use super::image;
use crate::base::{Blob, Digest, Document, Error, Result};
use crate::formats::confined::Confined;
use crate::model::definition::link_path;
use crate::model::lock::{self, Content, LayerPin};
use crate::model::{AptPin, Env, ImagePin, Lock, Pin, Tree, Versions};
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
    fetch_packages(cx, &before_script(lock, 0)?, runtime)?;
    fetch_sources(cx, lock).map(drop)
}

/// Like `fetch`, for a machine that is to get the scripts' layers in the place of their sources.
pub fn fetch_with_layers(cx: &Context, lock: &Lock, runtime: &RuntimeChoice) -> Result<()> {
    fetch_packages(cx, &before_script(lock, 0)?, runtime)?;
    let assembly = Assembly::new(cx, lock, runtime, None);
    let layers = (0..lock.content().run.len()).try_for_each(|index| obtain_layer(&assembly, index));
    assembly.check_parts().and(layers)
}

fn fetch_sources(cx: &Context, lock: &Lock) -> Result<Arc<Tree>> {
    let (written, document) = as_written(lock)?;
    sources::fetch(cx, &written, &lock::sources(&written.definition, &document)?, lock.dir())
}

/// The lock with its text, for an error to point into.
fn as_written(lock: &Lock) -> Result<(Content, Document)> {
    let name = crate::base::from_here(lock.path()).to_string_lossy();
    let document = Document::new(&name, &lock.content().to_toml());
    Ok((Content::parse(&document)?, document))
}

fn before_script(lock: &Lock, index: usize) -> Result<Lock> {
    Lock::new(lock.path(), lock.content().before_script(index))
}

fn fetch_packages(cx: &Context, lock: &Lock, runtime: &RuntimeChoice) -> Result<()> {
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
    let sources = lock.content().source.values().map(|pin| sources::blobs(cx, pin));
    packages_and(cx, lock, sources.collect::<Result<Vec<_>>>()?.concat())
}

/// The same after `fetch_with_layers`.
pub fn blobs_with_layers(cx: &Context, lock: &Lock) -> Result<Vec<Blob>> {
    packages_and(cx, lock, lock.content().run.iter().map(LayerPin::blob).collect())
}

/// Fetches the sources that have no address but on this machine, and gives their blobs.
pub fn local_source_blobs(cx: &Context, lock: &Lock) -> Result<Vec<Blob>> {
    let (written, document) = as_written(lock)?;
    let mut local = lock::sources(&written.definition, &document)?;
    let is_remote = |address: &String| address.contains(':') && !address.starts_with("file:");
    local.retain(|source| !source.addresses.iter().any(is_remote));
    sources::fetch(cx, &written, &local, lock.dir())?;
    let blobs = local.iter().map(|source| sources::blobs(cx, &written.source[&source.name]));
    Ok(blobs.collect::<Result<Vec<_>>>()?.concat())
}

/// The layers for which `prepare` would have to run a script.
pub fn missing_layers(cx: &Context, lock: &Lock) -> Vec<Blob> {
    let content = lock.content();
    let has_root = |index: &usize| {
        let root = key("root", content.before_script(index + 1).files_id());
        cx.store.find_derived(Area::Roots, root, Depth::Folders).is_some()
    };
    let needed = (0..content.run.len()).rev().take_while(|index| !has_root(index));
    needed.map(|index| content.run[index].blob()).filter(|&layer| !cx.store.has(layer)).collect()
}

fn packages_and(cx: &Context, lock: &Lock, mut blobs: Vec<Blob>) -> Result<Vec<Blob>> {
    blobs.extend(package_blobs(lock.content()));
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
    let env = fill(assembly, &root, LinkMode::HardLink)?;
    rootfs::reset_times(&root)?;
    rootfs::write_json(&folder.join(ENV_FILE), &env)
}

/// Installs the lock in `root`, and returns the root's variables.
fn fill(assembly: &Assembly<'_>, root: &Confined, mode: LinkMode) -> Result<Env> {
    let installed = match assembly.lock.content().run.len().checked_sub(1) {
        Some(last) => add_layer(assembly, last, root, mode),
        None => install(assembly, root, mode),
    };
    // Damage to the cache is reported in place of the failure that it may have caused.
    assembly.check_parts().and(installed)
}

/// Fills `root` with the files of the root that the script of that index finds, and applies its layer.
fn add_layer(assembly: &Assembly<'_>, index: usize, root: &Confined, mode: LinkMode) -> Result<Env> {
    let (_, below) = root_before(assembly, index)?;
    obtain_layer(assembly, index)?;
    Linker::new(&assembly.cx.store, mode)?.link_tree(&below.join(ROOT), root, "/")?;
    image::apply_layer(assembly.cx, assembly.lock.content().run[index].blob(), root)?;
    rootfs::read_json(&below.join(ENV_FILE))
}

/// The toolchain that the script of that index finds, and the folder that holds its root.
fn root_before(assembly: &Assembly<'_>, index: usize) -> Result<(Lock, PathBuf)> {
    let lock = before_script(assembly.lock, index)?;
    let make = |folder: &Path| assemble(&assembly.of(&lock), folder);
    let folder = assembly.part(Area::Roots, key("root", lock.content().files_id()), make)?;
    Ok((lock, folder))
}

/// Puts the script's pinned layer in the store. An audit runs the script even if the layer is there, since
/// only that shows that the sources give it.
fn obtain_layer(assembly: &Assembly<'_>, index: usize) -> Result<()> {
    let Assembly { cx, lock, runtime, .. } = *assembly;
    let pinned = lock.content().run[index].blob();
    if !assembly.is_fresh() && cx.store.has(pinned) {
        return Ok(());
    }
    let ((before, folder), (written, document)) = (root_before(assembly, index)?, as_written(lock)?);
    let (Toolchain { dir, env, .. }, sources) = (open(&before, &folder)?, &fetch_sources(cx, lock)?);
    let place = document.place(written.definition.run[index].script.span());
    let script = Script { cx, runtime, content: before.content(), root: &dir, env: &env, sources, place };
    let found = script.run(Machine::This)?.layer;
    if found == pinned {
        return Ok(());
    }
    let (name, expected, found) = (script.name(), pinned.digest, found.digest);
    Err(Error::mismatch(format!(
        "{name} did not make what the lock pins\n  expected {expected}\n  found    {found}"
    ))
    .at(script.place)
    .hint("its result depends on the machine, as with -march=native, or on the day; or the pin is wrong")
    .hint(format!(
        "mend the script; or to pin it anew, delete the [[run]] tables at the end of {} and lock again",
        lock.name()
    )))
}

/// The order is: image, apt packages, conda packages, links, files, wheels.
fn install(assembly: &Assembly<'_>, root: &Confined, mode: LinkMode) -> Result<Env> {
    let Assembly { cx, lock, .. } = *assembly;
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
    content.activation_files.iter().try_for_each(|(path, text)| rootfs::write(root, path, text, 0o644))?;
    for (path, target) in &content.definition.links {
        root.symlink(link_path(path.get_ref())?, target.get_ref())?;
    }
    for (path, text) in &content.definition.files {
        let mode = if text.get_ref().starts_with("#!") { 0o755 } else { 0o644 };
        rootfs::write(root, link_path(path.get_ref())?, text.get_ref(), mode)?;
    }
    rootfs::add_system_files(root)?;
    standard_files::add(root)?;
    drop(linker);

    let env = variables::of_root(env, content);
    if !content.pypi.is_empty() {
        wheels::install(assembly, root, &for_pip(env.clone(), content), mode)?;
    }
    Ok(env)
}

/// The folder that holds the image, with the lock's apt packages installed, and the image's variables.
///
/// It starts from the highest layer of packages that the cache has. The result is the same from any.
fn image_layer(assembly: &Assembly<'_>, pin: &ImagePin) -> Result<PathBuf> {
    let Assembly { cx, lock, .. } = *assembly;
    let mut layers = lock.content().apt_layers();
    if layers.is_empty() {
        layers.push(Vec::new());
    }
    let (mut keys, mut below) = (Vec::new(), format!("{} {}", pin.platform, pin.digest));
    for debs in &layers {
        let mut hashes: Vec<String> = debs.iter().map(|deb| deb.sha256.hex()).collect();
        hashes.sort();
        let input = Digest::of(format!("{below} {}", hashes.join(" ")));
        keys.push(key("image", input));
        below = input.to_string();
    }
    let (&top, lower) = keys.split_last().expect("there is a layer");
    assembly.part(Area::Layers, top, |folder| {
        let root = rootfs::create(&folder.join(ROOT))?;
        let cached = lower.iter().rposition(|&key| assembly.has_part(Area::Layers, key));
        let env: Env = if let Some(index) = cached {
            let from = assembly.part(Area::Layers, lower[index], |folder| Err(cx.store.damage(folder)))?;
            linker::copy_tree(&from.join(ROOT), &root, "/")?;
            rootfs::read_json(&from.join(ENV_FILE))?
        } else {
            image::unpack(cx, pin, lock.dir(), root.path())?;
            times::limit_to_epoch(&root)?;
            image::env(cx, pin)?
        };
        rootfs::write_json(&folder.join(ENV_FILE), &env)?;
        let left = &layers[cached.map_or(0, |index| index + 1)..];
        let installed = left.iter().try_for_each(|debs| install_debs(assembly, &root, &env, debs));
        assembly.check_parts().and(installed)
    })
}

fn install_debs(assembly: &Assembly<'_>, root: &Confined, env: &Env, debs: &[AptPin]) -> Result<()> {
    let runner = Runner::writable(assembly.cx, assembly.runtime, root, env.clone());
    if !debs.is_empty() {
        rootfs::add_system_files(root)?;
        apt::install(&runner, root, &assembly.lock.content().definition.apt_sources, debs)?;
    }
    if standard_files::has_locale_sources(root)? {
        rootfs::add_system_files(root)?;
        standard_files::compile_en_us(&runner, root)?;
    }
    Ok(())
}
