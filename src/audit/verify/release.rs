//! A receipt on disk, and whether the files beside it are the ones that it lists. Every byte is read.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{Kind, Problem, contrast};
use crate::base::{Blob, Error, IoContext, RelPath, Result};
use crate::build::output::{FolderContents, Observations, read_receipt};
use crate::model::output_names::{CHECKSUMS, OWN_FILES};
use crate::model::{Artifact, Leaf, Receipt, ReceiptJob};
use crate::source::stamps::Stamps;

pub struct Release {
    pub receipt: Receipt,
    pub path: PathBuf,
    /// With no symlink in it.
    pub folder: PathBuf,
}

impl Release {
    pub fn open(path: &Path) -> Result<Self> {
        let receipt = read_receipt(path)?;
        if receipt.artifacts().next().is_none() {
            let error = Error::mismatch("the receipt lists no artifact, so it proves nothing");
            return Err(error.within(path.display()));
        }
        if let Some(name) = receipt.local_sources.first() {
            let error = Error::mismatch(format!(
                "this is no build of the pinned sources: `--source` put a local folder in the place of {name:?}"
            ));
            return Err(error.within(path.display()).hint("pin the change, and build without --source"));
        }
        let path = std::path::absolute(path).cannot_input("find", path)?;
        let folder =
            path.parent().unwrap_or(&path).canonicalize().cannot_input("open the folder of", &path)?;
        Ok(Self { receipt, path, folder })
    }

    /// Fails unless each job that has `caches` is known to have started with them empty. What they hold is
    /// in no receipt, so nobody could repeat any other result.
    pub fn check_clean(&self) -> Result<()> {
        let observed = Observations::read(&self.folder).map(|seen| seen.jobs).unwrap_or_default();
        let is_clean = |job: &ReceiptJob| {
            let clean = observed.get(&job.name).and_then(|seen| seen.clean_outputs);
            job.action.caches.is_empty() || job.outputs().is_ok_and(|outputs| Some(outputs.id()) == clean)
        };
        match self.receipt.jobs.iter().find(|job| !is_clean(job)) {
            None => Ok(()),
            Some(job) => Err(Error::input(format!(
                "`{}` is not known to be a clean build: it may rest on what its `caches` kept from an earlier one",
                job.name
            ))
            .hint("run `hermetic build --no-cache` first")),
        }
    }
}

/// `evidence` holds files that are no artifacts and may lie in `folder`, such as an attestation.
pub fn check_files(release: &Release, evidence: &[&Path]) -> Result<Vec<Problem>> {
    let Release { receipt, folder, path: own } = release;
    let (contents, stamps) = (FolderContents::of(folder)?, Stamps::none());
    let check = |Artifact { path, leaf }: &Artifact| {
        let found = contents.leaf(path.as_ref(), &stamps)?;
        let (kind, details) = match contents.entries.contains_key(path.as_ref()) {
            true => (Kind::Changed, contrast(Some(leaf), found.as_ref())),
            false => (Kind::Missing, Vec::new()),
        };
        Ok((found.as_ref() != Some(leaf)).then(|| Problem::new(kind, path, details)))
    };
    let artifacts: Vec<&Artifact> = receipt.artifacts().collect();
    let mut problems = artifacts
        .par_iter()
        .filter_map(|artifact| check(artifact).transpose())
        .collect::<Result<Vec<_>>>()?;

    // Whoever runs `sha256sum -c` must be checking the same hashes.
    if contents.entries.contains_key(Path::new(CHECKSUMS))
        && !contents.holds(CHECKSUMS, receipt.checksums().as_bytes())
    {
        let details = vec!["it does not list what the receipt lists".to_owned()];
        problems.push(Problem::new(Kind::Changed, CHECKSUMS, details));
    }

    let listed: HashSet<&Path> =
        artifacts.iter().map(|artifact| artifact.path.as_ref()).chain(OWN_FILES.map(Path::new)).collect();
    let evidence: Vec<_> =
        evidence.iter().copied().chain([own.as_path()]).filter_map(|path| path.canonicalize().ok()).collect();
    for (path, found) in &contents.entries {
        if found.is_dir() {
            if path != Path::new("lost+found") && std::fs::read_dir(folder.join(path)).is_err() {
                let details = vec!["it cannot be listed, so it may hold anything".to_owned()];
                problems.push(Problem::new(Kind::Extra, path.display(), details));
            }
        } else if !listed.contains(path.as_path()) && !evidence.contains(&folder.join(path)) {
            problems.push(Problem::new(Kind::Extra, path.display(), Vec::new()));
        }
    }
    let unfinished = || vec!["it is named like what an interrupted build leaves".to_owned()];
    problems
        .extend(contents.staging.iter().map(|path| Problem::new(Kind::Extra, path.display(), unfinished())));
    Ok(problems)
}

/// The artifact of the receipt that has the bytes `found`. `file` may have any name but another artifact's.
pub fn find_artifact<'a>(receipt: &'a Receipt, file: &Path, found: Blob) -> Result<&'a RelPath, Problem> {
    let namesake = |artifact: &&Artifact| artifact.path.as_ref().file_name() == file.file_name();
    let is_renamed =
        !receipt.artifacts().any(|artifact| namesake(&artifact) && artifact.leaf.blob().is_some());
    let same = (receipt.artifacts())
        .filter(|artifact| artifact.leaf.blob() == Some(found) && (is_renamed || namesake(artifact)));
    same.max_by_key(namesake).map(|artifact| &artifact.path).ok_or_else(|| {
        let details = match receipt.artifacts().find(namesake) {
            Some(artifact) => contrast(Some(&artifact.leaf), Some(&Leaf::file(found, false))),
            None => vec![format!("no artifact of the receipt is {}", found.digest)],
        };
        Problem::new(Kind::Changed, file.display(), details)
    })
}
