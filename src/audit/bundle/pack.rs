//! Choosing a bundle's members, keeping out what its maker never meant to publish, and writing them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use super::archive::{MAX_MEMBERS, Writer};
use super::{BLOBS, FORMAT, GIT, HISTORY, INDEX, Index, LOCKS, MODES, OUT, PINNED, SOURCE, TREES, VERSION};
use crate::audit::verify::{Inputs, Release};
use crate::base::{Blob, Document, Error, IoContext, RelPath, Result, json, printable};
use crate::dependencies::Dependencies;
use crate::model::dependencies::Package;
use crate::model::{
    Leaf, Listing, Lock, Node, Reference, Tree, explain, manifest, output_names, project_lock,
};
use crate::sandbox::RuntimeChoice;
use crate::source::sniff::FileKind;
use crate::source::{Project, WorkTree, pinned};
use crate::store::Context;
use crate::toolchain::{assemble, image};

pub struct Contents {
    index: Member,
    members: BTreeMap<String, Member>,
}

struct Member {
    leaf: Leaf,
    from: Bytes,
}

enum Bytes {
    Held(Vec<u8>),
    File(PathBuf),
    Stored,
}

impl Member {
    fn held(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        Self { leaf: Leaf::file(Blob::of(&bytes), false), from: Bytes::Held(bytes) }
    }

    /// A file that hermetic reads as text, without the BOM and CRLF that a checkout may have added.
    fn text(path: &Path) -> Result<Self> {
        Ok(Self::held(Document::read(path)?.text()))
    }
}

impl Contents {
    /// Fetches what the cache lacks. `inputs` are the receipt's.
    pub fn gather(
        cx: &Context,
        release: &Release,
        inputs: Inputs,
        thin: bool,
        runtime: &RuntimeChoice,
    ) -> Result<Self> {
        let Inputs { project, jobs, list, repositories, .. } = inputs;
        refuse_private_files(&project, &list.files)?;
        let mut members = BTreeMap::new();
        for (path, leaf) in &list.files {
            let from = Bytes::File(project.root.join(path));
            members.insert(format!("{SOURCE}/{path}"), Member { leaf: leaf.clone(), from });
        }
        for name in
            [manifest::FILE, project_lock::FILE].into_iter().filter(|name| project.root.join(name).exists())
        {
            let member =
                members.entry(format!("{SOURCE}/{name}")).or_insert(Member::text(&project.root.join(name))?);
            if member.leaf.blob().is_none() {
                return Err(Error::input(format!(
                    "{name} is an input and a symlink, which a bundle cannot hold"
                )));
            }
        }

        let (mut locks, mut seen) = (Vec::new(), BTreeSet::new());
        for &id in &jobs {
            let lock = project.lock(id)?;
            if !seen.insert(lock.id()) {
                continue;
            }
            locks.push(place_lock(&mut members, &project.root, &lock)?);
            for blob in toolchain_blobs(cx, &lock, thin, runtime)? {
                let member = Member { leaf: Leaf::file(blob, false), from: Bytes::Stored };
                members.insert(format!("{BLOBS}/{}", blob.digest.hex()), member);
            }
        }
        locks.sort();

        let mut trees = Tree::empty().graft(GIT, Node::Folder(repositories));
        for source in project.sources_of(&jobs)? {
            let is_remote = |address: &String| address.contains(':') && !address.starts_with("file:");
            if thin && source.addresses.iter().any(is_remote) {
                continue;
            }
            let tree = pinned::fetch(cx, &project, source)?;
            trees = trees.graft(&format!("{PINNED}/{}", source.name), Node::Folder(tree));
            if let Some(packs) = pinned::packs(cx, &project, source)? {
                trees = trees.graft(&format!("{HISTORY}/{}", source.name), Node::Folder(packs));
            }
        }
        let is_carried = |package: &Package| !thin || package.url.as_deref().is_some_and(pinned::is_local);
        if project.pins.dependencies.values().flat_map(|pins| pins.given()).any(is_carried) {
            let packages = Dependencies::new(cx, &project, None, None).fetch_packages()?;
            for package in packages.into_iter().filter(|package| is_carried(package)) {
                if let Some(blob) = package.file() {
                    let member = Member { leaf: Leaf::file(blob, false), from: Bytes::Stored };
                    members.insert(format!("{BLOBS}/{}", blob.digest.hex()), member);
                }
                if let Some(id) = package.tree {
                    let tree = Node::Folder(cx.store.read_tree(id, None)?);
                    trees = trees.graft(&format!("{TREES}/{}", id.0.hex()), tree);
                }
            }
        }
        for (path, leaf) in trees.listing() {
            members.insert(path.to_string(), Member { leaf, from: Bytes::Stored });
        }
        if !trees.is_plain() {
            members.insert(MODES.to_owned(), Member::held(json::pretty(&trees.modes())));
        }

        for blob in downloads(cx, release, thin)? {
            let member = Member { leaf: Leaf::file(blob, false), from: Bytes::Stored };
            members.insert(format!("{BLOBS}/{}", blob.digest.hex()), member);
        }
        for artifact in release.receipt.artifacts() {
            let from = Bytes::File(release.folder.join(release.place(&artifact.path)));
            members.insert(format!("{OUT}/{}", artifact.path), Member { leaf: artifact.leaf.clone(), from });
        }
        for (name, bytes) in [
            (output_names::RECEIPT, release.receipt.bytes()),
            (output_names::CHECKSUMS, release.receipt.checksums().into_bytes()),
            (output_names::SOURCES, list.into_bytes()),
        ] {
            members.insert(format!("{OUT}/{name}"), Member::held(bytes));
        }
        if members.len() >= MAX_MEMBERS {
            return Err(Error::input(format!("a bundle holds at most {MAX_MEMBERS} files")));
        }
        let hermetic = env!("CARGO_PKG_VERSION").to_owned();
        let index = Index { format: FORMAT.to_owned(), version: VERSION, hermetic, thin, locks };
        Ok(Self { index: Member::held(json::pretty(&index)), members })
    }

