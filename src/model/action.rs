//! Everything that decides a job's outputs, and nothing else.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::contract::{Env, Versions};
use crate::base::{Digest, RelPath};

/// Its id is the SHA-256 of its compact JSON, with the fields in this order.
/// A field added later must be skipped at its default, so that older ids hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    pub version: u32,
    pub contract: Versions,
    /// The lock's id.
    pub toolchain: Digest,
    /// The tree at `/src`.
    pub source: Digest,
    /// The trees under `/in`.
    pub needs: BTreeMap<RelPath, Digest>,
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
}

/// What a `gpu` or `host-specific` job may learn about the machine. Empty for all other jobs.
pub type HostFacts = BTreeMap<String, String>;

impl Action {
    pub const VERSION: u32 = 1;

    pub fn bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("an action has string keys")
    }

    pub fn id(&self) -> Digest {
        Digest::of(self.bytes())
    }

    /// The action as it is compared across releases of hermetic: in pins, receipts and attestations.
    pub fn unlabelled(&self) -> Self {
        Self { contract: self.contract.unlabelled(), ..self.clone() }
    }

    /// Where its result is cached: the id, mixed with the host's facts if it depends on any.
    pub fn key(&self, host: &HostFacts) -> Digest {
        if host.is_empty() {
            return self.id();
        }
        Digest::of(serde_json::to_vec(&(self.id(), host)).expect("facts have string keys"))
    }
}
