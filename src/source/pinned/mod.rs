//! Git and download sources: pinning one, and bringing exactly what was pinned into the store.

mod archive;
mod git;
pub mod history;
pub mod local;
mod remote;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use url::Url;

pub use archive::{LONE_FILE, unpack};
pub use remote::is_local;

use super::lfs;
use super::project::Project;
use crate::base::{Cause, Digest, Error, Result, printable};
use crate::model::plan::Source;
use crate::model::project_lock::{self, Request};
use crate::model::{SourcePin, Tree};
use crate::net::fetch::{self, Download, Fetcher, NetrcLogin};
use crate::store::{Context, confirmed_pins as confirmed};

/// How many sources are fetched at once.
pub const PARALLEL_FETCHES: usize = 8;

/// Fetches `source` and returns its pin. `commit`, if given, is used in place of the manifest's `rev`.
/// `root` is the manifest's folder, which relative addresses start from.
pub fn pin(
    cx: &Context,
    root: &Path,
    source: &Source,
    commit: Option<&str>,
    describe: bool,
) -> Result<SourcePin> {
    let pinned = match &source.request {
        Request::Git { rev, .. } => {
            git::fetch(cx, root, source, &git::Wanted { rev: commit.unwrap_or(rev), describe, pin: None })
        }
        Request::File { sha256, .. } => pin_file(cx, root, source, *sha256),
    };
    confirm(cx, source, pinned)
}

/// The git source's pin with a description, and all else as it is.
pub fn describe(cx: &Context, root: &Path, source: &Source, old: &SourcePin) -> Result<SourcePin> {
    match old.commit.as_ref().filter(|_| old.other_hash().is_none()) {
        Some(rev) => confirm(
            cx,
            source,
            git::fetch(cx, root, source, &git::Wanted { rev, describe: true, pin: Some(old) }),
        ),
        None => pin(cx, root, source, None, true),
    }
}

/// Records a pin that has just been fetched.
fn confirm(cx: &Context, source: &Source, fetched: Result<SourcePin>) -> Result<SourcePin> {
    let pin = fetched.and_then(|pin| confirmed::add(&cx.store, &pin).map(|()| pin));
    let pin = pin.map_err(|error| error.within(format_args!("source `{}`", source.name)))?;
    if let Some(first) = pin.lfs.first() {
        let (name, first) = (&source.name, printable(first.as_str()));
        let more = if pin.lfs.len() > 1 { format!(" and {} more", pin.lfs.len() - 1) } else { String::new() };
        cx.events.warning(format!("the source `{name}` has Git LFS pointers in place of `{first}`{more}"));
    }
    Ok(pin)
}

fn fetcher(cx: &Context) -> Fetcher {
    Fetcher::new(cx).with_login(Arc::new(NetrcLogin::read(&cx.events)))
}

fn pin_file(cx: &Context, root: &Path, source: &Source, expected: Option<Digest>) -> Result<SourcePin> {
    let mut failures = Vec::new();
    for url in urls(root, source)? {
        let file = fetcher(cx).download(&url).and_then(|file| match expected {
            Some(expected) if expected != file.digest => {
                Err(fetch::wrong_hash(expected, file.digest).within(fetch::redacted(&url)))
            }
            _ => Ok(file),
        });
        match file {
            Ok(file) => {
                let tree = archive::unpack(cx, file, &source.request)?;
                return Ok(SourcePin {
                    commit: None,
                    describe: None,
                    tree: tree.id(),
                    file: Some(file),
                    request: source.request.clone(),
                    submodules: BTreeMap::new(),
                    lfs: lfs::pointers(&cx.store, &tree)?,
                    history: None,
                });
            }
            Err(error) => failures.push(error),
        }
    }
    Err(fetch::none_served("its file", failures))
}

/// The source's tree. Its files need not be in the store.
pub fn tree(cx: &Context, project: &Project, source: &Source) -> Result<Arc<Tree>> {
    obtain(cx, project, source, |_| true)
}

/// The packs that `HistoryPin::tree` names, if the source has a history. They are in the store after `fetch`.
pub fn packs(cx: &Context, project: &Project, source: &Source) -> Result<Option<Arc<Tree>>> {
    let Some(history) = &project.pins.source[&source.name].history else { return Ok(None) };
    tree(cx, project, source).and_then(|_| cx.store.read_tree(history.tree, None)).map(Some)
}

/// The source's tree, with all of its files in the store. They are verified only when they are read.
pub fn fetch(cx: &Context, project: &Project, source: &Source) -> Result<Arc<Tree>> {
    obtain(cx, project, source, |tree| {
        tree.listing().values().filter_map(|leaf| leaf.blob()).all(|blob| cx.store.has(blob))
    })
}

