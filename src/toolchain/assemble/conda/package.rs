//! One conda package, verified and unpacked, and what its `info` folder says about installing it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rattler_conda_types::package::{FileMode, PathsEntry};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::base::{Blob, Digest, Error, IoContext, Result, walk_sorted};
use crate::formats::confined::{Confined, decompress};
use crate::model::CondaPin;
use crate::store::Store;
use crate::toolchain::assemble::{rootfs, times};

const FILES: &str = "files";
const INFO: &str = "info.json";
/// The placeholder of packages that are too old to name theirs. In pieces, so that this program
/// can itself be put in a conda package.
const OLD_PLACEHOLDER: [&str; 2] = ["/opt/anaconda1", "anaconda2anaconda3"];

pub struct Package {
    pub digest: Digest,
    pub files: Confined,
    pub info: Info,
}

/// What is kept of the package's `info` folder.
#[derive(Serialize, Deserialize)]
pub struct Info {
    pub index: Index,
    /// Each like `name = module:function`.
    pub entry_points: Vec<String>,
    pub placeholders: BTreeMap<PathBuf, Placeholder>,
}

/// The part of `info/index.json` that installing needs. rattler's type needs keys that the cache lacks.
#[derive(Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    pub version: String,
    build: String,
    #[serde(default)]
    pub depends: Vec<String>,
    noarch: Option<Value>,
    pub python_site_packages_path: Option<String>,
}

/// The prefix that a file was built for.
#[derive(Serialize, Deserialize)]
pub struct Placeholder {
    pub text: String,
    pub binary: bool,
}

impl Package {
    pub fn open(folder: &Path, pin: &CondaPin) -> Result<Self> {
        let info: Info = rootfs::read_json(&folder.join(INFO))?;
        let Index { name, version, build, .. } = &info.index;
        if !name.eq_ignore_ascii_case(&pin.name) || *version != pin.version || *build != pin.build {
            let CondaPin { name: pinned, version: pinned_version, build: pinned_build, .. } = pin;
            return Err(Error::mismatch(format!(
                "it holds {name} {version} {build}, but the lock calls it {pinned} {pinned_version} {pinned_build}"
            )));
        }
        Ok(Self { digest: pin.sha256, files: Confined::open(&folder.join(FILES))?, info })
    }

    pub fn is_noarch_python(&self) -> bool {
        self.info.index.noarch.as_ref().is_some_and(|kind| kind == "python")
    }
}

/// Fills the empty `folder` from the pin's blob.
pub fn unpack(store: &Store, pin: &CondaPin, folder: &Path) -> Result<()> {
    let path = store.blob_path(pin.sha256);
    let mut blob = File::open(&path).cannot("read", &path)?;
    store.check_blob(pin.sha256, Blob::read(&blob).cannot("read", &path)?.digest)?;
    let mut magic = [0; 2];
    blob.rewind().and_then(|()| blob.read_exact(&mut magic)).and_then(|()| blob.rewind()).map_err(damaged)?;

    let files = rootfs::create(&folder.join(FILES))?;
    if magic == *b"PK" {
        let mut zip = zip::ZipArchive::new(blob).map_err(damaged)?;
        for index in 0..zip.len() {
            let member = zip.by_index(index).map_err(damaged)?;
            if member.name_raw().ends_with(b".tar.zst") {
                files.unpack(zstd::Decoder::new(member).map_err(damaged)?)?;
            }
        }
    } else {
        files.unpack(decompress(blob).map_err(damaged)?)?;
    }
    rootfs::write_json(&folder.join(INFO), &read_info(&files)?)?;
    files.remove("info")?;
    times::limit_to_epoch(&files)?;
    walk_sorted(files.path(), |path, found| {
        let mode = if found.mode() & 0o100 == 0 { 0o644 } else { 0o755 };
        let has_mode = found.is_symlink() || found.mode() & 0o7777 == mode;
        if has_mode { Ok(()) } else { rootfs::set_mode(&files.path().join(path), mode) }
    })
}

fn read_info(files: &Confined) -> Result<Info> {
    let index = read_json(files, "info/index.json")?.ok_or_else(|| damaged("it has no info/index.json"))?;
    let link: Option<Value> = read_json(files, "info/link.json")?;
    let points = link.as_ref().and_then(|link| link["noarch"]["entry_points"].as_array());
    let entry_points =
        points.into_iter().flatten().filter_map(|point| Some(point.as_str()?.to_owned())).collect();
    Ok(Info { index, entry_points, placeholders: placeholders(files)? })
}

fn placeholders(files: &Confined) -> Result<BTreeMap<PathBuf, Placeholder>> {
    let mut found = BTreeMap::new();
    if let Some(listing) = read_json::<Value>(files, "info/paths.json")? {
        let invalid = |cause| damaged(format!("info/paths.json: {cause}"));
        for entry in Vec::deserialize(&listing["paths"]).map_err(invalid)? {
            let entry = with_defaults(entry).map_err(invalid)?;
            if let Some(old) = entry.prefix_placeholder {
                let binary = old.file_mode == FileMode::Binary;
                found.insert(entry.relative_path, Placeholder { text: old.placeholder, binary });
            }
        }
    } else {
        // rattler's reader of this older file refuses blank lines, and paths with a space and no quotes.
        for line in rootfs::read(files, "info/has_prefix")?.unwrap_or_default().lines() {
            let (text, mode, path) = match &shlex::split(line).unwrap_or_default()[..] {
                [text, mode, path] => (text.clone(), mode.clone(), path.into()),
                _ => (OLD_PLACEHOLDER.concat(), String::new(), line.trim_matches('"').into()),
            };
            found.insert(path, Placeholder { text, binary: mode == "binary" });
        }
    }
    if found.values().any(|placeholder| !(1..4096).contains(&placeholder.text.len())) {
        return Err(damaged("a prefix placeholder is not a path"));
    }
    Ok(found)
}

/// rattler refuses an entry with no `path_type`, and ignores a placeholder that it cannot read.
fn with_defaults(mut entry: Map<String, Value>) -> serde_json::Result<PathsEntry> {
    entry.retain(|_, value| !value.is_null());
    entry.entry("path_type").or_insert("hardlink".into());
    entry.entry("file_mode").or_insert("text".into());
    let has_placeholder = entry.contains_key("prefix_placeholder");
    let entry: PathsEntry = serde_json::from_value(entry.into())?;
    if has_placeholder && entry.prefix_placeholder.is_none() {
        return Err(serde::de::Error::custom("a `prefix_placeholder` or its `file_mode` is not valid"));
    }
    Ok(entry)
}

fn read_json<T: DeserializeOwned>(files: &Confined, name: &str) -> Result<Option<T>> {
    let parse =
        |text: String| serde_json::from_str(&text).map_err(|cause| damaged(format!("{name}: {cause}")));
    rootfs::read(files, name)?.map(parse).transpose()
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("this is not a sound conda package: {cause}"))
}
