//! The folders of unpacked crates that stand in for each source.
//!
//! ```text
//! NAME-VERSION/                       a crate of the default registry
//! registry-HASH/NAME-VERSION/         one of another
//! git-HASH/NAME-VERSION               a link into its repository, so that `../` finds what it would in a clone
//! repositories/COMMIT/
//! ```

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use rayon::prelude::*;
use toml::{Table, Value};

use super::lock_file::is_plain;
use super::manifest::{self, at};
use super::origin::Origin;
use crate::base::{Blob, Error, RelPath, Result, from_disk};
use crate::dependencies::files::{file_name, join, parent, read_stored};
use crate::dependencies::packages::wrong_pin;
use crate::formats::confined::decompress;
use crate::model::dependencies::{DependencyPins, Package};
use crate::model::{Leaf, Listing, Node, Tree};
use crate::store::Context;

const CHECKSUM_FILE: &str = ".cargo-checksum.json";
/// Twice cargo's own limit.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;

pub fn lay_out(cx: &Context, pins: &DependencyPins) -> Result<Arc<Tree>> {
    let mut places = BTreeMap::new();
    for package in pins.given() {
        if !is_plain(&package.name) || !is_plain(&package.version) {
            return Err(wrong_pin(package, "no crate has such a name"));
        }
        let place = format!("{}{}-{}", Origin::of(package).folder(), package.name, package.version);
        let content = |package: &Package| (package.sha256, package.commit.clone());
        if places.insert(place, package).is_some_and(|other| content(other) != content(package)) {
            return Err(Error::input(format!(
                "`{}` is pinned twice from one source, with other files",
                package.label()
            ))
            .hint("bring the Cargo.lock files to one commit of it, with `cargo update --precise`"));
        }
    }
    let unpack = |(place, package): (&String, &&Package)| {
        package.file().map(|file| Ok((place.clone(), unpack(cx, package, file)?)))
    };
    let mut all = Tree::empty();
    for (place, files) in places.par_iter().filter_map(unpack).collect::<Result<Vec<_>>>()? {
        all = all.graft(&place, Node::Folder(files));
    }
    let mut repositories = BTreeMap::new();
    for (place, package) in places {
        let Some((commit, tree)) = package.commit.as_ref().zip(package.tree) else { continue };
        let original = cx.store.read_tree(tree, None)?;
        let (folder, text) = find_crate(cx, &original, package)?;
        let changed = repositories.entry(commit).or_insert(original);
        for (name, text) in [(manifest::FILE, text), (CHECKSUM_FILE, checksum_file(package))] {
            let file = Leaf::file(cx.store.put_bytes(text.as_bytes())?, false);
            *changed = changed.graft(&join(&folder, name).unwrap_or_default(), Node::Leaf(file));
        }
        let link = format!("../repositories/{commit}/{folder}").trim_end_matches('/').to_owned();
        all = all.graft(&place, Node::Leaf(Leaf::Link { link }));
    }
    let add =
        |all: Arc<Tree>, (commit, files)| all.graft(&format!("repositories/{commit}"), Node::Folder(files));
    Ok(repositories.into_iter().fold(all, add))
}

/// It lists no file, since the folder is read-only and hermetic checks it.
fn checksum_file(package: &Package) -> String {
    serde_json::json!({ "files": {}, "package": package.sha256.map(|digest| digest.hex()) }).to_string()
}

/// Calls `visit` with the path, the bytes and the executable bit of each file of a crate, until it says `false`.
fn read_crate(
    cx: &Context,
    package: &Package,
    file: Blob,
    mut visit: impl FnMut(RelPath, Vec<u8>, bool) -> Result<bool>,
) -> Result<()> {
    let damaged = |cause| Error::input(format!("cannot unpack the crate `{}`: {cause}", package.label()));
    let bytes = std::io::Cursor::new(cx.store.read_blob(file.digest)?);
    let mut archive = tar::Archive::new(decompress(bytes).map_err(damaged)?.take(MAX_UNPACKED_BYTES));
    let top = format!("{}-{}/", package.name, package.version);
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        if !entry.header().entry_type().is_file() {
            continue;
        }
        let name = from_disk(&entry.path_bytes());
        let path = name.trim_start_matches("./").strip_prefix(&top).and_then(|path| RelPath::new(path).ok());
        let path =
            path.ok_or_else(|| wrong_pin(package, format_args!("its file {name:?} is not under {top}")))?;
        let mut content = Vec::new();
        entry.read_to_end(&mut content).map_err(damaged)?;
        if !visit(path, content, entry.header().mode().is_ok_and(|mode| mode & 0o100 != 0))? {
            break;
        }
    }
    Ok(())
}

fn unpack(cx: &Context, package: &Package, file: Blob) -> Result<Arc<Tree>> {
    cx.cancel.check()?;
    let mut listing = Listing::new();
    read_crate(cx, package, file, |path, content, executable| {
        listing.insert(path, Leaf::file(cx.store.put_bytes(&content)?, executable));
        Ok(true)
    })?;
    let checksums = Leaf::file(cx.store.put_bytes(checksum_file(package).as_bytes())?, false);
    Ok(Tree::from_listing(&listing)?.graft(CHECKSUM_FILE, Node::Leaf(checksums)))
}

/// What the crate's own manifest gives as its licence.
pub fn license(cx: &Context, package: &Package, file: Blob) -> Result<Option<String>> {
    let mut found = None;
    read_crate(cx, package, file, |path, content, _| {
        let is_manifest = path.as_str() == manifest::FILE;
        if is_manifest && let Ok(manifest) = toml::from_slice::<Table>(&content) {
            found = at(&manifest, &["package", "license"]).and_then(Value::as_str).map(str::to_owned);
        }
        Ok(!is_manifest)
    })?;
    Ok(found)
}

/// The crate's folder in its repository, and its manifest with nothing left to inherit.
fn find_crate(cx: &Context, repository: &Arc<Tree>, package: &Package) -> Result<(String, String)> {
    let read = |folder: &str| -> Result<Option<Table>> {
        let path = join(folder, manifest::FILE).unwrap_or_default();
        Ok(read_stored(cx, repository, &path, &path)?.and_then(|document| document.parse().ok()))
    };
    let listing = repository.listing();
    let manifests = listing.keys().map(RelPath::as_str).filter(|path| file_name(path) == manifest::FILE);
    let mut folders = Vec::from_iter(manifests.map(parent));
    folders.sort_by_key(|folder| folder.split_terminator('/').count());
    for folder in folders {
        let text = |manifest: &Table, key| Some(at(manifest, &["package", key])?.as_str()?.to_owned());
        let Some(mut manifest) =
            read(folder)?.filter(|own| text(own, "name").as_ref() == Some(&package.name))
        else {
            continue;
        };
        let named = text(&manifest, "workspace").map(|up| format!("{up}/"));
        let above = (0..=folder.split_terminator('/').count()).map(|depth| "../".repeat(depth));
        for up in named.into_iter().chain(above) {
            let top = join(folder, &up).map(|top| read(&top)).transpose()?.flatten();
            if let Some(Value::Table(workspace)) = top.and_then(|mut top| top.remove("workspace")) {
                manifest::stand_alone(&mut manifest, &workspace, &up);
                break;
            }
        }
        if text(&manifest, "version").as_deref().unwrap_or("0.0.0") == package.version {
            return Ok((folder.to_owned(), manifest.to_string()));
        }
    }
    let commit = package.commit.as_deref().unwrap_or_default();
    Err(Error::input(format!("the commit {commit} has no crate `{}`", package.label())))
}
