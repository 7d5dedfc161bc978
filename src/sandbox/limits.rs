//! How much of the machine a process may take, and the errors for going over.

use indicatif::HumanBytes;

use crate::base::{Cause, Error};

/// Below these, a sandbox cannot be relied on to start.
const LEAST_MEMORY: u64 = 32 << 20;
const PROCESSES: std::ops::RangeInclusive<i64> = 16..=4_000_000;

/// Limits are in no cache key, so a result must never depend on them: a process that reaches one
/// has failed, whatever its exit status.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Limits {
    /// Fail a job that needs more memory than this, such as 8G
    #[arg(long = "max-memory", env = "HERMETIC_MAX_MEMORY", value_name = "SIZE", value_parser = memory)]
    pub memory: Option<u64>,
    /// Fail a job that needs more processes and threads at once than this
    #[arg(long = "max-processes", env = "HERMETIC_MAX_PROCESSES", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(PROCESSES))]
    pub processes: Option<u32>,
}

impl Limits {
    pub fn any(&self) -> bool {
        self.memory.is_some() || self.processes.is_some()
    }

    pub(super) fn out_of_memory(&self) -> Error {
        let limit = HumanBytes(self.memory.unwrap_or_default());
        Error::step(format!("a process was killed for lack of memory, under a limit of {limit}"))
            .because(Cause::OverLimit)
            .hint("raise --max-memory, or run fewer compilers at once; files in /dev/shm count too")
    }

    pub(super) fn out_of_processes(&self) -> Error {
        let limit = self.processes.unwrap_or_default();
        Error::step(format!("a process could not start, under a limit of {limit} processes and threads"))
            .because(Cause::OverLimit)
            .hint("raise --max-processes")
    }
}

fn memory(text: &str) -> Result<u64, &'static str> {
    Some(crate::base::size::parse(text)?).filter(|bytes| *bytes >= LEAST_MEMORY).ok_or("the least is 32M")
}
