//! Making an image of a root file system, and writing an image as one file.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use rayon::prelude::*;
use serde_json::json;

use super::layout::{TAG_KEY, blob_path};
use super::manifest::{Image, OCI_INDEX, OCI_TAR, compose};
use super::source::StoreOnly;
use crate::base::{Hashing, IoContext, Result};
use crate::formats::layer_writer::{divide, write_changes};
use crate::model::Env;
use crate::model::contract::EPOCH;
use crate::model::image_ref::Name;
use crate::store::Context;

/// Each stretch of this size is a gzip member of its own, so the bytes do not depend on the number of cores.
const MEMBER_BYTES: usize = 1 << 20;
const MEMBERS_AT_ONCE: usize = 16;

/// Before compression. GitHub's registry refuses a layer of 10 GB, and an upload of ten minutes.
const LAYER_BYTES: u64 = 4 << 30;

/// Stores an image whose digest depends on nothing but the arguments and the tree.
pub fn from_root(cx: &Context, root: &Path, env: &Env, platform: &str) -> Result<Image> {
    let _task = cx.events.task("compressing the toolchain", None);
    let (mut layers, mut plain_digests) = (Vec::new(), Vec::new());
    for paths in divide(root, LAYER_BYTES)? {
        let mut tar =
            Hashing::new(ParallelGzip { pending: Vec::new(), out: Hashing::new(cx.store.temp_file()?) });
        write_changes(root, &BTreeSet::new(), &paths, &mut tar)?;
        let (mut gzip, plain) = tar.finish();
        gzip.compress().cannot("write to", "the cache")?;
        let (file, layer) = gzip.out.finish();
        cx.store.adopt(file.into_temp_path(), layer.digest)?;
        layers.push(layer);
        plain_digests.push(plain.digest);
    }

    let (os, architecture) = platform.split_once('/').unwrap_or_default();
    let created = jiff::Timestamp::from_second(EPOCH as i64).expect("the epoch is in range").to_string();
    let variables: Vec<String> = env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    // Keys are in sorted order, so the bytes are the same whether or not serde_json keeps the order given.
    let config = json!({
        "architecture": architecture,
        "config": { "Cmd": ["/bin/sh"], "Env": variables },
        "created": created,
        "history": vec![json!({ "created": created, "created_by": "hermetic image" }); layers.len()],
        "os": os,
        "rootfs": { "diff_ids": plain_digests, "type": "layers" },
    });
    let config = cx.store.put_bytes(config.to_string().as_bytes())?;
    let manifest = cx.store.put_bytes(compose(config, &layers, &format!("{OCI_TAR}+gzip")).as_bytes())?;
    Image::read(cx, &StoreOnly(cx), manifest.digest, platform)
}

/// Writes an archive that is both an OCI layout and what `docker load` reads.
pub fn write_archive(cx: &Context, image: &Image, name: &Name, file: &File, path: &Path) -> Result<()> {
    let (top, kind) = (image.manifest, &image.media_type);
    let tag = name.tag_or_latest();
    let whole_name = format!("{}/{}:{tag}", name.host, name.repository);
    let annotations = json!({ "io.containerd.image.name": whole_name, TAG_KEY: tag });
    let entry =
        json!({ "annotations": annotations, "digest": top.digest, "mediaType": kind, "size": top.size });
    let layers: Vec<String> = image.layers.iter().map(|layer| blob_path(layer.digest)).collect();
    let descriptions = [
        ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
        ("index.json", json!({ "manifests": [entry], "mediaType": OCI_INDEX, "schemaVersion": 2 })),
        (
            "manifest.json",
            json!([{ "Config": blob_path(image.config.digest), "Layers": layers, "RepoTags": [whole_name] }]),
        ),
    ];

    let mut tar = tar::Builder::new(BufWriter::with_capacity(256 << 10, file));
    for (name, content) in descriptions {
        let content = content.to_string();
        tar.append_data(&mut header(content.len() as u64), name, content.as_bytes()).cannot("write", path)?;
    }
    for blob in image.blobs() {
        let stored = cx.store.blob_path(blob.digest);
        let mut content = Hashing::new(File::open(&stored).cannot("read", &stored)?);
        tar.append_data(&mut header(blob.size), blob_path(blob.digest), &mut content)
            .cannot("write", path)?;
        cx.store.check_blob(blob.digest, content.finish().1.digest)?;
    }
    tar.into_inner().and_then(|mut file| file.flush()).cannot("write", path)
}

fn header(size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::Regular);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(EPOCH);
    header.set_size(size);
    header
}

struct ParallelGzip<W> {
    pending: Vec<u8>,
    out: W,
}

impl<W: Write> ParallelGzip<W> {
    fn compress(&mut self) -> io::Result<()> {
        let member = |plain: &[u8]| {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::new(4));
            encoder.write_all(plain).and_then(|()| encoder.finish())
        };
        let members: Vec<Vec<u8>> =
            self.pending.par_chunks(MEMBER_BYTES).map(member).collect::<io::Result<_>>()?;
        self.pending.clear();
        members.iter().try_for_each(|member| self.out.write_all(member))
    }
}

impl<W: Write> Write for ParallelGzip<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pending.len() == MEMBER_BYTES * MEMBERS_AT_ONCE {
            self.compress()?;
        }
        let count = bytes.len().min(MEMBER_BYTES * MEMBERS_AT_ONCE - self.pending.len());
        self.pending.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    /// Does not compress what is pending, since where gzip members end must not depend on the caller.
    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
