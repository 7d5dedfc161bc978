//! Everything that decides a job's outputs, and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::contract::{EPOCH, Env, NEEDS_DIR, Versions};
use super::ids::{ActionId, LockId, ResultKey, TreeId};
use super::stabilize::Stabilize;
use crate::base::{Digest, RelPath, json};

/// Its id is the SHA-256 of its compact JSON, with the fields in this order.
/// A field added later must be skipped at its default, so that older ids hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    pub version: u32,
    pub contract: Versions,
    pub toolchain: LockId,
    /// The tree at `/src`.
    pub source: TreeId,
    /// The trees under `/in`.
    pub needs: BTreeMap<RelPath, TreeId>,
    pub run: String,
    /// The manifest's variables.
    pub env: Env,
    pub outputs: Vec<String>,
    pub optional_outputs: Vec<String>,
    pub gpu: bool,
    pub network: bool,
    pub host_specific: bool,
    /// The folders that may be kept between runs, sorted. What they hold is not in the action.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub caches: Vec<String>,
    /// `SOURCE_DATE_EPOCH`, and the time of the files in `/src` and `/in`.
    #[serde(default = "default_epoch", skip_serializing_if = "is_default_epoch")]
    pub epoch: u64,
    /// The facts of the host that the step's programs see fixed.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub stabilize: BTreeSet<Stabilize>,
    /// Further read-only trees, each by its path from the root. One that is called `bin` leads `PATH`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mounts: BTreeMap<RelPath, TreeId>,
    /// The names of the variables that come from the caller. Their values are not in the action.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub secrets: BTreeSet<String>,
}

fn default_epoch() -> u64 {
    EPOCH
}

fn is_default_epoch(epoch: &u64) -> bool {
    *epoch == EPOCH
}

/// What a `gpu` or `host-specific` job may learn about the machine. Empty for all other jobs.
pub type HostFacts = BTreeMap<String, String>;

impl Action {
    pub const VERSION: u32 = 1;

    pub fn bytes(&self) -> Vec<u8> {
        json::compact(self)
    }

    pub fn id(&self) -> ActionId {
        ActionId(Digest::of(self.bytes()))
    }

    /// The trees that the step gets from the store: its needs and its mounts, each with its absolute path.
    pub fn stored_trees(&self) -> impl Iterator<Item = (String, TreeId)> {
        let needs = self.needs.iter().map(|(at, &tree)| (format!("{NEEDS_DIR}/{at}"), tree));
        needs.chain(self.mounts.iter().map(|(at, &tree)| (format!("/{at}"), tree)))
    }

    /// The action as it is compared across releases of hermetic: in pins, receipts and attestations.
    pub fn unlabelled(&self) -> Self {
        Self { contract: self.contract.unlabelled(), ..self.clone() }
    }

    pub fn key(&self, host: &HostFacts) -> ResultKey {
        if host.is_empty() {
            return ResultKey(self.id().0);
        }
        ResultKey(Digest::of_json(&(self.id(), host)))
    }
}
