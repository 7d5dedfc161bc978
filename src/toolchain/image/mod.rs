//! Container images: pinning them, fetching them, unpacking them, and making new ones.

mod docker_archive;
mod export;
mod layers;
mod layout;
mod manifest;
mod registry;
mod rootfs;
mod source;

use std::path::Path;

use docker_archive::DockerArchive;
pub use export::{from_root, write_archive};
use layout::Layout;
pub use manifest::Image;
use registry::Registry;
pub use registry::push;
use rootfs::Rootfs;
pub use rootfs::rootfs_digest;
use source::{LocalFiles, Origin, Source, StoreOnly};

use crate::base::{Blob, Error, Result};
use crate::formats::confined::Confined;
use crate::model::image_ref::this_platform;
use crate::model::{Env, ImagePin, Reference};
use crate::store::Context;

/// Pins what `reference` names now. A relative path in it starts from `base_dir`.
pub fn resolve(cx: &Context, reference: Reference, base_dir: &Path) -> Result<ImagePin> {
    let platform = this_platform();
    if cx.offline
        && let Reference::Registry(name) = &reference
    {
        let digest = name.digest.ok_or_else(|| {
            Error::machine(format!("--offline forbids asking what {reference} is now"))
                .hint("a name that ends with @sha256:HASH can be locked offline")
        })?;
        return Ok(ImagePin { reference, digest, platform });
    }
    let source = open_source(cx, &reference, base_dir)?;
    let image = source.current(&platform).and_then(|digest| Image::read(cx, &*source, digest, &platform));
    let image = image.map_err(about(&reference))?;
    Ok(ImagePin { reference, digest: image.manifest.digest, platform })
}

/// Brings every blob of the image into the store, so that its source is not needed again.
pub fn fetch(cx: &Context, pin: &ImagePin, base_dir: &Path) -> Result<Image> {
    with_image(cx, pin, base_dir, |source, image| source.blobs(&image.layers, &|_| Ok(())).map(|()| image))
}

/// Makes the image's tree in `dest`, an empty folder, fetching what the store lacks on the way.
/// Every blob is hashed as it is read; after an error, `dest` must be thrown away.
pub fn unpack(cx: &Context, pin: &ImagePin, base_dir: &Path, dest: &Path) -> Result<()> {
    with_image(cx, pin, base_dir, |source, image| layers::unpack(cx, source, &image.layers, dest))
}

/// Applies a layer that is in the store to `root`. It replaces files, and writes to none.
pub fn apply_layer(cx: &Context, layer: Blob, root: &Confined) -> Result<()> {
    layers::apply(cx, layer, root, &cx.events.task("unpacking what a script made", Some(layer.size)))
}

/// Every blob of an image that has been fetched, sorted.
pub fn blobs(cx: &Context, pin: &ImagePin) -> Result<Vec<Blob>> {
    stored(cx, pin).map(|image| image.blobs())
}

/// The variables of an image that has been fetched.
pub fn env(cx: &Context, pin: &ImagePin) -> Result<Env> {
    stored(cx, pin).map(|image| image.env)
}

fn stored(cx: &Context, pin: &ImagePin) -> Result<Image> {
    Image::read(cx, &StoreOnly(cx), pin.digest, &pin.platform).map_err(about(&pin.reference))
}

fn with_image<T>(
    cx: &Context,
    pin: &ImagePin,
    base_dir: &Path,
    work: impl FnOnce(&dyn Source, Image) -> Result<T>,
) -> Result<T> {
    let source = open_source(cx, &pin.reference, base_dir)?;
    let image = Image::read(cx, &*source, pin.digest, &pin.platform);
    image.and_then(|image| work(&*source, image)).map_err(about(&pin.reference))
}

fn open_source<'a>(cx: &'a Context, reference: &Reference, base_dir: &Path) -> Result<Box<dyn Source + 'a>> {
    let folder = |path| LocalFiles::new(cx, Origin::Folder(base_dir.join(path)));
    let archive = |path| LocalFiles::new(cx, Origin::Archive(base_dir.join(path)));
    Ok(match reference.clone() {
        Reference::Registry(name) => Box::new(Registry::for_pull(cx, name)?),
        Reference::Rootfs(path) => Box::new(Rootfs { cx, path: base_dir.join(path) }),
        Reference::OciDir { path, tag } => Box::new(Layout { files: folder(path), tag }),
        Reference::OciArchive { path, tag } => Box::new(Layout { files: archive(path), tag }),
        Reference::DockerArchive { path, tag } => Box::new(DockerArchive { files: archive(path), tag }),
        Reference::DockerDaemon(name) => {
            Box::new(DockerArchive { files: LocalFiles::new(cx, Origin::Engine(name)), tag: None })
        }
    })
}

fn about(reference: &Reference) -> impl FnOnce(Error) -> Error {
    move |error| error.within(format_args!("image {reference}"))
}
