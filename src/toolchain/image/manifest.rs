//! Reading an image's index, manifest and configuration, which the store keeps as they were received.

use std::io::Read;

use oci_spec::image::{Descriptor, ImageIndex, ImageManifest};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::source::Source;
use crate::base::{Blob, Digest, Error, IoContext, Result};
use crate::model::Env;
use crate::store::Context;

pub const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const OCI_CONFIG: &str = "application/vnd.oci.image.config.v1+json";
/// What an index may point to, and a registry may answer with.
pub const MANIFEST_TYPES: [&str; 4] = [
    OCI_INDEX,
    OCI_MANIFEST,
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
const CONFIG_TYPES: [&str; 2] = [OCI_CONFIG, "application/vnd.docker.container.image.v1+json"];
pub const OCI_TAR: &str = "application/vnd.oci.image.layer.v1.tar";

/// The limit on each index, manifest and configuration; registries refuse a larger manifest too.
pub const MAX_JSON_BYTES: usize = 4 << 20;
/// Docker stops at 127.
pub const MAX_LAYERS: usize = 512;
const MAX_INDEXES: usize = 4;

/// An image whose manifest and configuration are in the store.
pub struct Image {
    /// The indexes that lead from the pinned digest to the manifest.
    pub indexes: Vec<Blob>,
    pub manifest: Blob,
    pub media_type: String,
    pub config: Blob,
    pub layers: Vec<Blob>,
    pub env: Env,
}

/// The parts of a configuration that matter here. Builders fill the rest in too many ways to parse it strictly.
#[derive(Deserialize)]
pub struct Configuration {
    os: String,
    architecture: String,
    config: Option<Process>,
    pub rootfs: RootFs,
}

#[derive(Deserialize)]
struct Process {
    #[serde(rename = "Env")]
    env: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub struct RootFs {
    #[serde(rename = "type")]
    kind: String,
    pub diff_ids: Option<Vec<Digest>>,
}

/// Enough of a document to tell an index from a manifest.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    schema_version: u32,
    manifests: Option<IgnoredAny>,
    layers: Option<IgnoredAny>,
}

impl Image {
    pub fn read(cx: &Context, source: &dyn Source, mut digest: Digest, platform: &str) -> Result<Self> {
        let (mut indexes, mut listed_size) = (Vec::new(), None);
        while indexes.len() <= MAX_INDEXES {
            if !cx.store.mark_used(&cx.store.blob_path(digest)) {
                source.manifest(digest)?;
            }
            let bytes = stored_json(cx, digest)?;
            if let Some(size) = listed_size.filter(|size| *size != bytes.len() as u64) {
                return Err(Error::mismatch(format!("{digest} has {} bytes, not {size}", bytes.len())));
            }
            match parse("manifest", &bytes)? {
                Header { schema_version: 2, manifests: Some(_), layers: None } => {
                    let index: ImageIndex = parse("index", &bytes)?;
                    indexes.push(Blob::of(&bytes));
                    let entry = blob(choose(index.manifests().iter().filter(is_image), platform)?)?;
                    (digest, listed_size) = (entry.digest, Some(entry.size));
                }
                Header { schema_version: 2, manifests: None, layers: Some(_) } => {
                    return Ok(Self { indexes, ..Self::from_manifest(cx, source, &bytes, platform)? });
                }
                Header { schema_version: 1, .. } => {
                    return Err(Error::input("its manifest is of Docker's retired schema 1")
                        .hint("convert it: skopeo copy docker://NAME oci:DIR"));
                }
                _ => return Err(Error::input(format!("{digest} is neither a manifest nor an index"))),
            }
        }
        Err(Error::input(format!("its indexes are nested past the limit of {MAX_INDEXES}")))
    }

    fn from_manifest(cx: &Context, source: &dyn Source, bytes: &[u8], platform: &str) -> Result<Self> {
        let manifest: ImageManifest = parse("manifest", bytes)?;
        let kind = manifest.config().media_type().to_string();
        if !CONFIG_TYPES.contains(&&*kind) {
            let kind = manifest.artifact_type().as_ref().map_or(kind, ToString::to_string);
            return Err(Error::input(format!("it is an artifact of type {kind:?}, not a container image")));
        }
        if manifest.layers().len() > MAX_LAYERS {
            return Err(too_many_layers());
        }
        let layers = manifest.layers().iter().map(layer).collect::<Result<Vec<_>>>()?;
        let config = blob(manifest.config())?;
        if config.size > MAX_JSON_BYTES as u64 {
            return Err(too_large());
        }
        source.blobs(&[config], &|_| Ok(()))?;
        let configuration: Configuration = parse("configuration", &stored_json(cx, config.digest)?)?;
        let found = format!("{}/{}", configuration.os, configuration.architecture);
        if found != platform && (&*found, platform) != ("linux/386", "linux/amd64") {
            return Err(Error::input(format!("it is for {}, not {platform}", found.escape_debug())));
        }
        let RootFs { kind, diff_ids } = configuration.rootfs;
        if kind != "layers" {
            return Err(Error::input(format!("its root file system is of the unknown type {kind:?}")));
        }
        check_layer_count(layers.len(), diff_ids.unwrap_or_default().len())?;
        let variables = configuration.config.and_then(|process| process.env).unwrap_or_default();
        let env = variables.iter().filter_map(|variable| variable.split_once('='));
        Ok(Self {
            indexes: Vec::new(),
            manifest: Blob::of(bytes),
            media_type: manifest.media_type().as_ref().map_or(OCI_MANIFEST.into(), ToString::to_string),
            config,
            layers,
            env: env
                .filter(|(name, _)| !name.is_empty())
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        })
    }

    /// Every blob of the image, sorted and without repeats.
    pub fn blobs(&self) -> Vec<Blob> {
        let mut blobs = [&self.indexes[..], &[self.manifest, self.config], &self.layers].concat();
        blobs.sort();
        blobs.dedup();
        blobs
    }
}

/// Whether an index's entry is an image, and not a signature, another artifact or of an unknown type.
pub fn is_image(entry: &&Descriptor) -> bool {
    MANIFEST_TYPES.contains(&&*entry.media_type().to_string())
        && entry.artifact_type().as_ref().is_none_or(|kind| CONFIG_TYPES.contains(&&*kind.to_string()))
}

/// An image has as many layers as its configuration lists.
pub fn check_layer_count(layers: usize, listed: usize) -> Result<()> {
    if layers != listed {
        return Err(Error::input(format!("it has {layers} layers, and its configuration lists {listed}")));
    }
    Ok(())
}

/// The entry of an index for `platform`. Of several variants, the one that every processor runs.
pub fn choose<'a>(
    entries: impl Iterator<Item = &'a Descriptor> + Clone,
    platform: &str,
) -> Result<&'a Descriptor> {
    let name =
        |entry: &Descriptor| entry.platform().as_ref().map(|it| format!("{}/{}", it.os(), it.architecture()));
    let fitting = entries.clone().filter(|entry| name(entry).is_none_or(|name| name == platform));
    let best = fitting.min_by_key(|entry| match entry.platform() {
        Some(platform) => (false, platform.variant().clone()),
        None => (true, None),
    });
    best.ok_or_else(|| {
        let offered: Vec<String> =
            entries.filter_map(name).filter(|name| name != "unknown/unknown").collect();
        Error::input(format!("it has nothing for {platform}, only for {offered:?}"))
    })
}

