//! An image as `docker save` writes it.
//!
//! Engines differ in how they lay out and compress one image, and old ones write no manifest. So the
//! pin is of a manifest composed here, from the configuration and the uncompressed layers: it is
//! the same whichever engine saved the image.

use std::fs::File;

use serde::Deserialize;

use super::manifest::{
    Configuration, MAX_LAYERS, OCI_TAR, check_layer_count, compose, parse, read_json, too_many_layers,
};
use super::source::{Arrived, LocalFiles, Source, missing_blob, one_by_one};
use crate::base::{Blob, Digest, Error, IoContext, Result};
use crate::formats::confined::decompress;
use crate::model::image_ref::Name;
use crate::net::fetch::wrong_hash;

const MAX_LAYER_BYTES: u64 = 256 << 30;

pub struct DockerArchive<'a> {
    pub files: LocalFiles<'a>,
    pub tag: Option<String>,
}

/// An entry of manifest.json.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SavedImage {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

impl DockerArchive<'_> {
    fn open(&self, path: &str) -> Result<File> {
        self.files.open(path)?.ok_or_else(|| Error::input(format!("the archive has no {path:?}")))
    }

    fn select_image(&self) -> Result<SavedImage> {
        let mut images: Vec<SavedImage> = parse("manifest.json", &read_json(self.open("manifest.json")?)?)?;
        let tags: Vec<String> = images.iter().flat_map(|image| image.repo_tags.clone()).flatten().collect();
        if let Some(wanted) = &self.tag {
            let whole = |text: &str| {
                text.parse().map(|name: Name| (name.tag_or_latest().to_owned(), name.host, name.repository))
            };
            let wanted = whole(wanted)?;
            images.retain(|image| {
                image.repo_tags.iter().flatten().any(|tag| whole(tag).is_ok_and(|tag| tag == wanted))
            });
        }
        match <[SavedImage; 1]>::try_from(images) {
            Ok([image]) => Ok(image),
            Err(images) if images.is_empty() => {
                Err(Error::input(format!("it holds no such image, only {tags:?}")))
            }
            Err(_) => {
                Err(Error::input("it holds several images").hint(format!("add `:NAME:TAG`, one of {tags:?}")))
            }
        }
    }

    /// Stores the whole image, and gives its manifest.
    fn import(&self) -> Result<Digest> {
        let (saved, store) = (self.select_image()?, &self.files.cx.store);
        let config = read_json(self.open(&saved.config)?)?;
        let ids = parse::<Configuration>("configuration", &config)?.rootfs.diff_ids.unwrap_or_default();
        let paths = saved.layers.unwrap_or_default();
        if paths.len() > MAX_LAYERS {
            return Err(too_many_layers());
        }
        check_layer_count(paths.len(), ids.len())?;
        let layers =
            paths.iter().zip(ids).map(|(path, id)| self.layer(path, id)).collect::<Result<Vec<_>>>()?;
        Ok(store.put_bytes(compose(store.put_bytes(&config)?, &layers, OCI_TAR).as_bytes())?.digest)
    }

    fn layer(&self, path: &str, id: Digest) -> Result<Blob> {
        let store = &self.files.cx.store;
        let mut copy = store.temp_file()?;
        let tar = decompress(self.open(path)?).map(|tar| std::io::Read::take(tar, MAX_LAYER_BYTES));
        let found =
            tar.and_then(|tar| Blob::copy(tar, copy.as_file_mut())).cannot_input("copy the layer", path)?;
        if found.digest != id {
            return Err(wrong_hash(id, found.digest).within(format_args!("{path:?}")));
        }
        store.adopt(copy.into_temp_path(), id).map(|()| found)
    }

    fn import_blob(&self, digest: Digest, is_stored: impl Fn() -> bool) -> Result<()> {
        let found = self.import().map_err(|error| missing_blob(digest, error))?;
        if is_stored() {
            Ok(())
        } else {
            Err(missing_blob(digest, Error::mismatch(format!("the image is now {found}"))))
        }
    }
}

impl Source for DockerArchive<'_> {
    fn current(&self, _: &str) -> Result<Digest> {
        self.import()
    }

    fn manifest(&self, digest: Digest) -> Result<()> {
        self.import_blob(digest, || self.files.cx.store.mark_used(&self.files.cx.store.blob_path(digest)))
    }

    fn blobs(&self, blobs: &[Blob], arrived: Arrived<'_>) -> Result<()> {
        one_by_one(self.files.cx, blobs, arrived, |blob| {
            self.import_blob(blob.digest, || self.files.cx.store.has(blob))
        })
    }
}
