//! What differs between machines, which of it one run varies, and the causes that a difference can have.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Serialize, Serializer};

use crate::model::{Action, Stabilize};
use crate::sandbox::Variation;
use crate::sandbox::host::{self, check::Clock};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Factor {
    Clock,
    Cores,
    Jobs,
    ProcessIds,
    FolderOrder,
    Sizes,
    Inodes,
    Addresses,
    Kernel,
}

/// How one run departs from a plain one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Conditions {
    /// None of them is `Clock`.
    factors: BTreeSet<Factor>,
    /// `None` if no library is preloaded. Then only the runtime varies anything.
    pub clock: Option<Clock>,
    /// Inodes have the same numbers in every run.
    pub count_inodes: bool,
    /// make and Ninja see which source files are newer in the checkout.
    pub checkout_times: Option<Spacing>,
    pub zone: Option<Zone>,
}

/// How far apart two files' times must be for one to count as newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spacing {
    Any,
    /// Further than those of one clone or unpacking.
    Seconds,
}

/// A time zone of hermetic's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    /// From now on, it is as far ahead as the shifted clock.
    Ahead,
    /// It is UTC, which shows whether its mere presence matters.
    Level,
}

impl Factor {
    pub const ALL: [Self; 9] = [
        Self::Clock,
        Self::Cores,
        Self::Jobs,
        Self::ProcessIds,
        Self::FolderOrder,
        Self::Sizes,
        Self::Inodes,
        Self::Addresses,
        Self::Kernel,
    ];

    pub fn is_honoured(self, by: &Variation) -> bool {
        match self {
            Self::Clock | Self::Sizes | Self::Inodes => host::AVAILABLE,
            Self::Cores => by.one_core,
            Self::Jobs => true,
            Self::ProcessIds => by.shift_pids,
            Self::FolderOrder => by.reverse_folders || host::AVAILABLE,
            Self::Addresses => by.fixed_addresses,
            Self::Kernel => by.other_kernel,
        }
    }

    pub fn needs_library(self) -> bool {
        matches!(self, Self::Clock | Self::Sizes | Self::Inodes)
    }

    /// Whether `action` has the same value on every machine, for every program.
    pub fn is_pinned(self, action: &Action) -> bool {
        self == Self::Jobs
            && (action.env.contains_key("JOBS") || action.stabilize.contains(&Stabilize::Cores))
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
            Self::Sizes => "sizes on disk",
            Self::Inodes => "inode numbers",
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
            flipped.clock =
                Some(if self.clock == Some(Clock::Shifted) { Clock::True } else { Clock::Shifted });
        } else if !flipped.factors.remove(&factor) {
            flipped.factors.insert(factor);
        }
        if factor.needs_library() {
            flipped.clock.get_or_insert(Clock::True);
        }
        flipped
    }

    #[must_use]
    pub fn with_clock(&self, clock: Option<Clock>) -> Self {
        Self { clock, ..self.clone() }
    }

    /// Not for `Factor::Clock`.
    pub fn has(&self, factor: Factor) -> bool {
        self.factors.contains(&factor)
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
        match self {
            Self::Of(factor) => factor.serialize(serializer),
            Self::Race => serializer.serialize_str("race"),
            Self::Random => serializer.serialize_str("random"),
            Self::Unknown => serializer.serialize_str("unknown"),
        }
    }
}
