//! Putting a lock's wheels into a root, with the files that one `pip install` of them all would give.
//!
//! pip installs each wheel once, into a folder that the cache keeps, and roots link to its files. pip sees
//! the root itself only read-only, so that root may hold hard links.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::assembly::{Assembly, ROOT, key};
use super::linker::{LinkMode, Linker, copy_tree};
use super::runner::{Command, Output, Runner};
use super::{pypi, rootfs};
use crate::base::{Blob, Digest, Error, IoContext, Result, parallel, walk_sorted};
use crate::formats::confined::Confined;
use crate::model::definition::pypi_name;
use crate::model::{Env, Pin, WheelPin};
use crate::store::Area;

/// From this version, pip installs wheels that do not need each other in the reverse order of their names.
const REVERSING_PIP: [u32; 2] = [20, 3];
const SHARED_BYTES: u64 = 1 << 20;
const SHARED_FILE: &str = "file";
const REMOVED_FILE: &str = "removed.json";

/// pip cannot remove what apt or distutils installed, for lack of a list of its files. The wheel then hides or replaces it.
const UNINSTALL: &str = r#"
pip uninstall --yes "$@" || for name; do
    said=$(pip uninstall --yes "$name" 2>&1) || case $said in
        *"RECORD file"* | *"distutils installed"*) ;;
        *) echo "$said"; exit 1 ;;
    esac
done
"#;

/// What `wheels.py` says of the root's Python.
#[derive(Deserialize)]
struct Python {
    /// A hash of its pip, and of where that puts files.
    installer: String,
    pip: [u32; 2],
    /// The projects that it has already.
    installed: Vec<String>,
}

pub fn install(assembly: &Assembly<'_>, root: &Confined, env: &Env, mode: LinkMode) -> Result<()> {
    let Assembly { cx, lock, runtime, .. } = *assembly;
    // No other root is ever at this path.
    let id = key("unfinished root", Digest::of(root.path().as_os_str().as_encoded_bytes()));
    let runner = Runner::read_only(cx, runtime, id, root.path().to_owned(), env.clone());
    let prepared = describe(&runner).and_then(|python| Ok((folders(assembly, &runner, &python)?, python)));
    let forgotten = runtime.get(cx).and_then(|runtime| runtime.forget(id));
    let (mut folders, python) = prepared?;
    forgotten?;

    // Where two wheels have the same file, the later one's stays.
    if python.pip >= REVERSING_PIP {
        folders.sort_by(|(a, _), (b, _)| b.name.cmp(&a.name));
    } else {
        folders.sort_by_key(|(pin, _)| pypi::requirement(pin));
    }
    let installed: Vec<String> = python.installed.iter().map(|name| pypi_name(name)).collect();
    let names = lock.content().pypi.iter().map(|pin| pypi_name(&pin.name));
    uninstall(assembly, root, env, names.filter(|name| installed.contains(name)).collect())?;
    let linker = Linker::new(&cx.store, mode)?;
    folders.iter().try_for_each(|(_, folder)| add_files(&folder.join(ROOT), root, &linker))
}

fn describe(runner: &Runner<'_>) -> Result<Python> {
    let output = run(script(runner, &[])?)?;
    let unclear = |_| output.explain(Error::step("the toolchain's Python cannot describe its pip"));
    serde_json::from_str(&output.read("python.json")?).map_err(unclear)
}

/// Each wheel's folder. Those that the cache lacks are fetched and installed.
fn folders<'a>(
    assembly: &Assembly<'a>,
    runner: &Runner<'_>,
    python: &Python,
) -> Result<Vec<(&'a WheelPin, PathBuf)>> {
    let content = assembly.lock.content();
    // These can hold settings for pip, or parts of it.
    let debs = Vec::from_iter(content.apt.iter().map(Pin::blob).map(|blob| blob.digest));
    let own = content.definition.links.iter().chain(&content.definition.files);
    let own = Vec::from_iter(own.filter(|(path, _)| !path.get_ref().starts_with("/usr/local/")));
    let system = (content.image.as_ref().map(|pin| pin.digest), debs, own);
    let key_of = |pin: &WheelPin| {
        key(
            "wheel",
            Digest::of_json(&(&system, &python.installer, pypi::requirement(pin), &pin.file, pin.sha256)),
        )
    };
    let missing =
        Vec::from_iter(content.pypi.iter().filter(|pin| !assembly.has_part(Area::Wheels, key_of(pin))));
    let install = || {
        pypi::fetch(runner, assembly.lock, &missing)?;
        let _task = runner.cx.events.task(format!("installing {} wheels", missing.len()), None);
        run(script(runner, &missing)?)
    };
    let output = (!missing.is_empty()).then(install).transpose()?;
    let keep = |pin: &WheelPin, folder: &Path| {
        let (output, files) = (output.as_ref().expect("it was missing"), rootfs::create(&folder.join(ROOT))?);
        let made = output.files.resolve(pypi::requirement(pin))?;
        let made =
            made.ok_or_else(|| output.explain(Error::step(format!("pip did not install {}", pin.name))))?;
        keep_files(assembly, &output.files.path().join(made), &files)
    };
    let folder = |pin| Ok((pin, assembly.part(Area::Wheels, key_of(pin), |folder| keep(pin, folder))?));
    content.pypi.iter().map(folder).collect()
}

