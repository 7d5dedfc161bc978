//! What every step sees, on every runtime, and the versions of all that shapes a build's bytes.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

pub const UID: u32 = 1000;
pub const GID: u32 = 1000;
pub const HOST_NAME: &str = "hermetic";
pub const UMASK: u32 = 0o022;
/// The working folder.
pub const SOURCE_DIR: &str = "/src";
/// Holds the outputs of the steps that a step needs.
pub const NEEDS_DIR: &str = "/in";
/// Holds a folder for each tool whose dependencies are pinned.
pub const DEPENDENCIES_DIR: &str = "/.hermetic/dependencies";
pub const HOME_DIR: &str = "/home/hermetic";
/// The other folders that a step may write in, with their modes. They start empty.
pub const TEMPORARY_DIRS: [(&str, u32); 3] = [("/tmp", 0o1777), ("/var/tmp", 0o1777), (HOME_DIR, 0o755)];
/// The loopback device also has these. With only its usual addresses, glibc takes the machine for one that
/// has no IP at all, and under `AI_ADDRCONFIG` resolves not even `localhost`. `docker/init.c` has them too.
pub const EXTRA_ADDRESSES: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2)), IpAddr::V6(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 1))];
/// The default of `Action::epoch`: 2000-01-01.
pub const EPOCH: u64 = 946_684_800;
/// What an epoch may be. Zip needs 1980 or later, for `outdated` files too, and gzip's field ends in 2106.
pub const EPOCHS: std::ops::RangeInclusive<u64> = 315_619_200..=u32::MAX as u64;

/// The mtime of a source file that a step is meant to make anew, so that make finds it out of date.
pub fn outdated(epoch: u64) -> u64 {
    epoch.saturating_sub(24 * 60 * 60)
}

pub type Env = BTreeMap<String, String>;

/// The variables that every step starts from; the toolchain's and then the manifest's override them.
pub fn base_env() -> Env {
    [
        // CMake takes a file with the same mtime as the installed one for the same file.
        ("CMAKE_INSTALL_ALWAYS", "1"),
        ("HOME", HOME_DIR),
        ("HOSTNAME", HOST_NAME),
        ("LANG", "C.UTF-8"),
        ("LC_ALL", "C.UTF-8"),
        ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
        ("PERL_HASH_SEED", "0"),
        // Open MPI's shared store misreads /proc/self/maps under an old glibc on a new kernel, and cannot start.
        ("PMIX_MCA_gds", "hash"),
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
    /// This module's constants, the runtimes' view of them, and the cures for tools other than nvcc.
    pub sandbox: u32,
    /// How a lock becomes a root file system.
    pub root: u32,
    /// The archive normalisers; 0 where a step switches them off.
    pub normalize: u32,
    /// The cure for nvcc; 0 where a step switches it off.
    pub nvcc: u32,
}

impl Versions {
    pub const CURRENT: Self = Self { sandbox: 2, root: 2, normalize: 2, nvcc: 2 };

    /// Every number set to 1, except a 0, which says that a step has switched that part off.
    pub fn unlabelled(self) -> Self {
        Self { sandbox: 1, root: 1, normalize: self.normalize.min(1), nvcc: self.nvcc.min(1) }
    }

    /// Whether the trees that were recorded with these numbers can have modes and empty folders.
    pub fn keeps_modes(self) -> bool {
        self.sandbox > 1
    }

    /// The earlier release that wrote these numbers, if they are not this one's.
    pub fn earlier_release(self) -> Option<&'static str> {
        (self.sandbox == 1).then_some("0.1.0")
    }
}
