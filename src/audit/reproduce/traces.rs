//! What a file shows of the build that made it: when, where, and with which tools.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::Path;
use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use regex::bytes::Regex;

use super::tools::{Tools, pattern};
use crate::base::{Blob, Digest, Result};
use crate::formats::archive::Span;
use crate::formats::diff::{self, Part};
use crate::model::contract::EPOCHS;
use crate::store::Store;

const BLOCK: u64 = 1 << 20;
/// The longest text that is looked for.
const REACH: u64 = 1024;
/// How many paths, and how many dates, are kept.
const MOST_TEXTS: usize = 100_000;

static PATH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^|[^\w./+~@-]|-[IL])((?:/[\w.+~@,-]{1,100}){1,30})"));
/// As C's `__DATE__` and `__TIME__` give them, and as ISO 8601 does.
static DATE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:^|\D)((?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) [ \d]\d \d{4}|\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d)",
    )
});

#[derive(Default)]
pub struct Traces {
    /// The latest time in the outermost headers that have one.
    pub packed: Option<u64>,
    pub paths: BTreeSet<String>,
    /// Days, and times of day.
    pub dates: BTreeSet<String>,
    pub tools: Tools,
    /// The last name and the time of the members with each content.
    pub members: HashMap<Digest, Vec<(String, u64)>>,
}

impl Traces {
    pub fn of(store: &Store, path: &Path) -> Result<Self> {
        let (mut traces, mut latest, mut dated) = (Self::default(), BTreeMap::new(), (Vec::new(), 0));
        diff::walk(store, path, "", &mut |at, part| {
            match part {
                Part::Bytes(span) => {
                    let name = at.last().map_or("", String::as_str);
                    if dated.0 == at && traces.members.len() < MOST_TEXTS {
                        let last = name.rsplit('/').next().unwrap_or_default().to_owned();
                        traces
                            .members
                            .entry(Blob::read(span.reader())?.digest)
                            .or_default()
                            .push((last, dated.1));
                    }
                    traces.read(name, span)?;
                }
                Part::Time(text) => {
                    let time =
                        DateTime::strptime("%F %T", text.trim_end_matches(" UTC")).ok().and_then(epoch);
                    if let Some(time) = time {
                        latest
                            .entry(at.len())
                            .and_modify(|old: &mut u64| *old = time.max(*old))
                            .or_insert(time);
                        // A member's first time is that of its last change.
                        if dated.0 != at {
                            dated = (at.to_vec(), time);
                        }
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(Self { packed: latest.into_values().next(), ..traces })
    }

    fn read(&mut self, name: &str, span: &Span) -> io::Result<()> {
        for start in (0..span.len()).step_by(BLOCK as usize) {
            let bytes = span.read(start, BLOCK + REACH)?;
            for (pattern, texts) in [(&*PATH, &mut self.paths), (&*DATE, &mut self.dates)] {
                let found = pattern
                    .captures_iter(&bytes)
                    .map(|found| String::from_utf8_lossy(&found[1]).into_owned());
                for text in found {
                    if texts.len() == MOST_TEXTS {
                        break;
                    }
                    texts.insert(text);
                }
            }
            self.tools.read(name, &bytes);
        }
        Ok(())
    }
}

/// `time`, in UTC, if a step can have it as its epoch.
pub fn epoch(time: DateTime) -> Option<u64> {
    let time = TimeZone::UTC.to_timestamp(time).ok().filter(|time| *time <= Timestamp::now())?;
    u64::try_from(time.as_second()).ok().filter(|seconds| EPOCHS.contains(seconds))
}
