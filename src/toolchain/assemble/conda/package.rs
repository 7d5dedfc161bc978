//! One conda package, verified and unpacked, and what its `info` folder says about installing it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::{Blob, Digest, Error, IoContext, Result};
use crate::formats::confined::{Confined, decompress};
use crate::model::lock::CondaPin;
use crate::store::Store;
use crate::toolchain::assemble::rootfs;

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

#[derive(Serialize, Deserialize)]
pub struct Info {
    pub index: Index,
    /// Each like `name = module:function`.
    pub entry_points: Vec<String>,
    pub placeholders: BTreeMap<PathBuf, Placeholder>,
}

/// `info/index.json`.
#[derive(Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    pub version: String,
    build: String,
    #[serde(default)]
    pub depends: Vec<String>,
    noarch: Option<serde_json::Value>,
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
    rootfs::walk(files.path(), |path, found| {
        let mode = if found.mode() & 0o100 == 0 { 0o644 } else { 0o755 };
        let settled = found.is_symlink() || found.mode() & 0o7777 == mode;
        if settled { Ok(()) } else { rootfs::set_mode(&files.path().join(path), mode) }
    })
}

fn read_info(files: &Confined) -> Result<Info> {
    let index = json(files, "info/index.json")?.ok_or_else(|| damaged("it has no info/index.json"))?;
    let link: Option<serde_json::Value> = json(files, "info/link.json")?;
    let points = link.as_ref().and_then(|link| link["noarch"]["entry_points"].as_array());
    let entry_points =
        points.into_iter().flatten().filter_map(|point| Some(point.as_str()?.to_owned())).collect();
    Ok(Info { index, entry_points, placeholders: placeholders(files)? })
}

fn placeholders(files: &Confined) -> Result<BTreeMap<PathBuf, Placeholder>> {
    #[derive(Deserialize)]
    struct Paths {
        paths: Vec<Entry>,
    }
    #[derive(Deserialize)]
    struct Entry {
        _path: PathBuf,
        prefix_placeholder: Option<String>,
        file_mode: Option<String>,
    }
    let mut found = BTreeMap::new();
    if let Some(Paths { paths }) = json(files, "info/paths.json")? {
        for Entry { _path: path, prefix_placeholder, file_mode } in paths {
            let binary = file_mode.is_some_and(|mode| mode == "binary");
            found.extend(prefix_placeholder.map(|text| (path, Placeholder { text, binary })));
        }
    } else {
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

fn json<T: DeserializeOwned>(files: &Confined, name: &str) -> Result<Option<T>> {
    let parse =
        |text: String| serde_json::from_str(&text).map_err(|cause| damaged(format!("{name}: {cause}")));
    rootfs::read(files, name)?.map(parse).transpose()
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("this is not a sound conda package: {cause}"))
}
