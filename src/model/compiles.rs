//! What the compile cache did for one job.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const MOST_SLOWEST: usize = 5;

/// Of the calls that compile a source. Links, and calls such as `gcc --version`, are cached and not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub hits: u64,
    pub misses: u64,
    pub uncached: u64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub counts: Counts,
    /// Each with its seconds, the slowest first.
    pub slowest: Vec<(String, f64)>,
    /// For each path that had changed, how many compiles missed for that.
    pub changed: BTreeMap<String, u64>,
    /// For each key that signed a pulled compile which the job used, one such envelope; `None` if nobody checked one.
    pub pulled: BTreeMap<String, Option<String>>,
}

impl Counts {
    pub fn total(&self) -> u64 {
        self.hits + self.misses + self.uncached
    }
}

impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let some =
            |count: u64, one: &str, many: &str| format!("{count} {}", if count == 1 { one } else { many });
        let (hits, misses) = (some(self.hits, "hit", "hits"), some(self.misses, "miss", "misses"));
        write!(f, "{}: {hits}, {misses}", some(self.total(), "compile", "compiles"))?;
        if self.uncached > 0 { write!(f, ", {} uncached", self.uncached) } else { Ok(()) }
    }
}

impl Report {
    pub fn note_time(&mut self, source: &str, seconds: f64) {
        let place = self.slowest.partition_point(|(_, other)| *other >= seconds);
        self.slowest.insert(place, (source.to_owned(), seconds));
        self.slowest.truncate(MOST_SLOWEST);
    }
}
