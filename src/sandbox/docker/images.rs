//! Root file systems as the engine's images.

use std::io::{self, Write};
use std::path::Path;

use bollard::models::ImageInspect;
use bollard::query_parameters::{ImportImageOptions, RemoveImageOptions};
use futures_util::TryStreamExt;
use serde_json::json;

use super::archive::Packer;
use super::engine::architecture;
use super::lease::{Lease, Role};
use super::{Engine, found};
use crate::base::{Blob, Digest, Error, Hashing, Result};
use crate::store::{Area, Context};

/// Under `localhost`, no engine takes a name for one in a registry.
pub fn toolchain_tag(root: Digest) -> String {
    format!("localhost/hermetic-toolchain:{}", root.hex())
}

pub fn draft_tag(lease: &str) -> String {
    format!("localhost/hermetic-draft:{lease}")
}

/// A root as the one layer of an image.
struct Layer<'a> {
    tag: &'a str,
    dir: &'a Path,
    draft: bool,
}

impl Layer<'_> {
    fn write(&self, writer: &mut dyn Write) -> Result<()> {
        let mut packer = Packer::new(writer, 0);
        // Engines share equal layers between images. With its tag inside (where a mount hides it),
        // a root with a fresh id gets nothing that was loaded before.
        packer.file(".hermetic/tag", 0o444, self.tag.as_bytes())?;
        if self.draft {
            // It belongs to uid 0, and equal files stay apart, since one of them may be changed.
            packer.copy("", self.dir).and_then(|()| packer.finish())
        } else {
            packer.finish_with(|writer| crate::formats::layer_writer::write_layer(self.dir, writer))
        }
    }

    fn measure(&self) -> Result<Blob> {
        let mut hashing = Hashing::new(io::sink());
        self.write(&mut hashing)?;
        Ok(hashing.finish().1)
    }

    /// Writes a docker-archive. The engine checks the layer against the digest in `blob`.
    fn write_image(&self, blob: Blob, writer: impl Write) -> Result<()> {
        let config = json!({
            "architecture": architecture(),
            "os": "linux",
            "config": { "Labels": { "hermetic.root": "" } },
            "rootfs": { "type": "layers", "diff_ids": [blob.digest] },
        });
        let manifest = json!([{ "Config": "config.json", "RepoTags": [self.tag], "Layers": ["layer.tar"] }]);
        let mut packer = Packer::new(writer, 0);
        packer.file("manifest.json", 0o644, manifest.to_string().as_bytes())?;
        packer.file("config.json", 0o644, config.to_string().as_bytes())?;
        packer.nested("layer.tar", blob.size, |writer| self.write(writer))?;
        packer.finish()
    }
}

impl Engine {
    /// The id of the image that holds the root `id`, which is loaded if need be. Anyone can move a
    /// tag, so the tag only finds a candidate: its layer must have the digest that we computed.
    pub(super) fn toolchain_image(&self, cx: &Context, id: Digest, dir: &Path) -> Result<String> {
        let tag = toolchain_tag(id);
        let record = cx.store.entry(Area::EngineLayers, id);
        let recorded = || std::fs::read_to_string(&record).ok()?.parse().ok();
        let loaded = || recorded().map_or(Ok(None), |layer| self.image_of(&tag, layer));
        if let Some(image) = loaded()? {
            return Ok(image);
        }
        let turn = format!("engine-{}-{}", Digest::of(&self.address).short(), id.hex());
        let _turn = cx.store.file_lock(&turn, "the engine's image of the toolchain")?;
        if let Some(image) = loaded()? {
            return Ok(image);
        }
        let layer = Layer { tag: &tag, dir, draft: false };
        let blob = layer.measure()?;
        cx.store.write(&record, blob.digest.to_string().as_bytes())?;
        self.image_of(&tag, blob.digest)?.map_or_else(|| self.load(cx, "toolchain", &layer, blob), Ok)
    }

    pub(super) fn draft_image(&self, cx: &Context, lease: &Lease, dir: &Path) -> Result<String> {
        let layer = Layer { tag: &draft_tag(&lease.name), dir, draft: true };
        let blob = layer.measure()?;
        lease.making(Role::Draft, || self.load(cx, "unfinished root", &layer, blob))
    }

    fn load(&self, cx: &Context, what: &str, layer: &Layer<'_>, blob: Blob) -> Result<String> {
        self.check_architecture()?;
        let task = cx.events.task(format!("loading the {what} into {}", self.product), Some(blob.size));
        let request = |body| {
            let options = ImportImageOptions { quiet: true, platform: None };
            self.api
                .import_image(options, bollard::body_try_stream(body), None)
                .try_for_each(async |_| Ok(()))
        };
        let produce = |writer: &mut dyn Write| layer.write_image(blob, Shown { writer, task: &task });
        self.upload(&cx.cancel, &format!("load the {what}"), request, produce)?;
        self.image_of(layer.tag, blob.digest)?.ok_or_else(|| {
            Error::machine(format!("{} does not have `{}` as it was just loaded", self.describe(), layer.tag))
        })
    }

    /// The image under `tag`, if it is `layer` and nothing more. A container overrides all else in
    /// an image's configuration, but would get its volumes.
    fn image_of(&self, tag: &str, layer: Digest) -> Result<Option<String>> {
        let Some(image) = self.inspect_image(tag)? else { return Ok(None) };
        let layers = image.root_fs.and_then(|root| root.layers).unwrap_or_default();
        let volumes = image.config.and_then(|config| config.volumes).unwrap_or_default();
        Ok(image.id.filter(|_| layers == [layer.to_string()] && volumes.is_empty()))
    }

    pub(super) fn inspect_image(&self, name: &str) -> Result<Option<ImageInspect>> {
        self.call("inspect an image", async { found(self.api.inspect_image(name).await) })
    }

    pub(super) fn remove_image(&self, tag: &str) -> Result<()> {
        let request = self.api.remove_image(tag, None::<RemoveImageOptions>, None);
        self.call("remove an image", async { found(request.await) }).map(drop)
    }
}

/// Shows the progress of what is written.
struct Shown<'a> {
    writer: &'a mut dyn Write,
    task: &'a crate::base::Task,
}

impl Write for Shown<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).inspect(|&count| self.task.advance(count as u64))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
