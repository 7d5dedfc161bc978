//! Root file systems as the engine's images: loading one, and taking back one that a process has changed.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use bollard::query_parameters::ImportImageOptions;
use futures_util::TryStreamExt;
use serde_json::json;

use super::archive::{self, Packer};
use super::engine::{Engine, architecture};
use super::lease::{Lease, Role, draft_tag};
use super::transfer;
use crate::base::{Blob, Digest, Error, Hashing, IoContext, Result, Task, remove_tree};
use crate::formats::confined::UnpackHooks;
use crate::model::definition::MOUNT_POINTS;
use crate::store::{Area, Context};

/// The files that an engine makes or mounts in a container.
const ENGINES_FILES: [&str; 7] = [
    "/.dockerenv",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/mtab",
    "/run/.containerenv",
    "/run/secrets",
];

/// Under `localhost`, no engine mistakes the name for one in a registry.
pub fn toolchain_tag(root: Digest) -> String {
    format!("localhost/hermetic-toolchain:{}", root.hex())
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
            // Files belong to uid 0. Equal ones are not hard-linked, since the process may change just one.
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
        let recorded = || fs::read_to_string(&record).ok()?.parse().ok();
        let loaded = || recorded().map_or(Ok(None), |layer| self.image_of(&tag, layer));
        if let Some(image) = loaded()? {
            return Ok(image);
        }
        let name = format!("engine-{}-{}", Digest::of(&self.address).short(), id.hex());
        let _file_lock = cx.store.file_lock(&name, "the engine's image of the toolchain")?;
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
        lease.creating(Role::Draft, || self.load(cx, "unfinished root", &layer, blob))
    }

    /// Makes `dir` what the ended container `id` has as its root.
    pub(super) fn apply_draft(&self, cx: &Context, id: &str, dir: &Path) -> Result<()> {
        let _task = cx.events.task(format!("taking the root back from {}", self.product), None);
        let run = dir.join("run");
        let had_run = run.symlink_metadata().is_ok();
        empty(dir, Path::new("")).cannot("empty", dir)?;
        let reply = self.api.export_container(id);
        self.download(&cx.cancel, "hand over the root", reply, |root| {
            archive::unpack(root, dir, &mut Changes)
        })?;
        if self.is_podman() && !had_run {
            // Podman made it, unless the process has put something there.
            drop(fs::remove_dir(run));
        }
        Ok(())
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
        let produce = |writer: &mut dyn Write| layer.write_image(blob, Progress { writer, task: &task });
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

    /// Writes the engine's image `name` as a docker-archive.
    pub fn save_image(&self, name: &str, mut writer: impl Write) -> Result<()> {
        let doing = format!("save the image `{name}`");
        let Some(found) = self.inspect_image(name)? else {
            return Err(Error::input(format!("{} has no image `{name}`", self.describe()))
                .hint("`docker images` lists what it has"));
        };
        // A name with no tag means `latest` to every other request, and all its tags to this one.
        let has_tag = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
        let name = found.id.as_deref().filter(|_| !has_tag).unwrap_or(name);
        io::copy(&mut transfer::reader(self.api.export_image(name)), &mut writer)
            .map_err(|cause| self.failure(&doing, &cause))?;
        Ok(())
    }
}

/// What the process saw at these paths was not the root's, so there the root keeps what it had.
fn kept() -> impl Iterator<Item = &'static Path> {
    MOUNT_POINTS.into_iter().chain(ENGINES_FILES).map(|path| Path::new(&path[1..]))
}

/// Unpacks all but the `kept` paths.
struct Changes;

impl UnpackHooks for Changes {
    fn admit(&mut self, path: &Path) -> Result<bool> {
        Ok(!kept().any(|kept| path.starts_with(kept)))
    }
}

/// Removes all under `root/folder` but the `kept` paths.
fn empty(root: &Path, folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(root.join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if kept().any(|kept| kept == path) {
            continue;
        }
        if entry.file_type()?.is_dir() && kept().any(|kept| kept.starts_with(&path)) {
            empty(root, &path)?;
        } else {
            remove_tree(&entry.path())?;
        }
    }
    Ok(())
}

/// Shows the progress of what is written.
struct Progress<'a> {
    writer: &'a mut dyn Write,
    task: &'a Task,
}

impl Write for Progress<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).inspect(|&count| self.task.advance(count as u64))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
