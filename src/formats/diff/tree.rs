//! Comparing two sets of named files, such as folders.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::compare::files;
use super::difference::{Difference, gather};
use crate::base::{IoContext, Result};
use crate::formats::archive::container::{Kind, text};
use crate::store::Store;

pub type Listing = BTreeMap<PathBuf, Entry>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// `path` is where the content can be read, which need not be under the listed name.
    File {
        path: PathBuf,
        mode: u32,
    },
    Link(PathBuf),
    Folder {
        mode: u32,
    },
    /// A pipe, socket or device, which is never opened. Its mode has its type.
    Special {
        mode: u32,
        device: u64,
    },
}

/// Everything under `root`. Links are not followed.
pub fn read_folder(root: &Path) -> Result<Listing> {
    let mut listing = Listing::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        let full = root.join(&folder);
        for found in fs::read_dir(&full).cannot_input("read", &full)? {
            let found = found.cannot_input("read", &full)?;
            let (name, path) = (folder.join(found.file_name()), found.path());
            let metadata = found.metadata().cannot_input("read", &path)?;
            let mode = metadata.mode() & 0o7777;
            let entry = if metadata.is_dir() {
                folders.push(name.clone());
                Entry::Folder { mode }
            } else if metadata.is_symlink() {
                Entry::Link(fs::read_link(&path).cannot_input("read", &path)?)
            } else if metadata.is_file() {
                Entry::File { path, mode }
            } else {
                Entry::Special { mode: metadata.mode(), device: metadata.rdev() }
            };
            listing.insert(name, entry);
        }
    }
    Ok(listing)
}

pub fn listings(store: &Store, a: &Listing, b: &Listing) -> Result<Vec<Difference>> {
    // If one side lacks a folder, only the folder is reported, and not its content.
    let shared_parent = |name: &&PathBuf| {
        let parent = name.parent().unwrap_or(name);
        matches!(a.get(parent), Some(Entry::Folder { .. }))
            == matches!(b.get(parent), Some(Entry::Folder { .. }))
    };
    let names: BTreeSet<&PathBuf> = a.keys().chain(b.keys()).filter(shared_parent).collect();
    gather(&Vec::from_iter(names), |name| {
        let shown = shown(name);
        let modes =
            |a, b| Difference::changed(Kind::Permissions, "mode", format!("{a:04o}"), format!("{b:04o}"));
        let difference = match (a.get(*name), b.get(*name)) {
            (Some(Entry::File { path: a, mode: old }), Some(Entry::File { path: b, mode: new })) => {
                let mut found = if a == b { Vec::new() } else { files(store, a, b, &shown)? };
                found.extend((old != new).then(|| modes(old, new).inside(&shown)));
                return Ok(found);
            }
            (Some(Entry::Link(a)), Some(Entry::Link(b))) if a.as_os_str() != b.as_os_str() => {
                Difference::changed(Kind::Path, "link target", self::shown(a), self::shown(b))
            }
            (Some(Entry::Folder { mode: old }), Some(Entry::Folder { mode: new })) if old != new => {
                modes(old, new)
            }
            (
                Some(a @ Entry::Special { mode: old, device: from }),
                Some(b @ Entry::Special { mode: new, device: to }),
            ) if a != b => {
                let [a, b] =
                    [(old, from), (new, to)].map(|(mode, device)| format!("{mode:06o}, {device:#x}"));
                Difference::changed(Kind::Content, "type, mode and device", a, b)
            }
            (Some(a), Some(b)) if a.noun() == b.noun() => return Ok(Vec::new()),
            (Some(a), Some(b)) => Difference::changed(Kind::Content, "type", a.noun(), b.noun()),
            (a, _) => Difference::only_in(a.is_some()),
        };
        Ok(vec![difference.inside(&shown)])
    })
}

pub fn shown(path: &Path) -> String {
    text(path.as_os_str().as_encoded_bytes())
}

impl Entry {
    fn noun(&self) -> &'static str {
        match self {
            Self::File { .. } => "a file",
            Self::Link(_) => "a symbolic link",
            Self::Folder { .. } => "a folder",
            Self::Special { .. } => "a pipe, socket or device",
        }
    }
}
