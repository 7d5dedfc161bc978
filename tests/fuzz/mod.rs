//! Gives damaged and oversized files to the normalisers, `diff`, `verify` and the layer reader, under
//! caps on memory and processor time.
//!
//! A case's number is its random seed. The output of a failed test ends with the last number tried.

pub mod capped;
mod equivalence;
mod evidence;
mod large;
mod layers;
mod limits;
pub mod mutate;
mod packages;
mod readers;

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::base::{Blob, Result};
use crate::model::ImagePin;
use crate::model::image_ref::this_platform;
use crate::store::{Context, Store};

/// The cap on each test's memory.
const MEBIBYTES: u32 = 512;

/// The names and bytes of what `samples.sh` makes in `folder`.
fn samples(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let zips = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/info-zip");
    let args = ["-c", include_str!("samples.sh"), "samples.sh", zips];
    let made = Command::new("sh").args(args).current_dir(folder).output().unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    let files = fs::read_dir(folder.join("samples")).unwrap().map(Result::unwrap);
    let mut samples: Vec<_> =
        files.map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap())).collect();
    samples.sort();
    samples
}

/// Fails unless each of two outcomes came up in over a tenth of the cases.
fn assert_balanced(outcomes: [usize; 2], cases: usize) {
    let is_common = |count: &usize| *count > cases / 10;
    assert!(outcomes.iter().all(is_common), "the damage is too light or too heavy to tell anything");
}

/// Unpacks an image of `layers` into the empty folder `dest`.
fn unpack(store: &Store, layers: &[&[u8]], dest: &Path) -> Result<()> {
    let stored = |kind: &str, bytes: &[u8]| {
        let Blob { digest, size } = store.put_bytes(bytes).unwrap();
        serde_json::json!({ "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": size })
    };
    let platform = this_platform();
    let layers: Vec<_> = layers.iter().map(|bytes| stored("layer.v1.tar", bytes)).collect();
    let config = serde_json::json!({
        "os": "linux",
        "architecture": platform.strip_prefix("linux/"),
        "rootfs": { "type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(|layer| &layer["digest"])) },
    });
    let config = stored("config.v1+json", config.to_string().as_bytes());
    let manifest = serde_json::json!({ "schemaVersion": 2, "config": config, "layers": layers });
    let digest = store.put_bytes(manifest.to_string().as_bytes()).unwrap().digest;
    let pin = ImagePin { reference: "oci:image".parse().unwrap(), digest, platform };
    crate::toolchain::image::unpack(&Context::quiet(store, true), &pin, dest, dest)
}
