//! One file from which a receipt can be rebuilt. `docs/formats.md` describes the format.

mod archive;
mod open;
mod pack;

use serde::{Deserialize, Serialize};

pub use open::Bundle;
pub use pack::Contents;

use crate::base::RelPath;

const FORMAT: &str = "hermetic-bundle";
const VERSION: u32 = 1;

/// The first member.
const INDEX: &str = "hermetic-bundle.json";
const SOURCE: &str = "source";
const LOCKS: &str = "lockfiles";
const OUT: &str = "out";
const PINNED: &str = "pinned";
/// Each dependency that is a folder, under the hash of its tree.
const TREES: &str = "dependencies";
/// The packs of each source with `history = true`.
const HISTORY: &str = "history";
const GIT: &str = "git";
/// The modes and empty folders under `PINNED` and `GIT`, if there are any.
const MODES: &str = "modes.json";
const BLOBS: &str = "blobs/sha256";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Index {
    format: String,
    version: u32,
    /// The version that made the bundle.
    pub hermetic: String,
    /// It leaves out what a lock can fetch.
    pub thin: bool,
    /// The members that are the jobs' locks.
    locks: Vec<RelPath>,
}
