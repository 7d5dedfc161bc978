//! Pinning a wheel by what its metadata says.

use std::fs::File;
use std::io::Read;

use crate::base::{Blob, Error, IoContext, RelPath, Result};
use crate::model::WheelPin;
use crate::model::definition::pypi_name;
use crate::store::Store;

/// `blob` is in the store, and is the file `name`.
pub fn pin(store: &Store, name: &str, blob: Blob) -> Result<WheelPin> {
    let path = store.blob_path(blob.digest);
    let not_a_wheel = || Error::input(format!("{name} is not a wheel"));
    let metadata = metadata(File::open(&path).cannot("read", &path)?).ok_or_else(not_a_wheel)?;
    let headers = || metadata.lines().take_while(|line| !line.is_empty());
    let field =
        |name: &str| Some(headers().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?.trim());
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

/// The start of the wheel's METADATA.
fn metadata(wheel: File) -> Option<String> {
    let mut zip = zip::ZipArchive::new(std::io::BufReader::new(wheel)).ok()?;
    let is_metadata = |name: &str| {
        name.split_once('/')
            .is_some_and(|(folder, rest)| folder.ends_with(".dist-info") && rest == "METADATA")
    };
    let index = zip.file_names().position(|name| name.is_ok_and(|name| is_metadata(&name)))?;
    let mut bytes = Vec::new();
    zip.by_index(index).ok()?.take(1 << 20).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