pub fn blob(descriptor: &Descriptor) -> Result<Blob> {
    let digest = descriptor.digest().to_string().parse().map_err(|cause| Error::input(format!("{cause}")))?;
    Ok(Blob { digest, size: descriptor.size() })
}

fn layer(descriptor: &Descriptor) -> Result<Blob> {
    let kind = descriptor.media_type().to_string();
    let is_layer = kind.starts_with("application/vnd.oci.image.layer.")
        || kind.starts_with("application/vnd.docker.image.rootfs.");
    if !is_layer || !["tar", "gzip", "zstd"].iter().any(|end| kind.ends_with(end)) {
        return Err(Error::input(format!("it has a layer of type {kind:?}, which is no tar archive")));
    }
    blob(descriptor)
}

/// The manifest of an image that has none of its own. Locks pin its hash, so these bytes must never change.
pub fn compose(config: Blob, layers: &[Blob], layer_type: &str) -> String {
    let descriptor = |kind: &str, Blob { digest, size }: &Blob| {
        format!(r#"{{"mediaType":"{kind}","digest":"{digest}","size":{size}}}"#)
    };
    let layers: Vec<String> = layers.iter().map(|layer| descriptor(layer_type, layer)).collect();
    let (config, layers) = (descriptor(OCI_CONFIG, &config), layers.join(","));
    format!(r#"{{"schemaVersion":2,"mediaType":"{OCI_MANIFEST}","config":{config},"layers":[{layers}]}}"#)
}

pub fn parse<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|cause| Error::input(format!("its {what} is not valid: {cause}")))
}

pub fn read_json(reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_JSON_BYTES as u64 + 1).read_to_end(&mut bytes).cannot_input("read", "its description")?;
    if bytes.len() > MAX_JSON_BYTES { Err(too_large()) } else { Ok(bytes) }
}

fn stored_json(cx: &Context, digest: Digest) -> Result<Vec<u8>> {
    let path = cx.store.blob_path(digest);
    let bytes = read_json(std::fs::File::open(&path).cannot("read", &path)?)?;
    cx.store.check_blob(digest, Digest::of(&bytes)).map(|()| bytes)
}

fn too_large() -> Error {
    Error::input("its index, manifest or configuration is past the limit of 4 MiB")
}

pub fn too_many_layers() -> Error {
    Error::input(format!("it is past the limit of {MAX_LAYERS} layers"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_composed_manifest_keeps_its_bytes() {
        let blob = |byte| Blob { digest: Digest::from_bytes([byte; 32]), size: byte.into() };
        let expected = concat!(
            r#"{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","#,
            r#""config":{"mediaType":"application/vnd.oci.image.config.v1+json","digest":"sha256:A","size":17},"#,
            r#""layers":[{"mediaType":"application/vnd.oci.image.layer.v1.tar","digest":"sha256:B","size":34}]}"#,
        );
        let expected = expected.replace('A', &"1".repeat(64)).replace('B', &"2".repeat(64));
        assert_eq!(compose(blob(0x11), &[blob(0x22)], OCI_TAR), expected);
    }
}
