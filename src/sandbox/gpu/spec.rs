//! Reading Container Device Interface files, as versions 0.3 to 1 of the specification have them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::base::{Document, Error, Fault, IoContext, Result};

/// Of devices, and of all edits together, in one file. A machine full of partitioned GPUs has some hundreds.
const MAX_ENTRIES: usize = 4096;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    cdi_version: String,
    pub kind: String,
    pub devices: Vec<Device>,
    pub container_edits: Option<Edits>,
    #[serde(skip)]
    pub file: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Device {
    pub name: String,
    pub container_edits: Option<Edits>,
}

/// Each list is optional, and Go writes an empty one as `null`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Edits {
    pub env: Option<Vec<String>>,
    pub device_nodes: Option<Vec<Node>>,
    pub mounts: Option<Vec<Bind>>,
    pub hooks: Option<Vec<Hook>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub path: String,
    pub host_path: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bind {
    pub host_path: PathBuf,
    pub container_path: String,
    #[serde(rename = "type")]
    pub file_system: Option<String>,
    pub options: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub struct Hook {
    pub path: PathBuf,
    pub args: Option<Vec<String>>,
}

/// Each file of each folder, in order.
pub fn read_all(folders: &OsStr) -> Result<Vec<Result<Spec>>> {
    let mut specs = Vec::new();
    for folder in std::env::split_paths(folders).filter(|folder| folder.is_dir()) {
        let entries = folder.read_dir().cannot("list", &folder)?;
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| {
            file.extension().is_some_and(|end| end == "json" || end == "yaml") && file.is_file()
        });
        files.sort();
        specs.extend(files.iter().map(|file| read(file)));
    }
    Ok(specs)
}

fn read(file: &Path) -> Result<Spec> {
    let document = Document::read(file).map_err(|error| error.blame(Fault::Machine))?;
    let parsed = if file.extension().is_some_and(|end| end == "json") {
        serde_json::from_str::<Spec>(document.text()).map_err(|cause| cause.to_string())
    } else {
        serde_saphyr::from_str(document.text()).map_err(|cause| cause.to_string())
    };
    parsed.and_then(|spec| spec.check().map(|()| Spec { file: file.to_owned(), ..spec })).map_err(|cause| {
        Error::machine(format!("{} is not a CDI file that hermetic can use: {cause}", file.display()))
            .hint("mend it or remove it")
    })
}

impl Spec {
    fn check(&self) -> Result<(), String> {
        if !matches!(self.cdi_version.trim_start_matches('v').split_once('.'), Some(("0" | "1", _))) {
            return Err(format!("its cdiVersion is {:?}, and not 0.x or 1.x", self.cdi_version));
        }
        if self.kind.split('/').count() != 2
            || self.kind.split('/').any(str::is_empty)
            || self.kind.contains('=')
        {
            return Err(format!("its kind {:?} is not VENDOR/CLASS", self.kind));
        }
        let edits =
            self.devices.iter().flat_map(|device| &device.container_edits).chain(&self.container_edits);
        if self.devices.len().max(edits.map(Edits::count).sum()) > MAX_ENTRIES {
            return Err(format!("it is past the limit of {MAX_ENTRIES} devices or edits"));
        }
        Ok(())
    }
}

impl Edits {
    /// A hook counts by its arguments, each of which may make a link.
    fn count(&self) -> usize {
        let hooks = self.hooks.iter().flatten().map(|hook| 1 + hook.args.iter().flatten().count());
        self.env.iter().flatten().count()
            + self.device_nodes.iter().flatten().count()
            + self.mounts.iter().flatten().count()
            + hooks.sum::<usize>()
    }
}
