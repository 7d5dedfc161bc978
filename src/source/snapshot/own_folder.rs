//! Recognising the folders that hermetic has written to, and which of their files are its own.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::collected;
use crate::model::output_names::{CHECKSUMS, GITIGNORE, OWN_FILES, PENDING, RECEIPT, SHARED_GITIGNORE};
use crate::model::receipt;
use crate::store;

/// A cache folder, or one that has had outputs put in it.
pub struct OwnFolder {
    /// The files that hermetic wrote there, and the folders above them.
    written: HashSet<PathBuf>,
    /// This command's outputs go there. What hermetic wrote is then not source even if git tracks it,
    /// since a build would change its own inputs.
    pub is_current: bool,
    /// It held nothing else when hermetic first used it, so an untracked file in it is not source.
    pub is_dedicated: bool,
}

impl OwnFolder {
    pub fn current(path: &Path) -> Self {
        Self { written: written(path), is_current: true, is_dedicated: true }
    }

    /// `has` says whether the folder has an entry of that name.
    pub fn recognise(path: &Path, has: impl Fn(&str) -> bool) -> Option<Self> {
        let opens_with = |file: &str, text: &[u8]| has(file) && starts_with(&path.join(file), text);
        if opens_with(store::TAG_FILE, store::TAG.as_bytes())
            || opens_with(".gitignore", GITIGNORE.as_bytes())
        {
            return Some(Self { written: HashSet::new(), is_current: false, is_dedicated: true });
        }
        if collected::LISTS.iter().any(|list| opens_with(list, collected::HEADING.as_bytes())) {
            let written = collected::read(path).iter().map(|name| path.join(name)).collect();
            return Some(Self { written, is_current: false, is_dedicated: false });
        }
        let is_shared = opens_with(".gitignore", SHARED_GITIGNORE.as_bytes())
            || has(CHECKSUMS) && opens_with(RECEIPT, receipt::OPENING);
        is_shared.then(|| Self { written: written(path), is_current: false, is_dedicated: false })
    }

    pub fn wrote(&self, path: &Path) -> bool {
        self.written.contains(path)
    }
}

fn written(folder: &Path) -> HashSet<PathBuf> {
    // Only the paths: checking a whole receipt takes longer, and is for those who rely on it.
    #[derive(Deserialize)]
    struct Receipt {
        jobs: Vec<Job>,
    }
    #[derive(Deserialize)]
    struct Job {
        artifacts: Vec<Artifact>,
    }
    #[derive(Deserialize)]
    struct Artifact {
        path: PathBuf,
    }
    let read = |name| {
        let bytes = crate::base::read_at_most(&folder.join(name), receipt::MAX_BYTES).ok()?;
        serde_json::from_slice::<Receipt>(&bytes).ok()
    };
    let receipts = [RECEIPT, PENDING].into_iter().filter_map(read);
    let jobs = Vec::from_iter(receipts.flat_map(|receipt| receipt.jobs));
    let mut written = HashSet::new();
    for Artifact { path } in jobs.iter().flat_map(|job| &job.artifacts) {
        written.extend(path.ancestors().map(|path| folder.join(path)));
    }
    if !jobs.is_empty() {
        written.extend(OWN_FILES.map(|name| folder.join(name)));
        let ignore = folder.join(".gitignore");
        if ![GITIGNORE, SHARED_GITIGNORE].iter().any(|ours| starts_with(&ignore, ours.as_bytes())) {
            written.remove(&ignore);
        }
    }
    written
}

fn starts_with(file: &Path, text: &[u8]) -> bool {
    let mut start = vec![0; text.len()];
    file.is_file()
        && File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == text
}
