//! Pinning a wheel by what its metadata says.

use std::fs::File;

use crate::base::{Blob, Error, IoContext, RelPath, Result};
use crate::formats::wheel::Metadata;
use crate::model::WheelPin;
use crate::model::definition::pypi_name;
use crate::store::Store;

/// `blob` is in the store, and is the file `name`.
pub fn pin(store: &Store, name: &str, blob: Blob) -> Result<WheelPin> {
    let path = store.blob_path(blob.digest);
    let not_a_wheel = || Error::input(format!("{name} is not a wheel"));
    let metadata = Metadata::read(File::open(&path).cannot("read", &path)?).ok_or_else(not_a_wheel)?;
    let field = |name: &str| metadata.field(name);
    // `License` may hold a whole licence text.
    let license =
        field("License-Expression").or(field("License").filter(|text| (1..60).contains(&text.len())));
    Ok(WheelPin {
        name: pypi_name(field("Name").ok_or_else(not_a_wheel)?),
        version: field("Version").ok_or_else(not_a_wheel)?.to_owned(),
        file: RelPath::new(name).map_err(|_| not_a_wheel())?,
        size: blob.size,
        sha256: blob.digest,
        license: license.filter(|text| *text != "UNKNOWN").map(str::to_owned),
    })
}
