//! What differs between machines, setting up one run to differ in it, and the cure for each cause.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use serde::ser::{SerializeStruct, Serializer};

use crate::sandbox::clock::{self, Clocks};
use crate::sandbox::{Process, Variation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Factor {
    Clock,
    Cores,
    Jobs,
    ProcessIds,
    FolderOrder,
    Addresses,
    Kernel,
}

/// How one run departs from a plain one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Conditions {
    /// None of them is `Clock`.
    factors: BTreeSet<Factor>,
    pub clock: Option<clock::Mode>,
}

impl Factor {
    pub const ALL: [Self; 7] = [
        Self::Clock,
        Self::Cores,
        Self::Jobs,
        Self::ProcessIds,
        Self::FolderOrder,
        Self::Addresses,
        Self::Kernel,
    ];

    pub fn is_honoured(self, by: &Variation) -> bool {
        match self {
            Self::Clock => clock::AVAILABLE,
            Self::Cores => by.one_core,
            Self::Jobs => true,
            Self::ProcessIds => by.shift_pids,
            Self::FolderOrder => by.reverse_folders,
            Self::Addresses => by.fixed_addresses,
            Self::Kernel => by.other_kernel,
        }
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Clock => "clock",
            Self::Cores => "core count",
            Self::Jobs => "JOBS",
            Self::ProcessIds => "process ids",
            Self::FolderOrder => "folder order",
            Self::Addresses => "address randomisation",
            Self::Kernel => "kernel release",
        })
    }
}

impl Conditions {
    pub fn varying(factors: impl IntoIterator<Item = Factor>) -> Self {
        factors.into_iter().fold(Self::default(), |conditions, factor| conditions.flipped(factor))
    }

    /// These conditions with one factor the other way.
    #[must_use]
    pub fn flipped(&self, factor: Factor) -> Self {
        let mut flipped = self.clone();
        if factor == Factor::Clock {
            flipped.clock = (self.clock != Some(clock::Mode::Shifted)).then_some(clock::Mode::Shifted);
        } else if !flipped.factors.remove(&factor) {
            flipped.factors.insert(factor);
        }
        flipped
    }

    #[must_use]
    pub fn with_clock(&self, clock: Option<clock::Mode>) -> Self {
        Self { clock, ..self.clone() }
    }

    pub fn apply(&self, clocks: &Clocks, process: &mut Process) {
        let has = |factor| self.factors.contains(&factor);
        process.variation = Variation {
            one_core: has(Factor::Cores),
            shift_pids: has(Factor::ProcessIds),
            reverse_folders: has(Factor::FolderOrder),
            fixed_addresses: has(Factor::Addresses),
            other_kernel: has(Factor::Kernel),
        };
        if has(Factor::Jobs) {
            let jobs = process.env.entry("JOBS".to_owned()).or_default();
            *jobs = if jobs == "1" { "3" } else { "1" }.to_owned();
        }
        if let Some(mode) = self.clock {
            clocks.preload(mode, process);
            // The report takes a process id, so it goes only where they vary anyway.
            if has(Factor::ProcessIds) {
                clock::report_arguments(process);
            }
        }
    }
}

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