/// The same for a source of a toolchain's definition, whose paths start from `dir`.
pub fn fetch_pin(cx: &Context, dir: &Path, source: &Source, pin: &SourcePin) -> Result<Arc<Tree>> {
    let name = &source.name;
    let _file_lock =
        cx.store.file_lock(&format!("source-{}", pin.tree.0.hex()), &format!("the source `{name}`"))?;
    let is_whole = |tree: &Arc<Tree>| {
        tree.listing().values().filter_map(|leaf| leaf.blob()).all(|blob| cx.store.has(blob))
    };
    let tree = match (
        cx.store.read_tree(pin.tree, None).ok().filter(is_whole),
        confirmed::look_up(&cx.store, pin),
    ) {
        (Some(tree), Some(true)) => Ok(tree),
        (stored, is_confirmed) => match (fetch_and_check(cx, dir, source, pin), stored) {
            // A thin bundle brings the files of a source that only its maker's machine has.
            (Err(error), Some(tree)) if error.cause == Cause::Unavailable && is_confirmed.is_none() => {
                let what = format!("the files of the source `{name}` cannot be checked against its address");
                cx.events.warning(format!("{what}: {error}"));
                Ok(tree)
            }
            (fetched, _) => fetched,
        },
    };
    tree.map_err(|error| error.within(format_args!("source `{name}`")))
}

/// Uses the stored tree if it `suffices` and the pin is known to give it. Otherwise fetches the source.
fn obtain(
    cx: &Context,
    project: &Project,
    source: &Source,
    suffices: impl Fn(&Tree) -> bool,
) -> Result<Arc<Tree>> {
    let (pin, name) = (&project.pins.source[&source.name], &source.name);
    let _file_lock =
        cx.store.file_lock(&format!("source-{}", pin.tree.0.hex()), &format!("the source `{name}`"))?;
    let read = |id| cx.store.read_tree(id, None).ok().filter(|tree| suffices(tree));
    let stored = read(pin.tree).filter(|_| pin.history.iter().all(|history| read(history.tree).is_some()));
    let is_settled = project.settled_pins().contains(name);
    let is_confirmed = if is_settled { Some(true) } else { confirmed::look_up(&cx.store, pin) };
    // A cache that an earlier release filled has no records, and may be all that is left of a source.
    // No such release pinned a history.
    let may_go_unchecked =
        is_confirmed.is_none() && !project.is_audited && pin.other_hash().is_none() && pin.history.is_none();
    let tree = match stored {
        Some(tree) if is_confirmed == Some(true) => Ok(tree),
        stored => match (fetch_and_check(cx, &project.root, source, pin), stored) {
            (Err(error), Some(tree)) if error.cause == Cause::Unavailable && may_go_unchecked => {
                let what = format!(
                    "using the cached files of the source `{name}`, though they cannot be checked against its pin"
                );
                cx.events.warning(format!("{what}: {error}"));
                Ok(tree)
            }
            (fetched, _) => fetched,
        },
    };
    tree.inspect(|_| _ = project.settled_pins().insert(name.clone()))
        .map_err(|error| error.within(format_args!("source `{name}`")))
}

/// Fetches the pinned commit or file, and fails unless it gives the pinned tree.
fn fetch_and_check(cx: &Context, root: &Path, source: &Source, pin: &SourcePin) -> Result<Arc<Tree>> {
    pin.check()?;
    let found = match (&source.request, &pin.commit, pin.file) {
        (Request::Git { .. }, Some(commit), _) if project_lock::is_commit(commit) => {
            let rev = pin.other_hash().unwrap_or(commit);
            let fetched =
                git::fetch(cx, root, source, &git::Wanted { rev, describe: false, pin: Some(pin) })?;
            if fetched.commit.as_ref().is_none_or(|fetched| !fetched.eq_ignore_ascii_case(commit)) {
                return Err(project_lock::contradiction(format_args!("{rev} is not the commit {commit}")));
            }
            if fetched.submodules != pin.submodules {
                return Err(project_lock::contradiction(format_args!(
                    "the commit {commit} has other submodules"
                )));
            }
            if fetched.tree == pin.tree && fetched.lfs != pin.lfs {
                return Err(project_lock::contradiction(format_args!(
                    "the commit {commit} has other Git LFS pointers"
                )));
            }
            if fetched.history != pin.history {
                return Err(project_lock::contradiction(format_args!(
                    "the commit {commit} has another history"
                )));
            }
            fetched.tree
        }
        (Request::File { .. }, _, Some(file)) => {
            let download = Download {
                label: source.name.clone(),
                urls: urls(root, source)?,
                digest: file.digest,
                size: file.size,
            };
            fetcher(cx).get(&[download])?;
            let whole = archive::unpack(cx, file, &source.request)?;
            let tree = whole.as_pinned(pin.tree).unwrap_or(whole);
            cx.store.put_tree(&tree)?;
            tree.id()
        }
        _ => return Err(project_lock::stale("its pin is not whole")),
    };
    if found != pin.tree {
        return Err(project_lock::contradiction(format_args!(
            "its files are not the pinned ones: {}",
            fetch::wrong_hash(pin.tree.0, found.0)
        )));
    }
    confirmed::add(&cx.store, pin)?;
    cx.store.read_tree(found, None)
}

/// An address with no scheme is a path.
fn urls(root: &Path, source: &Source) -> Result<Vec<Url>> {
    let parse = |address: &String| match address.contains("://") {
        true => Url::parse(address).map_err(|cause| {
            Error::input(format!("the source `{}` has a bad address: {cause}", source.name))
        }),
        false => Ok(Url::from_file_path(root.join(address)).expect("the manifest's folder is absolute")),
    };
    source.addresses.iter().map(parse).collect()
}
