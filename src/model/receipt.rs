//! The record of a build: these inputs gave these artifacts.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::action::Action;
use super::ids::ActionId;
use super::plan::Job;
use super::tree::{Leaf, Listing, Modes, Tree};
use crate::base::{Blob, Error, RelPath, Result, json};

const FORMAT: &str = "hermetic-receipt";
const VERSION: u32 = 1;
/// Enough for two million artifacts.
pub const MAX_BYTES: u64 = 512 << 20;

/// How every receipt that hermetic writes begins.
pub const OPENING: &[u8] = b"{\n  \"format\": \"hermetic-receipt\"";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    format: String,
    version: u32,
    /// Every option of the manifest, set or not.
    pub options: BTreeMap<String, String>,
    /// The sources that `--source` took from a folder, and not from their pins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub local_sources: Vec<String>,
    /// Sorted by name.
    pub jobs: Vec<ReceiptJob>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReceiptJob {
    /// `STEP` or `STEP/VARIANT`; also the job's folder among the outputs.
    pub name: RelPath,
    pub matrix: BTreeMap<String, String>,
    pub action_id: ActionId,
    pub action: Action,
    pub artifacts: Vec<Artifact>,
    /// What a job with `publish = false` made. It has no artifacts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unpublished: Option<Vec<Artifact>>,
    /// What the jobs that need it get besides the artifacts, by path from the job's folder.
    #[serde(default, skip_serializing_if = "Modes::is_empty")]
    pub modes: Modes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    /// From the output folder.
    pub path: RelPath,
    #[serde(flatten)]
    pub leaf: Leaf,
}

impl ReceiptJob {
    pub fn new(job: &Job, action: Action, outputs: &Tree) -> Self {
        let (name, matrix) = (job.name.clone(), job.matrix.clone());
        let made =
            outputs.listing().into_iter().map(|(path, leaf)| Artifact { path: name.join(&path), leaf });
        let (artifacts, unpublished) =
            if job.publish { (made.collect(), None) } else { (Vec::new(), Some(made.collect())) };
        Self { name, matrix, action_id: action.id(), action, artifacts, unpublished, modes: outputs.modes() }
    }

    pub fn is_published(&self) -> bool {
        self.unpublished.is_none()
    }

    /// Its files, published or not.
    pub fn made(&self) -> &[Artifact] {
        self.unpublished.as_ref().unwrap_or(&self.artifacts)
    }

    /// The content of the files that are not published.
    pub fn unpublished_blobs(&self) -> impl Iterator<Item = Blob> {
        self.unpublished.iter().flatten().filter_map(|file| file.leaf.blob())
    }

    /// The job's own folder.
    pub fn outputs(&self) -> Result<Arc<Tree>> {
        let prefix = format!("{}/", self.name);
        let mut listing = Listing::new();
        for Artifact { path, leaf } in self.made() {
            let inside = path.as_str().strip_prefix(&prefix).and_then(|rest| RelPath::new(rest).ok());
            let inside = inside
                .ok_or_else(|| Error::input(format!("{:?} lies outside its job's folder", path.as_str())))?;
            if listing.insert(inside, leaf.clone()).is_some() {
                return Err(Error::input(format!("{:?} is listed twice", path.as_str())));
            }
        }
        let tree = Tree::with_modes(&listing, &self.modes)?;
        if tree.modes() != self.modes {
            return Err(Error::input(format!("the modes of job `{}` do not fit its artifacts", self.name)));
        }
        Ok(tree)
    }
}

impl Receipt {
    pub fn new(options: BTreeMap<String, String>, mut jobs: Vec<ReceiptJob>) -> Self {
        jobs.sort_by(|a, b| a.name.cmp(&b.name));
        Self { format: FORMAT.to_owned(), version: VERSION, options, local_sources: Vec::new(), jobs }
    }

    /// Refuses a receipt that contradicts itself.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut receipt: Self = json::parse_versioned(bytes, "receipt", FORMAT, VERSION)?;
        receipt.jobs.sort_by(|a, b| a.name.cmp(&b.name));
        receipt.check()?;
        Ok(receipt)
    }

    fn check(&self) -> Result<()> {
        if self.jobs.is_empty() {
            return Err(Error::mismatch("the receipt lists no job, so it proves nothing"));
        }
        let names: HashSet<&str> = self.jobs.iter().map(|job| job.name.as_str()).collect();
        let nested = |name: &str| name.match_indices('/').any(|(end, _)| names.contains(&name[..end]));
        if names.len() != self.jobs.len() || names.iter().any(|name| nested(name)) {
            return Err(Error::input("two jobs of the receipt share a folder"));
        }
        let made = self.jobs.iter().map(|job| Ok(job.outputs()?.id())).collect::<Result<HashSet<_>>>()?;
        for job in &self.jobs {
            if !job.is_published() && !job.artifacts.is_empty() {
                return Err(Error::mismatch(format!("job `{}` is unpublished, and has artifacts", job.name)));
            }
            if job.action.id() != job.action_id {
                return Err(Error::mismatch(format!(
                    "the action of job `{}` does not have the id that it claims",
                    job.name
                )));
            }
            if let Some((need, _)) = job.action.needs.iter().find(|(_, tree)| !made.contains(tree)) {
                return Err(Error::mismatch(format!(
                    "job `{}` was built from other outputs of `{need}` than the receipt lists",
                    job.name
                )));
            }
        }
        Ok(())
    }

    pub fn bytes(&self) -> Vec<u8> {
        json::pretty(self)
    }

    /// The release of hermetic that made it, if that had another contract than this one.
    pub fn earlier_release(&self) -> Option<&'static str> {
        self.jobs.iter().find_map(|job| job.action.contract.earlier_release())
    }

    pub fn artifacts(&self) -> impl Iterator<Item = &Artifact> {
        self.jobs.iter().flat_map(|job| &job.artifacts)
    }

    /// The text of `SHA256SUMS`, escaped as `sha256sum` does it. Symlinks have no line.
    pub fn checksums(&self) -> String {
        let line = |artifact: &Artifact| {
            let name = artifact.path.as_str().replace('\\', r"\\").replace('\n', r"\n").replace('\r', r"\r");
            let mark = if name == artifact.path.as_str() { "" } else { "\\" };
            Some(format!("{mark}{}  {name}\n", artifact.leaf.blob()?.digest.hex()))
        };
        self.artifacts().filter_map(line).collect()
    }
}
