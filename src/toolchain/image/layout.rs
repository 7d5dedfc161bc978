//! An image in an OCI layout, as a folder or an archive.

use oci_spec::image::{Descriptor, ImageIndex, OciLayout};

use super::manifest::{blob, choose, is_image, parse, read_json};
use super::source::{Arrived, LocalFiles, Source, missing_blob, one_by_one};
use crate::base::{Blob, Digest, Error, IoContext, Result};
use crate::net::fetch::wrong_hash;

pub const TAG_KEY: &str = "org.opencontainers.image.ref.name";

pub struct Layout<'a> {
    pub files: LocalFiles<'a>,
    pub tag: Option<String>,
}

impl Layout<'_> {
    fn check_version(&self) -> Result<()> {
        let missing = || Error::input("it is not an OCI layout: there is no oci-layout file");
        let layout: OciLayout =
            parse("oci-layout", &read_json(self.files.open("oci-layout")?.ok_or_else(missing)?)?)?;
        match layout.image_layout_version() {
            version if version.starts_with("1.") => Ok(()),
            version => Err(Error::input(format!("it is an OCI layout of the unknown version {version:?}"))),
        }
    }

    fn import_blob(&self, digest: Digest) -> Result<Blob> {
        let (store, path) = (&self.files.cx.store, blob_path(digest));
        let file =
            self.files.open(&path).and_then(|file| file.ok_or_else(|| Error::input("it is not there")));
        let file = file.map_err(|error| missing_blob(digest, error))?;
        let mut copy = store.temp_file()?;
        let found = Blob::copy(file, copy.as_file_mut()).cannot("copy", &path)?;
        if found.digest != digest {
            return Err(wrong_hash(digest, found.digest).within(path));
        }
        store.adopt(copy.into_temp_path(), digest).map(|()| found)
    }
}

pub fn blob_path(digest: Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}

fn tag(entry: &Descriptor) -> Option<&str> {
    entry.annotations().as_ref()?.get(TAG_KEY).map(String::as_str)
}

impl Source for Layout<'_> {
    fn current(&self, platform: &str) -> Result<Digest> {
        let file = self.files.open("index.json")?.ok_or_else(|| {
            Error::input("it is not an OCI layout: there is no index.json")
                .hint("name the output of `docker save` as docker-archive:FILE")
        })?;
        self.check_version()?;
        let index: ImageIndex = parse("index.json", &read_json(file)?)?;
        let images = index.manifests().iter().filter(is_image);
        let mut tags: Vec<&str> = images.clone().filter_map(tag).collect();
        tags.sort_unstable();
        tags.dedup();
        let chosen = images.filter(|entry| self.tag.is_none() || tag(entry) == self.tag.as_deref());
        let mut digests: Vec<_> =
            chosen.clone().filter(|entry| entry.platform().is_none()).map(Descriptor::digest).collect();
        digests.dedup();
        match &self.tag {
            Some(wanted) if !tags.contains(&wanted.as_str()) => {
                Err(Error::input(format!("it has no such tag, only {tags:?}")).suggest(wanted, tags))
            }
            None if tags.len() > 1 || digests.len() > 1 => {
                Err(Error::input("it holds several images")
                    .hint(format!("add `:TAG`; the tags are {tags:?}")))
            }
            _ => Ok(blob(choose(chosen, platform)?)?.digest),
        }
    }

    fn manifest(&self, digest: Digest) -> Result<()> {
        self.import_blob(digest).map(drop)
    }

    fn blobs(&self, blobs: &[Blob], arrived: Arrived<'_>) -> Result<()> {
        one_by_one(self.files.cx, blobs, arrived, |blob| match self.import_blob(blob.digest)?.size {
            size if size == blob.size => Ok(()),
            size => Err(Error::mismatch(format!("{} has {size} bytes, not {}", blob.digest, blob.size))),
        })
    }
}
