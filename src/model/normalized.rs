//! What normalising did to a job's outputs.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::{Blob, RelPath};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub rewrites: Vec<Rewrite>,
    /// Why a file that looks like an archive was left as it was.
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewrite {
    pub path: RelPath,
    /// `zip`, `tar.gz`, `ar` and the like.
    pub format: String,
    /// What the step wrote. It differs from run to run.
    pub before: Blob,
    /// In the file itself or in an archive inside it.
    pub changed: BTreeSet<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    Times,
    Owners,
    Modes,
    Order,
    /// How the same content is laid out or compressed.
    Encoding,
}
