//! A plain root file system, in a tar file or a folder, as an image of one layer.
//!
//! The layer is the uncompressed tar, so compressing the file in another way leaves the pin as it is.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use super::manifest::{OCI_TAR, compose};
use super::source::{Arrived, Source, one_by_one};
use crate::base::{Blob, Digest, Error, Hashing, IoContext, Result};
use crate::formats::confined::decompress;
use crate::formats::layer_writer::write_layer;
use crate::model::image_ref::this_platform;
use crate::store::Context;

const MAX_BYTES: u64 = 256 << 30;

pub struct Rootfs<'a> {
    pub cx: &'a Context,
    pub path: PathBuf,
}

/// The digest that a lock would pin for the file or folder as it is now.
pub fn rootfs_digest(path: &Path) -> Result<Digest> {
    let [_, manifest] = describe(write_tar(path, io::sink())?);
    Ok(Digest::of(manifest))
}

fn write_tar(path: &Path, writer: impl Write) -> Result<Blob> {
    if path.is_dir() {
        let mut tar = Hashing::new(writer);
        return write_layer(path, &mut tar).map(|()| tar.finish().1);
    }
    let tar = File::open(path).and_then(decompress).cannot_input("read", path)?;
    let layer = Blob::copy(io::Read::take(tar, MAX_BYTES + 1), writer).cannot_input("read", path)?;
    if layer.size > MAX_BYTES {
        return Err(Error::input("it is past the limit of 256 GiB"));
    }
    Ok(layer)
}

/// The configuration and the manifest. Locks pin their hashes, so these bytes must never change.
fn describe(layer: Blob) -> [String; 2] {
    let (platform, id) = (this_platform(), layer.digest);
    let (os, cpu) = platform.split_once('/').unwrap_or_default();
    let config =
        format!(r#"{{"architecture":"{cpu}","os":"{os}","rootfs":{{"diff_ids":["{id}"],"type":"layers"}}}}"#);
    let manifest = compose(Blob::of(config.as_bytes()), &[layer], OCI_TAR);
    [config, manifest]
}

/// Tells the usual mistakes: another kind of file, a saved image, and a root inside a folder.
fn check_is_root(tar: &Path) -> Result<()> {
    let not_tar =
        |_| Error::input("it is not a whole tar file").hint("it may be plain, gzip, bzip2, xz or zstd");
    let mut archive = tar::Archive::new(File::open(tar).cannot("read", tar)?);
    let mut hint = "make it from inside the root, as `tar -C FOLDER -cf FILE .` does";
    for entry in archive.entries_with_seek().map_err(not_tar)? {
        let path = entry.and_then(|entry| Ok(entry.path()?.into_owned())).map_err(not_tar)?;
        let top = path.components().find(|part| matches!(part, Component::Normal(_)));
        match top.and_then(|top| top.as_os_str().to_str()) {
            Some("bin" | "usr") => return Ok(()),
            Some("manifest.json" | "oci-layout") => {
                hint = "it looks like a saved image: write `docker-archive:` or `oci-archive:` for `rootfs:`";
            }
            _ => {}
        }
    }
    Err(Error::input("it is not a root file system: it has no `bin` or `usr` at its top").hint(hint))
}

impl Rootfs<'_> {
    /// Stores the whole image, and gives its manifest.
    fn import(&self) -> Result<Digest> {
        let store = &self.cx.store;
        let _task = self.cx.events.task("reading the root file system", None);
        let mut copy = store.temp_file()?;
        let layer = write_tar(&self.path, copy.as_file_mut())?;
        check_is_root(copy.path())?;
        store.adopt(copy.into_temp_path(), layer.digest)?;
        let [config, manifest] = describe(layer);
        store.put_bytes(config.as_bytes())?;
        Ok(store.put_bytes(manifest.as_bytes())?.digest)
    }

    fn import_blob(&self, is_stored: impl Fn() -> bool) -> Result<()> {
        let hint = "restore the file that was locked, or pin the present one with `hermetic lock`";
        self.import().map_err(|error| error.hint(hint))?;
        if is_stored() {
            Ok(())
        } else {
            Err(Error::mismatch("it has changed since it was locked").hint(hint))
        }
    }
}

impl Source for Rootfs<'_> {
    fn current(&self, _: &str) -> Result<Digest> {
        self.import()
    }

    fn manifest(&self, digest: Digest) -> Result<()> {
        self.import_blob(|| self.cx.store.mark_used(&self.cx.store.blob_path(digest)))
    }

    fn blobs(&self, blobs: &[Blob], arrived: Arrived<'_>) -> Result<()> {
        one_by_one(self.cx, blobs, arrived, |blob| self.import_blob(|| self.cx.store.has(blob)))
    }
}
