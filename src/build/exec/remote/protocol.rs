//! What passes between hermetic here and hermetic on a worker, as files in the working folder: the
//! program itself, the request and the report.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{Blob, Digest, IoContext, Result};
use crate::model::{Action, ActionId, Listing, Modes};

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
    Made { outputs: Listing, modes: Modes, normalized: crate::model::normalized::Report },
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

/// A file of this machine, and its path in the input root.
pub struct ProgramFile {
    pub at: String,
    pub file: PathBuf,
    pub blob: Blob,
}

/// A program that the user `named` is sent alone. The running one is sent with its loader and libraries,
/// for the services that make the input root the worker's `/`; the others ignore them.
pub fn files(named: Option<&Path>) -> Result<Vec<ProgramFile>> {
    let hash = |at: &str, file: &Path| {
        let blob = File::open(file).and_then(Blob::read).cannot_input("read", file)?;
        Ok(ProgramFile { at: at.to_owned(), file: file.to_owned(), blob })
    };
    if let Some(named) = named {
        return Ok(vec![hash(PROGRAM, named)?]);
    }
    // This path stays valid even if an upgrade replaces the file during a build.
    let this = PathBuf::from("/proc/self/exe");
    // With this variable glibc's loader lists the libraries and exits. A static build prints its version.
    let listed =
        Command::new(&this).arg("--version").env_clear().env("LD_TRACE_LOADED_OBJECTS", "1").output();
    let listed = String::from_utf8_lossy(&listed.cannot("start", &this)?.stdout).into_owned();
    let libraries = libraries(&listed).map(|path| hash(&path[1..], Path::new(path)));
    libraries.chain([hash(PROGRAM, &this)]).collect()
}

/// From lines such as `libm.so.6 => /lib/libm.so.6 (0x7f00)` and `/lib64/ld.so (0x7f00)`.
fn libraries(listed: &str) -> impl Iterator<Item = &str> {
    let paths = listed.lines().filter_map(|line| line.rsplit_once(" (0x")?.0.rsplit(" => ").next());
    paths.map(str::trim_start).filter(|path| path.starts_with('/'))
}