/// Moves an installed wheel's files into `to`. A large one is kept once, whichever wheels and Pythons have it.
fn keep_files(assembly: &Assembly<'_>, from: &Path, to: &Confined) -> Result<()> {
    let mut large = Vec::new();
    walk_sorted(from, |name, found| {
        large.extend(
            (found.is_file() && found.len() >= SHARED_BYTES)
                .then(|| (name.to_owned(), found.mode() & 0o777 | 0o400)),
        );
        Ok(())
    })?;
    let source = Confined::open(from)?;
    let share = |(name, mode): &(PathBuf, u32)| {
        let blob = Blob::read(&source.open_file(name)?).cannot("read", name.as_path())?;
        let folder =
            assembly.part(Area::Wheels, key(&format!("file of mode {mode:o}"), blob.digest), |folder| {
                let mut file = source.open_file(name)?;
                let copy = |mut copy: &fs::File| std::io::copy(&mut file, &mut copy).map(drop);
                rootfs::write_with(&Confined::open(folder)?, SHARED_FILE.as_ref(), *mode, copy)
            })?;
        source.remove(name).map(|()| folder)
    };
    let folders = parallel::map(&large, parallel::cores(), share)?;
    rootfs::change_in_place(to, |_| false, || copy_tree(from, to, "/"))?;
    let linker = Linker::new(&assembly.cx.store, LinkMode::HardLink)?;
    large.iter().zip(folders).try_for_each(|((name, _), folder)| {
        let found = folder.join(SHARED_FILE).metadata().cannot("read", &folder)?;
        linker.link(&Confined::open(&folder)?, SHARED_FILE.as_ref(), &found, to, name)
    })
}

/// `wheels.py`, to install `pins`; with none, to describe the Python.
fn script<'a>(runner: &'a Runner<'_>, pins: &[&WheelPin]) -> Result<Command<'a>> {
    let command = pypi::script(runner, r#"exec "$python" /in/files/wheels.py "$@""#)?;
    let mut command = command.args(pins.iter().copied().map(pypi::requirement));
    let files = command.input_dir()?;
    files.write("wheels.py", include_str!("wheels.py"), 0o644)?;
    pypi::copy_wheels(runner.cx, pins, &files)?;
    Ok(command)
}

fn run(command: Command<'_>) -> Result<Output> {
    let error = Error::step("the toolchain's pip cannot install the pinned wheels");
    command.run()?.success_or(|output| pypi::missing_pip(output).unwrap_or(error))
}

/// Removes the projects that wheels replace. Only pip knows their files, so it is tried on a copy of the
/// root, and the cache keeps what that changed.
fn uninstall(assembly: &Assembly<'_>, root: &Confined, env: &Env, names: Vec<String>) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let Assembly { cx, lock, runtime, .. } = *assembly;
    let mut base = lock.content().clone();
    base.pypi.clear();
    let folder = assembly.part(
        Area::Wheels,
        key("uninstall", Digest::of_json(&(base.files_id(), &names))),
        |folder| {
            let scratch = cx.store.scratch()?;
            let copy = rootfs::create(&scratch.path().join(ROOT))?;
            copy_tree(root.path(), &copy, "/")?;
            let runner = Runner::writable(cx, runtime, &copy, env.clone());
            run(pypi::script(&runner, UNINSTALL)?.args(&names))?;
            let (changed, mut removed) = (rootfs::create(&folder.join(ROOT))?, Vec::<PathBuf>::new());
            walk_sorted(root.path(), |path, before| match fs::symlink_metadata(copy.path().join(path)) {
                Ok(after) if after.is_file() && after.len() != before.len() => {
                    let bytes = rootfs::read_bytes(&copy, path)?.unwrap_or_default();
                    rootfs::write_bytes(&changed, path, &bytes, 0o644)
                }
                Ok(_) => Ok(()),
                Err(_) => {
                    removed.push(path.to_owned());
                    Ok(())
                }
            })?;
            rootfs::write_json(&folder.join(REMOVED_FILE), &removed)
        },
    )?;
    let removed: Vec<PathBuf> = rootfs::read_json(&folder.join(REMOVED_FILE))?;
    let linker = Linker::new(&cx.store, LinkMode::Copy)?;
    removed.iter().try_for_each(|path| root.remove(path))?;
    add_files(&folder.join(ROOT), root, &linker)
}

/// A folder of the root keeps its mode, and a link to a folder is followed.
fn add_files(from: &Path, root: &Confined, linker: &Linker) -> Result<()> {
    let source = Confined::open(from)?;
    walk_sorted(from, |name, found| match found.is_dir() {
        true => root.create_dir_all(name),
        false => linker.link(&source, name, found, root, name),
    })
}
