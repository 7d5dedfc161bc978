//! What every step sees, on every runtime, and the versions of all that shapes a build's bytes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const UID: u32 = 1000;
pub const GID: u32 = 1000;
pub const HOST_NAME: &str = "hermetic";
pub const UMASK: u32 = 0o022;
/// The working folder.
pub const SOURCE_DIR: &str = "/src";
/// Holds the outputs of the steps that a step needs.
pub const NEEDS_DIR: &str = "/in";
pub const HOME_DIR: &str = "/home/hermetic";
/// The mtime of every source file and the default `SOURCE_DATE_EPOCH`. Zip needs 1980 or later.
pub const EPOCH: u64 = 946_684_800;

/// The mtime of a source file that a step is meant to make anew, so that make finds it out of date.
pub const OUTDATED: u64 = EPOCH - 24 * 60 * 60;

pub type Env = BTreeMap<String, String>;

/// The variables that every step starts from; the toolchain's and then the manifest's override them.
pub fn base_env() -> Env {
    [
        ("HOME", HOME_DIR),
        ("HOSTNAME", HOST_NAME),
        ("LANG", "C.UTF-8"),
        ("LC_ALL", "C.UTF-8"),
        ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
        ("PYTHONHASHSEED", "0"),
        ("SOURCE_DATE_EPOCH", &EPOCH.to_string()),
        ("TZ", "UTC"),
    ]
    .into_iter()
    .map(|(name, value)| (name.to_owned(), value.to_owned()))
    .collect()
}

/// These numbers only record which rules made a result; no code acts on an older one.
/// Raising a number makes older cached results miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Versions {
    /// This module's constants and the runtimes' view of them.
    pub sandbox: u32,
    /// How a lock becomes a root file system.
    pub root: u32,
    /// The archive normalisers; 0 where a step switches them off.
    pub normalize: u32,
    /// The library that makes nvcc deterministic; 0 where a step switches it off.
    pub nvcc: u32,
}

impl Versions {
    pub const CURRENT: Self = Self { sandbox: 2, root: 1, normalize: 1, nvcc: 1 };

    /// Every number set to 1, except a 0, which says that a step has switched that part off.
    pub fn unlabelled(self) -> Self {
        Self { sandbox: 1, root: 1, normalize: self.normalize.min(1), nvcc: self.nvcc.min(1) }
    }

    /// The earlier release that wrote these numbers, if they are not this one's.
    pub fn earlier_release(self) -> Option<&'static str> {
        (self.sandbox == 1).then_some("0.1.0")
    }
}
