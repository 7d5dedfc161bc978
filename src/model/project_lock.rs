//! `hermetic.lock`: what a project's sources, dependencies and steps with a network were when it was locked.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::dependencies::DependencyPins;
use super::ids::{ActionId, TreeId};
use super::wheels::WheelsPin;
use crate::base::{Blob, Digest, Document, Error, RelPath, Result};

pub const FILE: &str = "hermetic.lock";
const VERSION: u32 = 1;
/// How many digits an object's id has in a SHA-256 repository.
pub const SHA256_DIGITS: usize = 64;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProjectLock {
    version: u32,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub source: BTreeMap<String, SourcePin>,
    /// By the kind's name, such as `cargo`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dependencies: BTreeMap<String, DependencyPins>,
    /// The jobs with `network = true`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub job: BTreeMap<RelPath, JobPin>,
    pub wheels: Option<WheelsPin>,
}

/// What the manifest asks for. Mirrors and the place in the tree may change without a new pin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub enum Request {
    Git {
        url: String,
        rev: String,
        submodules: Submodules,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        history: bool,
    },
    File {
        url: String,
        sha256: Option<Digest>,
        unpack: bool,
        strip_components: usize,
    },
}

/// Which submodules of a git source come with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Submodules {
    All(bool),
    /// By path from the top of the source; never empty.
    Only(BTreeSet<RelPath>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourcePin {
    pub commit: Option<String>,
    /// What `git describe` said, if a step asks for it.
    pub describe: Option<String>,
    /// The files that it gives. A file that is not unpacked stands in it as `file`.
    pub tree: TreeId,
    /// What was downloaded.
    pub file: Option<Blob>,
    pub request: Request,
    /// The commit at each path, nested ones included.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub submodules: BTreeMap<RelPath, String>,
    /// The files that are Git LFS pointers.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub lfs: BTreeSet<RelPath>,
    pub history: Option<HistoryPin>,
}

/// What `git clone` gets in a step, for a source with `history = true`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HistoryPin {
    /// The packs of objects: a folder for each of `repository`, named by its number from 0.
    pub tree: TreeId,
    /// The source's own, then those of its submodules.
    pub repository: Vec<RepositoryPin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RepositoryPin {
    pub url: String,
    pub commit: String,
    /// The branch that is to end at the commit.
    pub branch: Option<String>,
    /// The object of each tag on the way to the commit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobPin {
    /// The id of `Action::unlabelled` with plain needs, so that a new release of hermetic leaves the pin as it is.
    pub inputs: ActionId,
    /// The tree that it made.
    pub outputs: TreeId,
}

impl Request {
    pub fn has_history(&self) -> bool {
        matches!(self, Self::Git { history: true, .. })
    }
}

impl Submodules {
    /// Whether the submodule at `path` comes, given that the repository at `parent` has come. `parent` ends in
    /// a slash, or is empty for the source itself. `is_optional` means that it has `update = none`.
    ///
    /// A listed submodule brings its own, unless the list chooses among them.
    pub fn include(&self, parent: &str, path: &RelPath, is_optional: bool) -> bool {
        match self {
            Self::All(all) => *all && !is_optional,
            Self::Only(listed) => {
                listed.iter().any(|listed| listed.as_ref().starts_with(path))
                    || !is_optional && !listed.iter().any(|listed| listed.as_str().starts_with(parent))
            }
        }
    }
}

impl SourcePin {
    /// Fails if the pin contradicts itself. Whether its commit or file gives its tree takes fetching to tell.
    pub fn check(&self) -> Result<()> {
        let has_history = self.history.as_ref().map(|history| {
            history.is_well_formed()
                && history.repository.first().map(|own| &own.commit) == self.commit.as_ref()
        });
        if has_history != self.request.has_history().then_some(true) {
            return Err(contradiction("its history does not fit its request and commit"));
        }
        match (&self.request, self.file, &self.commit, &self.describe) {
            (Request::File { sha256: Some(asked), .. }, Some(file), ..) if *asked != file.digest => {
                Err(contradiction(format_args!(
                    "the manifest asks for {asked}, and the pinned file is {}",
                    file.digest
                )))
            }
            (_, _, Some(commit), Some(describe))
                if described_commit(describe).is_some_and(|start| !commit.starts_with(start)) =>
            {
                Err(contradiction(format_args!("{describe:?} does not describe the commit {commit}")))
            }
            _ => Ok(()),
        }
    }

    /// The manifest's `rev`, if it looks like a hash and is not the pinned commit's. It may be a tag's.
    pub fn other_hash(&self) -> Option<&str> {
        let Request::Git { rev, .. } = &self.request else { return None };
        let is_hash = rev.len() >= 7 && rev.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_hash = is_hash && (rev.len() >= 40 || !rev.bytes().all(|byte| byte.is_ascii_digit()));
        (is_hash && !self.commit.as_ref()?.starts_with(&rev.to_ascii_lowercase())).then_some(rev)
    }
}

impl HistoryPin {
    /// Whether its ids and names can stand in git's arguments and files.
    fn is_well_formed(&self) -> bool {
        let is_name =
            |name: &String| !name.is_empty() && !name.contains(|c: char| c == ' ' || c.is_ascii_control());
        self.repository.iter().all(|RepositoryPin { url, commit, branch, tags }| {
            !url.contains(char::is_control)
                && tags.values().chain([commit]).all(|id| is_commit(id))
                && tags.keys().chain(branch).all(is_name)
        })
    }
}

/// Whether `text` is a whole id of git's.
pub fn is_commit(text: &str) -> bool {
    matches!(text.len(), 40 | SHA256_DIGITS) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The start of the commit, from a description of the form `TAG-N-gHASH`.
fn described_commit(describe: &str) -> Option<&str> {
    let (rest, hash) = describe.rsplit_once("-g")?;
    rest.rsplit_once('-')?.1.parse::<u32>().ok()?;
    (hash.len() >= 12 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(hash)
}

/// The error for a pin whose parts do not belong together, as after a bad merge.
pub fn contradiction(why: impl std::fmt::Display) -> Error {
    Error::mismatch(format!("its pin in {FILE} is wrong: {why}"))
        .hint(format!("delete that source's tables from {FILE}, and run `hermetic lock`"))
}

impl ProjectLock {
    pub fn empty() -> Self {
        Self {
            version: VERSION,
            source: BTreeMap::new(),
            dependencies: BTreeMap::new(),
            job: BTreeMap::new(),
            wheels: None,
        }
    }

    pub fn parse(document: &Document) -> Result<Self> {
        document.require_version(VERSION)?;
        document.parse()
    }

    pub fn to_toml(&self) -> String {
        format!("# Written by `hermetic lock`.\n{}", toml::to_string(self).expect("pins have string keys"))
    }
}

/// The error for a lock that does not fit its manifest.
pub fn stale(why: impl std::fmt::Display) -> Error {
    Error::input(format!("{FILE} is stale: {why}")).hint("run `hermetic lock`")
}
