//! What passes between hermetic here and hermetic on a worker, as files in the working folder.
//!
//! ```text
//! hermetic              in:  the program; its libraries are at their usual paths beside it
//! request.json          in:  a `Request`
//! source/               in:  the source's files; its symlinks are known from its tree
//! toolchain/A/DIGEST    in:  the packages and layers that the lock pins
//! blobs/A/DIGEST        in:  the source's tree, and the trees and files under /in
//! result.json           out: a `Report`, unless the step could not be run
//! outputs/A/DIGEST      out: the files and the log that the report names
//! ```

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{Blob, Digest};
use crate::model::{Action, ActionId, Listing};

pub const VERSION: u32 = 1;
pub const PROGRAM: &str = "hermetic";
pub const REQUEST: &str = "request.json";
pub const SOURCE: &str = "source";
pub const TOOLCHAIN: &str = "toolchain";
pub const BLOBS: &str = "blobs";
pub const REPORT: &str = "result.json";
pub const OUTPUTS: &str = "outputs";

/// It names no job, host or time, so that a service can cache by it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub version: u32,
    pub action: Action,
    /// The text of the lock.
    pub lock: String,
    pub timeout: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Report {
    pub version: u32,
    /// The id of the action that was run.
    pub action: ActionId,
    pub log: Blob,
    pub time: Duration,
    pub notices: Vec<String>,
    pub copied: bool,
    pub lacked_space: bool,
    #[serde(rename = "ending")]
    pub result: StepResult,
}

/// The `result` of an `Outcome`, in a form that can be sent.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StepResult {
    Made { outputs: Listing, normalized: crate::model::normalized::Report },
    Exit(i32),
    TimedOut,
    Missing { index: usize, written: Vec<String> },
    Refused { message: String, hints: Vec<String> },
}

/// Spread over 16 folders, since a service limits the size of one folder's listing.
pub fn blob_path(folder: &str, digest: Digest) -> String {
    let hex = digest.hex();
    format!("{folder}/{}/{hex}", &hex[..1])
}
