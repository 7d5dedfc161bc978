//! The part of `hermetic.lock` that pins what the manifest's `dependencies` ask for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ids::TreeId;
use crate::base::{Blob, Digest};

/// Text by name, whose meaning only one kind of dependency knows.
pub type Details = BTreeMap<String, String>;

/// All that is pinned for one tool, such as cargo.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DependencyPins {
    /// A hash of what the project's files asked for. When that changes, the pins are stale.
    pub request: Digest,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: Details,
    /// Sorted, and each once.
    #[serde(default, rename = "package", skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<Package>,
}

/// A download, which has `sha256` and `size`; or a folder, which has `tree`, and `commit` if it is from git.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Package {
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// An address that the project's files name. A registry's or a mirror's is never written here.
    pub url: Option<String>,
    pub sha256: Option<Digest>,
    pub size: Option<u64>,
    /// The branch, tag or commit that was asked for.
    pub rev: Option<String>,
    pub commit: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub submodules: bool,
    pub tree: Option<TreeId>,
    /// It could not be fetched, and the project may do without it. Steps do not get it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_out: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub details: Details,
}

impl Package {
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        Self { name: name.into(), version: version.into(), ..Self::default() }
    }

    #[must_use]
    pub fn with(mut self, detail: &str, value: impl Into<String>) -> Self {
        self.details.insert(detail.to_owned(), value.into());
        self
    }

    #[must_use]
    pub fn with_file(self, file: Blob) -> Self {
        Self { sha256: Some(file.digest), size: Some(file.size), ..self }
    }

    pub fn detail(&self, name: &str) -> Option<&str> {
        self.details.get(name).map(String::as_str)
    }

    pub fn file(&self) -> Option<Blob> {
        Some(Blob { digest: self.sha256?, size: self.size? })
    }

    /// What messages call it.
    pub fn label(&self) -> String {
        let version = Some(&self.version).filter(|version| !version.is_empty()).or(self.rev.as_ref());
        crate::base::printable(
            &version.map_or(self.name.clone(), |version| format!("{} {version}", self.name)),
        )
    }

    /// Whether this pin agrees with all that `asked` says. A hash or a commit that `asked` lacks may be any.
    pub fn answers(&self, asked: &Self) -> bool {
        (&self.name, &self.version, &self.url, &self.rev, self.submodules)
            == (&asked.name, &asked.version, &asked.url, &asked.rev, asked.submodules)
            && asked.sha256.is_none_or(|digest| self.sha256 == Some(digest))
            && (asked.commit.is_none() || self.commit == asked.commit)
            && asked.details.iter().all(|(name, value)| self.details.get(name) == Some(value))
    }
}

impl DependencyPins {
    /// A package that `old` gave to steps, and that these pins leave out.
    pub fn dropped_since(&self, old: &Self) -> Option<&Package> {
        let was_given =
            |new: &&Package| old.given().any(|old| (&old.name, &old.url) == (&new.name, &new.url));
        self.packages.iter().filter(|package| package.left_out).find(was_given)
    }

    /// The packages that steps get.
    pub fn given(&self) -> impl Iterator<Item = &Package> {
        self.packages.iter().filter(|package| !package.left_out)
    }
}