    /// Every file is hashed as it is written. `name` is the bundle's, for messages.
    pub fn write(&self, cx: &Context, out: impl Write, name: &Path) -> Result<()> {
        let members = self.members.iter().map(|(path, member)| (&path[..], member));
        let bytes = self.members.values().filter_map(|member| member.leaf.blob()).map(|blob| blob.size).sum();
        let task = cx.events.task("writing the bundle", Some(bytes));
        let mut writer = Writer::new(BufWriter::with_capacity(128 << 10, out));
        for (path, Member { leaf, from }) in std::iter::once((INDEX, &self.index)).chain(members) {
            cx.cancel.check()?;
            writer.begin(path, leaf).cannot("write", name)?;
            let Some(blob) = leaf.blob() else { continue };
            match from {
                Bytes::Held(bytes) => writer.content().write_all(bytes).cannot("write", name)?,
                Bytes::Stored => cx.store.copy_blob(blob.digest, writer.content())?,
                Bytes::File(path) => {
                    let file = File::open(path).cannot_input("read", path)?.take(blob.size);
                    if Blob::copy(file, writer.content()).cannot("write", name)? != blob {
                        return Err(Error::mismatch(format!(
                            "{} changed while it was being bundled",
                            path.display()
                        )));
                    }
                }
            }
            writer.end(blob.size).cannot("write", name)?;
            task.advance(blob.size);
        }
        writer.seal().cannot("write", name)
    }
}

/// Adds the lock, unless it is a source file too, and gives its path in the bundle.
fn place_lock(members: &mut BTreeMap<String, Member>, root: &Path, lock: &Lock) -> Result<RelPath> {
    let real = lock.path().canonicalize().cannot_input("find", lock.path())?;
    let in_source = real.strip_prefix(root).ok().map(|path| format!("{SOURCE}/{}", path.display()));
    let path = match in_source.filter(|path| members.contains_key(path)) {
        Some(path) => path,
        None => {
            let plain = Some(format!("{LOCKS}/{}", lock.name())).filter(|path| !members.contains_key(path));
            let path = plain.unwrap_or_else(|| format!("{LOCKS}/{}-{}", lock.id().0.short(), lock.name()));
            members.insert(path.clone(), Member::text(lock.path())?);
            path
        }
    };
    Ok(RelPath::new(&path).expect("it is made of the names of real files"))
}

