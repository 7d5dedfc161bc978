//! What was true of one run, and so has no place in the receipt.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::{Blob, Digest, RelPath, json};
use crate::model::normalized::Report;
use crate::model::{HostFacts, TreeId, output_names};

#[derive(Serialize, Deserialize)]
pub struct Observations {
    version: u32,
    hermetic: String,
    time: String,
    host: String,
    commit: Option<String>,
    pub jobs: BTreeMap<RelPath, Observed>,
    pub(super) sources: Option<Listed>,
}

/// Lets the next build keep the source listing without making it again.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Listed {
    pub origins: Digest,
    pub file: Blob,
}

#[derive(Serialize, Deserialize)]
pub struct Observed {
    pub cached: bool,
    /// The tree that the job made, unless that rests on what a step's `caches` held.
    pub clean_outputs: Option<TreeId>,
    pub runtime: String,
    pub seconds: f64,
    /// Where the lock was: from the manifest's folder, or absolute.
    pub lock: String,
    pub host: HostFacts,
    pub normalized: Report,
}

impl Observations {
    pub fn now(commit: Option<String>, jobs: BTreeMap<RelPath, Observed>) -> Self {
        Self {
            version: 1,
            hermetic: env!("CARGO_PKG_VERSION").to_owned(),
            time: format!("{:.0}", jiff::Timestamp::now()),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            commit,
            jobs,
            sources: None,
        }
    }

    /// Nothing depends on them, so a file that is missing or damaged is `None`.
    pub fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(folder.join(output_names::OBSERVATIONS)).ok()?).ok()
    }

    pub fn bytes(&self) -> Vec<u8> {
        json::pretty(self)
    }
}
