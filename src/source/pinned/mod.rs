//! Sources from elsewhere: pinning one, and bringing exactly what was pinned into the store.

mod archive;
mod git;

use std::path::Path;
use std::sync::Arc;

use url::Url;

use super::project::Project;
use crate::base::{Error, Fault, Result};
use crate::model::Tree;
use crate::model::plan::Source;
use crate::model::project_lock::{self, Request, SourcePin};
use crate::net::fetch::{self, Download, Fetcher, NetrcLogin};
use crate::store::{Context, confirmed_pins as confirmed};

/// The name under which a download that is not unpacked stands in its tree.
pub const LONE_FILE: &str = "file";

/// Asks what `source` stands for today, unless `commit` says which commit to keep. `root` is the
/// manifest's folder, which relative addresses start from.
pub fn pin(
    cx: &Context,
    root: &Path,
    source: &Source,
    commit: Option<&str>,
    describe: bool,
) -> Result<SourcePin> {
    let pinned = match &source.request {
        Request::Git { rev, submodules, .. } => git::fetch(
            cx,
            root,
            source,
            &git::Wanted { rev: commit.unwrap_or(rev), submodules: *submodules, describe },
        ),
        Request::File { sha256, .. } => pin_file(cx, root, source, *sha256),
    };
    let pinned = pinned.and_then(|pin| confirmed::add(&cx.store, &pin).map(|()| pin));
    pinned.map_err(|error| error.within(format_args!("source `{}`", source.name)))
}

fn fetcher(cx: &Context) -> Fetcher {
    Fetcher::new(cx).with_login(Arc::new(NetrcLogin::read(&cx.events)))
}

fn pin_file(
    cx: &Context,
    root: &Path,
    source: &Source,
    expected: Option<crate::base::Digest>,
) -> Result<SourcePin> {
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
                let tree = archive::unpack(cx, file, &source.request)?.id();
                let request = source.request.clone();
                return Ok(SourcePin {
                    commit: None,
                    describe: None,
                    tree,
                    file: Some(file),
                    request,
                    submodules: Default::default(),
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

/// The source's tree, with all of its files in the store. Whoever reads those hashes them.
pub fn fetch(cx: &Context, project: &Project, source: &Source) -> Result<Arc<Tree>> {
    obtain(cx, project, source, |tree| {
        tree.listing().values().filter_map(|leaf| leaf.blob()).all(|blob| cx.store.has(blob))
    })
}

/// The stored tree serves if it `suffices`, and if the pin is known to give it.
fn obtain(
    cx: &Context,
    project: &Project,
    source: &Source,
    suffices: impl Fn(&Tree) -> bool,
) -> Result<Arc<Tree>> {
    let (pin, name) = (&project.pins.source[&source.name], &source.name);
    let _turn =
        cx.store.file_lock(&format!("source-{}", pin.tree.0.hex()), &format!("the source `{name}`"))?;
    let stored = cx.store.read_tree(pin.tree, None).ok().filter(|tree| suffices(tree));
    let is_settled = project.settled_pins().contains(name);
    let is_confirmed = if is_settled { Some(true) } else { confirmed::look_up(&cx.store, pin) };
    let tree = match stored {
        Some(tree) if is_confirmed == Some(true) => Ok(tree),
        stored => match (derive(cx, &project.root, source, pin), stored) {
            // A cache that an earlier release filled has no records, and may be all that is left of a source.
            (Err(error), Some(tree))
                if error.fault == Fault::Machine
                    && is_confirmed.is_none()
                    && !project.is_audited
                    && pin.other_hash().is_none() =>
            {
                let what = format!(
                    "using the cached files of the source `{name}`, though they cannot be checked against its pin"
                );
                cx.events.warning(format!("{what}: {error}"));
                Ok(tree)
            }
            (derived, _) => derived,
        },
    };
    tree.inspect(|_| _ = project.settled_pins().insert(name.clone()))
        .map_err(|error| error.within(format_args!("source `{name}`")))
}

/// Fetches the pinned commit or file, and fails unless it gives the pinned tree.
fn derive(cx: &Context, root: &Path, source: &Source, pin: &SourcePin) -> Result<Arc<Tree>> {
    pin.check()?;
    let found = match (&source.request, &pin.commit, pin.file) {
        (Request::Git { submodules, .. }, Some(commit), _) if git::is_commit(commit) => {
            let rev = pin.other_hash().unwrap_or(commit);
            let fetched =
                git::fetch(cx, root, source, &git::Wanted { rev, submodules: *submodules, describe: false })?;
            if fetched.commit.as_ref().is_none_or(|fetched| !fetched.eq_ignore_ascii_case(commit)) {
                return Err(project_lock::contradiction(format_args!("{rev} is not the commit {commit}")));
            }
            if fetched.submodules != pin.submodules {
                return Err(project_lock::contradiction(format_args!(
                    "the commit {commit} has other submodules"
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
            archive::unpack(cx, file, &source.request)?.id()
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
