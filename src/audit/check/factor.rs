//! What differs between machines, and setting up one run to differ in it.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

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
