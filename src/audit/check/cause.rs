//! Why a job's outputs differ, and the cure for each reason.

use std::fmt;

use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::factor::Factor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Of(Factor),
    /// Identical runs differ, unless they are serial.
    Race,
    /// Identical runs differ.
    Random,
    /// No single variation brought the difference back.
    Unknown,
}

impl Cause {
    pub fn cure(self) -> &'static str {
        match self {
            Self::Of(Factor::Clock) => {
                "take the time from $SOURCE_DATE_EPOCH, as `date -d @$SOURCE_DATE_EPOCH` does, or leave it \
                 out; for times in an archive's headers, leave `normalize` on"
            }
            Self::Of(Factor::Cores) => {
                "let the number of cores set only how much runs at once; if the program needs it, ask at run time"
            }
            Self::Of(Factor::Jobs) => {
                "keep $JOBS, and variables such as MAKEFLAGS that repeat it, out of what the step writes; \
                 if a tool splits its output by thread, give it a fixed number"
            }
            Self::Of(Factor::ProcessIds) => {
                "give temporary files fixed names instead of `$$` or getpid(), since /tmp is the step's own; \
                 for nvcc, leave `deterministic-nvcc` on"
            }
            Self::Of(Factor::FolderOrder) => {
                "sort what is listed: `find ... | sort`, `$(sort $(wildcard ...))`, `sorted(glob(...))`; \
                 the native runtime lists the source in sorted order, but an engine does not"
            }
            Self::Of(Factor::Addresses) => {
                "do not print, hash or sort by addresses, such as Python's id() or a set of objects; \
                 sort by name instead"
            }
            Self::Of(Factor::Kernel) => {
                "keep `uname -r`, CMAKE_SYSTEM and platform.platform() out of the outputs; name the target \
                 system instead"
            }
            Self::Race => {
                "let each parallel task write a file of its own, and join them in a fixed order; or run \
                 that part with -j1"
            }
            Self::Random => {
                "seed what is random (`-frandom-seed=`, `-Wl,--build-id=sha1`), and use fixed names \
                 instead of mktemp's and UUIDs"
            }
            Self::Unknown => {
                "it takes several variations together, or happens only sometimes; start from the differences shown"
            }
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of(factor) => factor.fmt(f),
            Self::Race => f.write_str("a race between parallel tasks"),
            Self::Random => f.write_str("random: identical runs differ"),
            Self::Unknown => f.write_str("no single variation"),
        }
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut entry = serializer.serialize_struct("Cause", 2)?;
        match self {
            Self::Of(factor) => entry.serialize_field("cause", factor)?,
            Self::Race => entry.serialize_field("cause", "race")?,
            Self::Random => entry.serialize_field("cause", "random")?,
            Self::Unknown => entry.serialize_field("cause", "unknown")?,
        }
        entry.serialize_field("cure", self.cure())?;
        entry.end()
    }
}