/// An image or a source that only the builder's disk or engine has is in a thin bundle too.
fn toolchain_blobs(cx: &Context, lock: &Lock, thin: bool, runtime: &RuntimeChoice) -> Result<Vec<Blob>> {
    if !thin {
        assemble::fetch(cx, lock, runtime)?;
        return assemble::blobs(cx, lock);
    }
    let mut blobs = assemble::local_source_blobs(cx, lock)?;
    if let Some(pin) =
        lock.content().image.as_ref().filter(|pin| !matches!(pin.reference, Reference::Registry(_)))
    {
        blobs.extend(image::fetch(cx, pin, lock.dir())?.blobs());
    }
    Ok(blobs)
}

/// The unpublished outputs of jobs with a network, without which there is no offline rebuild. What took a
/// secret to download is left out.
fn downloads(cx: &Context, release: &Release, thin: bool) -> Result<Vec<Blob>> {
    let mut blobs = Vec::new();
    for job in release.receipt.jobs.iter().filter(|job| !thin && job.action.network && !job.is_published()) {
        if !job.action.secrets.is_empty() {
            cx.events.notice(format!(
                "the outputs of `{}` are private and left out, so a rebuild needs --allow-network and its secrets",
                job.name
            ));
        } else if job.unpublished_blobs().all(|blob| cx.store.has(blob)) {
            cx.events.notice(format!(
                "the bundle holds the unpublished outputs of `{}`, for the offline rebuild; --thin leaves them out",
                job.name
            ));
            blobs.extend(job.unpublished_blobs());
        } else {
            let message = format!("the cache does not have the unpublished outputs of `{}`", job.name);
            return Err(Error::machine(message).hint("run `hermetic fetch` first"));
        }
    }
    Ok(blobs)
}

const MOST_NAMED: usize = 50;

/// Fails if the bundle would publish a login, an untracked file or a private key.
/// `files` are those of the checkout that the build had.
fn refuse_private_files(project: &Project, files: &Listing) -> Result<()> {
    project.check_no_logins()?;
    let root = &project.root;
    let (names, what, cure) = match WorkTree::owning(root)? {
        Some((tree, ..)) => {
            let untracked = tree.untracked(files.keys().map(|path| root.join(path)).collect())?;
            let names = untracked
                .iter()
                .map(|path| path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned());
            (
                names.collect(),
                "git does not track these inputs",
                "`git add` what is source, and ignore the rest or leave it out of `inputs`",
            )
        }
        None => (
            unnamed_keys(project, files)?,
            "these inputs are private keys",
            "leave each out with a `!` pattern in `inputs`, or spell out its path there if it is meant to be public",
        ),
    };
    if names.is_empty() {
        return Ok(());
    }
    let names: Vec<String> = names.iter().map(|name| printable(name)).collect();
    Err(Error::input(format!(
        "nothing is bundled: {what}:\n{}",
        explain::list(&names, MOST_NAMED).trim_end()
    ))
    .hint(format!("{cure}; then build again")))
}

fn unnamed_keys(project: &Project, files: &Listing) -> Result<Vec<String>> {
    let (inputs, mut keys) = (project.inputs()?, Vec::new());
    for (path, blob) in files.iter().filter_map(|(path, leaf)| Some((path, leaf.blob()?))) {
        let file = project.root.join(path);
        let (kind, _) =
            File::open(&file).and_then(|open| FileKind::of(&open, blob.size)).cannot_input("read", &file)?;
        if kind == FileKind::PrivateKey && !inputs.values().any(|patterns| patterns.spells_out(path.as_str()))
        {
            keys.push(path.to_string());
        }
    }
    Ok(keys)
}
