//! One wheel or source distribution: its pin, and what it needs to be built.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use crate::base::{Blob, Error, IoContext, Result};
use crate::dependencies::packages::wrong_pin;
use crate::model::definition::{is_word, pypi_name};
use crate::model::dependencies::Package;
use crate::source::requirements::Requirement;
use crate::source::requirements::pyproject::Project;
use crate::store::Store;

/// The detail that holds the file's name.
const FILE: &str = "file";
const SOURCE_ENDINGS: [&str; 5] = [".tar.gz", ".tgz", ".zip", ".tar.bz2", ".tar.xz"];
const MAX_PYPROJECT_BYTES: u64 = 1 << 20;

pub fn is_wheel(name: &str) -> bool {
    name.ends_with(".whl")
}

/// The pin of `blob`, which is the file `name`.
pub fn pin(name: &str, blob: Blob) -> Result<Package> {
    let parts = match is_wheel(name) {
        true => name.split('-').next().zip(name.split('-').nth(1)),
        false => SOURCE_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)?.rsplit_once('-')),
    };
    let (project, version) =
        parts.ok_or_else(|| Error::input(format!("{name} is not a wheel or a source distribution")))?;
    Ok(Package::new(pypi_name(project), version).with(FILE, name).with_file(blob))
}

/// The name and the content of a pin's file.
pub fn file(pin: &Package) -> Result<(&str, Blob)> {
    let name = pin.detail(FILE).filter(|name| is_word(name, "-_.+!"));
    name.zip(pin.file()).ok_or_else(|| wrong_pin(pin, "it lacks its file's name, hash or size"))
}

/// What the source distribution `name`, which is in the store, needs to be built.
pub fn build_requirements(store: &Store, name: &str, blob: Blob) -> Result<Vec<Requirement>> {
    let path = store.blob_path(blob.digest);
    let archive = BufReader::new(File::open(&path).cannot("read", &path)?);
    let text = pyproject(name, archive).cannot_input("read", name)?;
    Project::read(&|_| Ok(text.clone()), Path::new(name))?.build_requirements()
}

/// The other kinds of archive are older than pyproject.toml.
fn pyproject(name: &str, archive: BufReader<File>) -> io::Result<Option<Vec<u8>>> {
    let is_wanted = |path: &str| {
        path.trim_start_matches("./").split_once('/').is_some_and(|(_, rest)| rest == "pyproject.toml")
    };
    let read = |entry: &mut dyn Read| {
        let mut bytes = Vec::new();
        entry.take(MAX_PYPROJECT_BYTES).read_to_end(&mut bytes).map(|_| Some(bytes))
    };
    if name.ends_with(".zip") {
        let mut zip = zip::ZipArchive::new(archive)?;
        let index = zip.file_names().position(|path| path.is_ok_and(|path| is_wanted(&path)));
        if let Some(index) = index {
            return read(&mut zip.by_index(index)?);
        }
    } else if name.ends_with("gz") {
        for entry in tar::Archive::new(flate2::bufread::MultiGzDecoder::new(archive)).entries()? {
            let mut entry = entry?;
            if is_wanted(&String::from_utf8_lossy(&entry.path_bytes())) {
                return read(&mut entry);
            }
        }
    }
    Ok(None)
}
