//! Where an image's blobs come from. No source is touched for what the store already has.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::docker_archive::DockerArchive;
use super::layout::Layout;
use super::registry::Registry;
use crate::base::{Blob, Digest, Error, IoContext, Result};
use crate::formats::confined::{Confined, decompress};
use crate::model::image_ref::Reference;
use crate::sandbox::Engine;
use crate::store::{Context, Scratch};

pub type Arrived<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);

pub trait Source: Sync {
    /// The manifest or index that the reference names now.
    fn current(&self, platform: &str) -> Result<Digest>;

    /// Stores a manifest or index that the store lacks.
    fn manifest(&self, digest: Digest) -> Result<()>;

    /// Stores those of `blobs` that the store lacks, and calls `arrived` with the index of each.
    fn blobs(&self, blobs: &[Blob], arrived: Arrived<'_>) -> Result<()>;
}

pub fn open<'a>(cx: &'a Context, reference: &Reference, base_dir: &Path) -> Result<Box<dyn Source + 'a>> {
    let files = |origin| Files { cx, origin, opened: OnceLock::new() };
    Ok(match reference.clone() {
        Reference::Registry(name) => Box::new(Registry::for_pull(cx, name)?),
        Reference::OciDir { path, tag } => {
            Box::new(Layout::new(files(Origin::Folder(base_dir.join(path))), tag))
        }
        Reference::OciArchive { path, tag } => {
            Box::new(Layout::new(files(Origin::Archive(base_dir.join(path))), tag))
        }
        Reference::DockerArchive { path, tag } => {
            Box::new(DockerArchive::new(files(Origin::Archive(base_dir.join(path))), tag))
        }
        Reference::DockerDaemon(name) => Box::new(DockerArchive::new(files(Origin::Engine(name)), None)),
    })
}

/// For a source with nothing to gain from threads: calls `bring` for each blob that the store lacks.
pub fn one_by_one(
    cx: &Context,
    blobs: &[Blob],
    arrived: Arrived<'_>,
    bring: impl Fn(Blob) -> Result<()>,
) -> Result<()> {
    blobs.iter().enumerate().try_for_each(|(index, blob)| {
        if !cx.store.has(*blob) {
            bring(*blob)?;
        }
        arrived(index)
    })
}

/// The store and nothing else.
pub struct Stored<'a>(pub &'a Context);

impl Source for Stored<'_> {
    fn current(&self, _: &str) -> Result<Digest> {
        Err(Error::machine("the cache keeps no tags"))
    }

    fn manifest(&self, digest: Digest) -> Result<()> {
        Err(Error::machine(format!("{digest} is not in the cache")).hint("run `hermetic fetch`"))
    }

    fn blobs(&self, blobs: &[Blob], arrived: Arrived<'_>) -> Result<()> {
        one_by_one(self.0, blobs, arrived, |blob| self.manifest(blob.digest))
    }
}

/// The files of an image on this machine. An archive is unpacked when one of them is first wanted.
pub struct Files<'a> {
    pub cx: &'a Context,
    origin: Origin,
    opened: OnceLock<Result<(Confined, Option<Scratch>)>>,
}

enum Origin {
    Folder(PathBuf),
    Archive(PathBuf),
    Engine(String),
}

impl Files<'_> {
    /// `None` if there is no such file.
    pub fn open(&self, path: &str) -> Result<Option<std::fs::File>> {
        let (folder, _) = self.opened.get_or_init(|| self.prepare()).as_ref().map_err(Error::clone)?;
        folder.resolve(path)?.map(|path| folder.open_file(path)).transpose()
    }

    fn prepare(&self) -> Result<(Confined, Option<Scratch>)> {
        match &self.origin {
            Origin::Folder(path) => {
                path.read_dir().cannot_input("open", path)?;
                Ok((Confined::open(path)?, None))
            }
            Origin::Archive(path) => self.unpack(path),
            Origin::Engine(name) => {
                let saved = self.cx.store.temp_file()?;
                Engine::connect(self.cx)?.save_image(name, saved.as_file())?;
                self.unpack(saved.path())
            }
        }
    }

    fn unpack(&self, archive: &Path) -> Result<(Confined, Option<Scratch>)> {
        let tar = std::fs::File::open(archive).and_then(decompress).cannot_input("read", archive)?;
        let _task = self.cx.events.task("reading the image's archive", None);
        let scratch = self.cx.store.scratch()?;
        let folder = Confined::open(scratch.path())?;
        folder.unpack(tar)?;
        Ok((folder, Some(scratch)))
    }
}

/// Says what to do when a local image cannot give the blob that a lock pins.
pub fn lacks(digest: Digest, error: Error) -> Error {
    error
        .within(format_args!("cannot get {digest}"))
        .hint("restore the image that was locked, or move to the present one with `hermetic lock --update`")
}
