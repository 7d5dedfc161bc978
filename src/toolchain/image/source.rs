//! Where an image's blobs come from. No source is touched for what the store already has.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::base::{Blob, Digest, Error, IoContext, Result};
use crate::formats::confined::{Confined, decompress};
use crate::sandbox::Engine;
use crate::store::{Context, Scratch};

/// Called with the index of each blob once it is in the store.
pub type Arrived<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);

pub trait Source: Sync {
    /// The manifest or index that the reference names now.
    fn current(&self, platform: &str) -> Result<Digest>;

    /// Stores a manifest or index that the store lacks.
    fn manifest(&self, digest: Digest) -> Result<()>;

    /// Stores those of `blobs` that the store lacks, and calls `arrived` with the index of each.
    fn blobs(&self, blobs: &[Blob], arrived: Arrived<'_>) -> Result<()>;
}

/// `Source::blobs` for a source that gains nothing from threads. `import` stores one missing blob.
pub fn one_by_one(
    cx: &Context,
    blobs: &[Blob],
    arrived: Arrived<'_>,
    import: impl Fn(Blob) -> Result<()>,
) -> Result<()> {
    blobs.iter().enumerate().try_for_each(|(index, blob)| {
        if !cx.store.has(*blob) {
            import(*blob)?;
        }
        arrived(index)
    })
}

/// The source for an image that must be in the store already.
pub struct StoreOnly<'a>(pub &'a Context);

impl Source for StoreOnly<'_> {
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
pub struct LocalFiles<'a> {
    pub cx: &'a Context,
    origin: Origin,
    opened: OnceLock<Result<(Confined, Option<Scratch>)>>,
}

pub enum Origin {
    Folder(PathBuf),
    Archive(PathBuf),
    /// The name of an image in a container engine.
    Engine(String),
}

impl<'a> LocalFiles<'a> {
    pub fn new(cx: &'a Context, origin: Origin) -> Self {
        Self { cx, origin, opened: OnceLock::new() }
    }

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
pub fn missing_blob(digest: Digest, error: Error) -> Error {
    error
        .within(format_args!("cannot get {digest}"))
        .hint("restore the image that was locked, or move to the present one with `hermetic lock --update`")
}
