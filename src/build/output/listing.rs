//! What an output folder really holds. No symlink is followed.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::lstat;

use crate::base::{IoContext, Result};
use crate::model::{Leaf, output_names};
use crate::source::stamps::Stamps;

pub struct FolderContents {
    pub folder: PathBuf,
    /// Folders too, by their path from `folder`.
    pub entries: BTreeMap<PathBuf, Metadata>,
    /// Unfinished publications, which are not among the entries.
    pub staging: Vec<PathBuf>,
}

impl FolderContents {
    pub fn of(folder: &Path) -> Result<Self> {
        let (mut entries, mut staging) = (BTreeMap::new(), Vec::new());
        let mut unread = vec![PathBuf::new()];
        while let Some(relative) = unread.pop() {
            let dir = folder.join(&relative);
            let listing = match fs::read_dir(&dir) {
                // Such as the `lost+found` of a volume: it is listed, and what is in it is not ours.
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied && dir != folder => continue,
                listing => listing.cannot("list", &dir)?,
            };
            for entry in listing {
                let entry = entry.cannot("list", &dir)?;
                let path = relative.join(entry.file_name());
                if path.to_string_lossy().starts_with(output_names::STAGING) {
                    staging.push(path);
                } else {
                    let metadata = entry.metadata().cannot("read", entry.path())?;
                    unread.extend(metadata.is_dir().then(|| path.clone()));
                    entries.insert(path, metadata);
                }
            }
        }
        Ok(Self { folder: folder.to_owned(), entries, staging })
    }

    /// `None` if there is no file or symlink at `path`.
    pub fn leaf(&self, path: &Path, stamps: &Stamps) -> Result<Option<Leaf>> {
        let full = self.folder.join(path);
        Ok(match self.entries.get(path) {
            Some(found) if found.is_symlink() => Some(Leaf::Link {
                link: fs::read_link(&full).cannot("read", &full)?.to_string_lossy().into_owned(),
            }),
            Some(found) if found.is_file() => {
                let stamps = stamps.of_folder(full.parent().unwrap_or(&self.folder));
                let content =
                    lstat(&full).map_err(io::Error::from).and_then(|now| stamps.content(&full, &now));
                Some(Leaf::file(content.cannot("read", &full)?.blob, found.mode() & 0o100 != 0))
            }
            _ => None,
        })
    }

    /// Whether there is a regular file at `path` with exactly these bytes.
    pub fn holds(&self, path: &str, bytes: &[u8]) -> bool {
        let fits = self
            .entries
            .get(Path::new(path))
            .is_some_and(|found| found.is_file() && found.len() == bytes.len() as u64);
        fits && fs::read(self.folder.join(path)).is_ok_and(|found| found == bytes)
    }
}
