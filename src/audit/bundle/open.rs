//! Turning a bundle into a checkout, an output folder and a cache that hold only what it holds.
//!
//! No member is written by its path: each goes into a store by its hash, and folders are made from
//! trees, in which nothing can lie under a symlink.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::archive::{self, MAX_MEMBERS, malformed};
use super::{BLOBS, FORMAT, GIT, HISTORY, INDEX, Index, LOCKS, MODES, OUT, PINNED, SOURCE, TREES, VERSION};
use crate::audit::verify::{Checkout, Release};
use crate::base::{Blob, IoContext, RelPath, Result, json};
use crate::dependencies;
use crate::model::{Leaf, Listing, Lock, Modes, Node, Tree, manifest, output_names, project_lock};
use crate::source::project;
use crate::source::snapshot::{Origin, materialize};
use crate::store::{Context, Scratch, Store, confirmed_pins};
use crate::toolchain::assemble;

const MAX_INDEX: u64 = 1 << 20;
const MAX_MODES: u64 = 256 << 20;

pub struct Bundle {
    pub index: Index,
    pub release: Release,
    /// For a full bundle it has a new cache, so that nothing of this machine's can fill a gap.
    pub cx: Context,
    locks: Vec<Arc<Lock>>,
    /// The pinned sources and commits whose files it holds.
    sources: Vec<String>,
    repositories: Arc<Tree>,
    scratch: Scratch,
}

impl Bundle {
    pub fn open(cx: &Context, path: &Path) -> Result<Self> {
        let file = File::open(path).cannot_input("read", path)?;
        let _task = cx.events.task("opening the bundle", None);
        let opened = archive::sealed_body(&file).and_then(|body| Self::unpack(cx, body));
        opened.map_err(|error| error.within(path.display()))
    }

    fn unpack(cx: &Context, mut body: impl Read) -> Result<Self> {
        let index = read_index(&mut body)?;
        let scratch = cx.store.scratch()?;
        let store = if index.thin {
            cx.store.clone()
        } else {
            Store::open(&scratch.path().join("cache"), &cx.events)?
        };
        let members = archive::read(&mut body, MAX_MEMBERS, |content| {
            cx.cancel.check().and_then(|()| store.put(content))
        })?;
        check_members(&index, &members)?;
        let tree = Tree::with_modes(&members, &read_modes(&store, &members)?).map_err(malformed)?;
        for name in [SOURCE, LOCKS, OUT] {
            let files = tree.folder(name).cloned().unwrap_or_else(Tree::empty);
            materialize(Origin::Store(&store), &scratch.path().join(name), &files)?;
        }
        let pins = project::read_pins(&scratch.path().join(SOURCE))?;
        let pinned = tree.folder(PINNED).map_or(&[][..], |pinned| pinned.entries());
        for (name, source) in pinned {
            // What a reader finds under a source's name must be what the steps get.
            match (source, pins.source.get(name)) {
                (Node::Folder(files), Some(pin)) if files.id() == pin.tree => store.put_tree(files)?,
                _ => return Err(malformed(format_args!("its source {name:?} is not the pinned one"))),
            }
        }
        let mut packages = Vec::new();
        for (name, package) in tree.folder(TREES).map_or(&[][..], |trees| trees.entries()) {
            match package {
                Node::Folder(files) if files.id().0.hex() == *name => {
                    store.put_tree(files)?;
                    packages.push(dependencies::settled_name(files.id()));
                }
                _ => return Err(malformed(format_args!("its dependency {name:?} has other files"))),
            }
        }
        for (name, packs) in tree.folder(HISTORY).map_or(&[][..], |histories| histories.entries()) {
            match (packs, pins.source.get(name).and_then(|pin| pin.history.as_ref())) {
                (Node::Folder(packs), Some(pin)) if packs.id() == pin.tree => store.put_tree(packs)?,
                _ => return Err(malformed(format_args!("its history of {name:?} is not the pinned one"))),
            }
        }
        store.put_tree(&Tree::empty())?;
        // If the cache lies in a git work tree, that tree's rules must not hide the bundle's files.
        fs::write(scratch.path().join(".gitignore"), "*\n").cannot("write to", scratch.path())?;

        let cx = Context { store, ..cx.clone() };
        let read = |path: &RelPath| project::read_lock(&scratch.path().join(path)).map(Arc::new);
        let locks = index.locks.iter().map(read).collect::<Result<Vec<_>>>()?;
        for lock in locks.iter().filter(|_| !index.thin) {
            let blobs = assemble::blobs(&cx, lock).map_err(malformed)?;
            if let Some(blob) = blobs.into_iter().find(|blob| !cx.store.has(*blob)) {
                return Err(malformed(format_args!("it lacks {}, which {} pins", blob.digest, lock.name())));
            }
            // This cache is the bundle's own, and its sources count as pinned, as the project's do.
            lock.content().source.values().try_for_each(|pin| confirmed_pins::add(&cx.store, pin))?;
        }
        let release = Release::open(&scratch.path().join(OUT).join(output_names::RECEIPT))?;
        if let Some(job) =
            release.receipt.jobs.iter().find(|job| locks.iter().all(|lock| lock.id() != job.action.toolchain))
        {
            return Err(malformed(format_args!("none of its locks is the one of {:?}", job.name.as_str())));
        }
        // A source with no file has no member.
        let empty =
            pins.source.iter().filter(|(_, pin)| pin.tree == Tree::empty().id()).map(|(name, _)| name);
        let sources = pinned.iter().map(|(name, _)| name).chain(empty).cloned().chain(packages).collect();
        let repositories = tree.folder(GIT).cloned().unwrap_or_else(Tree::empty);
        Ok(Self { index, release, cx, locks, sources, repositories, scratch })
    }

