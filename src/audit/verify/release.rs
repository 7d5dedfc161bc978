//! A receipt on disk, and whether the files beside it are the ones that it lists. Every byte is read.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{Kind, Problem, contrast, sums};
use crate::base::{Blob, Error, IoContext, RelPath, Result};
use crate::build::output::{FolderContents, Observations, read_receipt};
use crate::formats::archive::members::SIGNATURE_ENDINGS;
use crate::model::output_names::{CHECKSUMS, OWN_FILES};
use crate::model::{Artifact, Leaf, Receipt, ReceiptJob};
use crate::source::sniff::FileKind;
use crate::source::stamps::Stamps;

/// As many symlinks in a row as Linux follows.
const MAX_LINKS: usize = 40;

pub struct Release {
    pub receipt: Receipt,
    pub path: PathBuf,
    /// With no symlink in it.
    pub folder: PathBuf,
    /// The artifacts lie in the folder itself, as on a release page.
    pub is_flat: bool,
}

#[derive(Default)]
pub struct CheckedFiles {
    pub problems: Vec<Problem>,
    /// The signatures, attestations and the like in a flat folder, or in its sums.
    pub not_checked: Vec<String>,
}

fn last_name(path: &RelPath) -> &Path {
    Path::new(path.last_name())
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
        let is_there = |path: &Path| folder.join(path).symlink_metadata().is_ok_and(|found| !found.is_dir());
        let is_flat = !receipt.artifacts().any(|artifact| is_there(artifact.path.as_ref()))
            && receipt.artifacts().any(|artifact| is_there(last_name(&artifact.path)));
        Ok(Self { receipt, path, folder, is_flat })
    }

    /// Where an artifact should be, from the folder.
    pub fn place<'a>(&self, artifact: &'a RelPath) -> &'a Path {
        if self.is_flat { last_name(artifact) } else { artifact.as_ref() }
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
pub fn check_files(release: &Release, evidence: &[&Path]) -> Result<CheckedFiles> {
    let Release { receipt, folder, path: own, is_flat } = release;
    let (contents, stamps) = (FolderContents::of(folder)?, Stamps::none());
    let artifacts: Vec<&Artifact> = receipt.artifacts().collect();
    let by_path: HashMap<_, _> =
        artifacts.iter().filter(|_| *is_flat).map(|artifact| (&artifact.path, &artifact.leaf)).collect();
    let check = |Artifact { path, leaf }: &Artifact| {
        let place = release.place(path);
        let found = contents.leaf(place, &stamps)?;
        let (kind, details) = match contents.entries.contains_key(place) {
            true => (Kind::Changed, contrast(Some(leaf), found.as_ref())),
            false => (Kind::Missing, Vec::new()),
        };
        let holds =
            found.as_ref() == Some(leaf) || *is_flat && is_download_of(&by_path, path, found.as_ref());
        Ok((!holds).then(|| Problem::new(kind, path, details)))
    };
    let problems = artifacts.par_iter().filter_map(|artifact| check(artifact).transpose());
    let (mut problems, mut not_checked) = (problems.collect::<Result<Vec<_>>>()?, Vec::new());

    let mut listed: HashSet<&Path> = artifacts.iter().map(|artifact| release.place(&artifact.path)).collect();
    if let Some(found) =
        contents.entries.get(Path::new(CHECKSUMS)).filter(|_| !listed.contains(Path::new(CHECKSUMS)))
    {
        let flaws = if found.is_file() {
            sums::flaws(folder, receipt, *is_flat, &mut not_checked)?
        } else {
            vec!["it is not a regular file".to_owned()]
        };
        problems.extend((!flaws.is_empty()).then(|| Problem::new(Kind::Changed, CHECKSUMS, flaws)));
    }
    listed.extend(OWN_FILES.map(Path::new));
    let evidence: Vec<_> =
        evidence.iter().copied().chain([own.as_path()]).filter_map(|path| path.canonicalize().ok()).collect();
    for (path, found) in &contents.entries {
        if found.is_dir() {
            if path != Path::new("lost+found") && std::fs::read_dir(folder.join(path)).is_err() {
                let details = vec!["it cannot be listed, so it may hold anything".to_owned()];
                problems.push(Problem::new(Kind::Extra, path.display(), details));
            }
        } else if !listed.contains(path.as_path()) && !evidence.contains(&folder.join(path)) {
            match *is_flat && found.is_file() && is_about_release(folder, path, found.len()) {
                true => not_checked.push(path.display().to_string()),
                false => problems.push(Problem::new(Kind::Extra, path.display(), Vec::new())),
            }
        }
    }
    let unfinished = || vec!["it is named like what an interrupted build leaves".to_owned()];
    problems
        .extend(contents.staging.iter().map(|path| Problem::new(Kind::Extra, path.display(), unfinished())));
    Ok(CheckedFiles { problems, not_checked })
}

/// A download has no executable bit. A symlink is left out, or leads to its target's last name, or is a copy of that.
fn is_download_of(artifacts: &HashMap<&RelPath, &Leaf>, path: &RelPath, found: Option<&Leaf>) -> bool {
    let target = |path: &RelPath| {
        let Leaf::Link { link } = artifacts.get(path)? else { return None };
        let mut names = Vec::from_iter(path.names());
        for name in std::iter::once("..").chain(link.split('/')).filter(|name| !matches!(*name, "" | ".")) {
            if name == ".." { _ = names.pop() } else { names.push(name) }
        }
        RelPath::new(&names.join("/")).ok()
    };
    match found {
        None => target(path).is_some(),
        Some(Leaf::Link { link }) => target(path).is_some_and(|target| last_name(&target) == Path::new(link)),
        Some(file) => {
            let last = std::iter::successors(Some(path.clone()), target).take(MAX_LINKS).last();
            last.and_then(|last| artifacts.get(&last)?.blob()) == file.blob()
        }
    }
}

/// Whether the file is evidence that hermetic wrote, or is named as a signature of another file that is there.
fn is_about_release(folder: &Path, name: &Path, size: u64) -> bool {
    let text = name.to_string_lossy();
    let is_signature = SIGNATURE_ENDINGS
        .iter()
        .any(|ending| text.strip_suffix(ending).is_some_and(|signed| folder.join(signed).is_file()));
    let is_evidence = || {
        File::open(folder.join(name))
            .and_then(|file| FileKind::of(&file, size))
            .is_ok_and(|(kind, _)| kind == FileKind::Evidence)
    };
    is_signature
        || [".json", ".jsonl", ".tar", ".html"].iter().any(|ending| text.ends_with(ending)) && is_evidence()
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