    /// The bundle's own source, under what the auditor has `stated`.
    pub fn checkout(&self, stated: Checkout) -> Checkout {
        let (root, bundled_repositories) =
            (self.scratch.path().join(SOURCE), Some(self.repositories.clone()));
        Checkout { root, bundled_repositories, ..self.supplying(stated) }
    }

    /// `checkout`, with the bundle's locks and pinned sources.
    pub fn supplying(&self, checkout: Checkout) -> Checkout {
        Checkout { bundled: self.locks.clone(), bundled_sources: self.sources.clone(), ..checkout }
    }
}

fn read_index(body: &mut impl Read) -> Result<Index> {
    let mut bytes = Vec::new();
    let first =
        archive::read(body, 1, |content| Blob::copy(content.take(MAX_INDEX), &mut bytes).map_err(malformed))?;
    if first.keys().all(|path| path.as_str() != INDEX) {
        return Err(malformed(format_args!("it does not start with {INDEX}")));
    }
    json::parse_versioned(&bytes, "bundle", FORMAT, VERSION)
}

fn read_modes(store: &Store, members: &Listing) -> Result<Modes> {
    let member = members.iter().find(|(path, _)| path.as_str() == MODES);
    let Some(blob) = member.and_then(|(_, leaf)| leaf.blob()) else { return Ok(Modes::new()) };
    if blob.size > MAX_MODES {
        return Err(malformed(format_args!("its {MODES} is larger than the limit of 256 MiB")));
    }
    let modes: Modes = serde_json::from_slice(&store.read_blob(blob.digest)?).map_err(malformed)?;
    match modes.keys().find(|path| ![PINNED, GIT].iter().any(|folder| path.as_ref().starts_with(folder))) {
        Some(path) => Err(malformed(format_args!("{:?} cannot have a mode", path.as_str()))),
        None => Ok(modes),
    }
}

/// What hermetic itself will open must be a file, and git must find no repository to obey.
fn check_members(index: &Index, members: &Listing) -> Result<()> {
    if members.len() >= MAX_MEMBERS {
        return Err(malformed(format_args!("it has more members than the limit of {MAX_MEMBERS}")));
    }
    let find = |path: &str| members.get(&RelPath::new(path).ok()?);
    let pins = Some(format!("{SOURCE}/{}", project_lock::FILE)).filter(|path| find(path).is_some());
    let own = [(SOURCE, manifest::FILE), (OUT, output_names::RECEIPT), (OUT, output_names::SOURCES)];
    let own = own.into_iter().map(|(folder, name)| format!("{folder}/{name}"));
    let mut opened = own.chain(pins).chain(index.locks.iter().map(RelPath::to_string));
    if let Some(path) = opened.find(|path| !matches!(find(path), Some(Leaf::File { .. }))) {
        return Err(malformed(format_args!("it has no file {path:?}")));
    }
    for (path, leaf) in members.iter().filter(|(path, _)| path.as_ref().starts_with(BLOBS)) {
        if leaf.blob().is_none_or(|blob| path.as_str() != format!("{BLOBS}/{}", blob.digest.hex())) {
            return Err(malformed(format_args!("{:?} does not have the hash that names it", path.as_str())));
        }
    }
    let is_repository =
        |path: &&RelPath| path.names().next() == Some(SOURCE) && path.names().any(|name| name == ".git");
    match members.keys().find(is_repository) {
        Some(path) => Err(malformed(format_args!("{:?} is no source file", path.as_str()))),
        None => Ok(()),
    }
}
