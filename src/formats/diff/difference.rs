//! A difference, how it is shown on a terminal, and lists of differences.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use rayon::prelude::*;
use serde::Serialize;

use crate::base::printable;
use crate::formats::archive::container::Kind;

/// How many differences one comparison lists.
pub(super) const MAX_DIFFERENCES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    pub kind: Kind,
    /// The file, then each member or section that leads to the difference.
    pub at: Vec<String>,
    /// What differs there, such as "line 3" or "modification time".
    pub what: String,
    /// What each side holds; none where it holds nothing.
    pub a: Option<String>,
    pub b: Option<String>,
    /// Whether it may be only an effect of another difference, as a changed checksum is.
    pub secondary: bool,
}

impl Difference {
    pub fn new(kind: Kind, what: impl Into<String>, a: Option<String>, b: Option<String>) -> Self {
        Self { kind, at: Vec::new(), what: what.into(), a, b, secondary: false }
    }

    /// Something that both sides hold.
    pub fn changed(kind: Kind, what: impl Into<String>, a: impl ToString, b: impl ToString) -> Self {
        Self::new(kind, what, Some(a.to_string()), Some(b.to_string()))
    }

    /// Something that only one side holds: A if `in_a`, else B.
    pub(super) fn only_in(in_a: bool) -> Self {
        Self::new(Kind::Content, if in_a { "only in A" } else { "only in B" }, None, None)
    }

    /// A secondary entry with no sides, such as one that says that a limit hides further differences.
    pub(super) fn remark(what: impl Into<String>) -> Self {
        Self::new(Kind::Content, what, None, None).into_secondary()
    }

    /// Puts `name` at the start of the location.
    #[must_use]
    pub fn inside(mut self, name: &str) -> Self {
        if !name.is_empty() {
            self.at.insert(0, name.to_owned());
        }
        self
    }

    #[must_use]
    pub(super) fn into_secondary(self) -> Self {
        Self { secondary: true, ..self }
    }
}

/// The kinds of the differences that are not secondary.
pub fn causes(differences: &[Difference]) -> Vec<Kind> {
    let present = |kind: &Kind| differences.iter().any(|found| found.kind == *kind && !found.secondary);
    Kind::ALL.into_iter().filter(present).collect()
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = if self.secondary { "also".to_owned() } else { self.kind.to_string() };
        let place: String = self.at.iter().map(|name| printable(name) + " > ").collect();
        write!(f, "{label}: {place}{}", printable(&self.what))?;
        for (sign, side) in [('-', &self.a), ('+', &self.b)] {
            for line in side.iter().flat_map(|text| text.split('\n')) {
                write!(f, "\n  {sign} {}", printable(line))?;
            }
        }
        Ok(())
    }
}

/// Of `all`, the `limit` that say the most, in their order: one of each kind, then those of content and of permissions.
pub fn most_telling<T: Borrow<Difference>>(all: Vec<T>, limit: usize) -> Vec<T> {
    let mut seen = BTreeSet::new();
    let rank = |found: &Difference| match found.kind {
        _ if found.secondary => 4,
        Kind::Content => 1,
        Kind::Permissions => 2,
        _ => 3,
    };
    let ranked = all.into_iter().enumerate().map(|(index, item)| {
        let found: &Difference = item.borrow();
        (found.secondary || !seen.insert(found.kind), rank(found), index, item)
    });
    let mut ranked = Vec::from_iter(ranked);
    ranked.sort_by_key(|&(is_repeat, rank, index, _)| (is_repeat, rank, index));
    ranked.truncate(limit);
    ranked.sort_by_key(|&(.., index, _)| index);
    ranked.into_iter().map(|(.., item)| item).collect()
}

/// The `limit` most telling of `differences`, as the lines under a heading.
pub fn indented(differences: &[Difference], limit: usize) -> String {
    let shown = most_telling(Vec::from_iter(differences), limit).into_iter();
    let shown = shown.map(|found| format!("  {}\n", found.to_string().replace('\n', "\n  ")));
    let more = differences.len().saturating_sub(limit);
    shown.chain((more > 0).then(|| format!("  and {more} more, which --report and --json show\n"))).collect()
}

/// Takes any number of differences in bounded memory. Harmless ones never crowd out another kind.
pub(super) struct Shortlist {
    limit: usize,
    kept: Vec<Difference>,
    /// By kind; the secondary ones under none.
    counts: BTreeMap<Option<Kind>, usize>,
}

impl Shortlist {
    pub fn new(limit: usize) -> Self {
        Self { limit, kept: Vec::new(), counts: BTreeMap::new() }
    }

    pub fn push(&mut self, found: Difference) {
        let count = self.counts.entry((!found.secondary).then_some(found.kind)).or_default();
        *count += 1;
        if *count <= self.limit {
            self.kept.push(found);
        }
    }

    /// How many differences of content it was given.
    pub fn content(&self) -> usize {
        self.counts.get(&Some(Kind::Content)).copied().unwrap_or(0)
    }

    /// The list, which ends with `remark` if it was cut.
    pub fn finish(self, remark: impl FnOnce() -> String) -> Vec<Difference> {
        let is_cut = self.counts.values().sum::<usize>() > self.limit;
        let mut found = most_telling(self.kept, self.limit);
        found.extend(is_cut.then(|| Difference::remark(remark())));
        found
    }
}

impl Extend<Difference> for Shortlist {
    fn extend<T: IntoIterator<Item = Difference>>(&mut self, all: T) {
        all.into_iter().for_each(|found| self.push(found));
    }
}

/// Whether a list of `gather` may have been cut.
pub fn is_cut(differences: &[Difference]) -> bool {
    differences.len() > MAX_DIFFERENCES
}

/// Compares all `items`, in parallel, and lists the differences in their order, up to the limit.
pub fn gather<T: Sync, E: Send>(
    items: &[T],
    compare: impl Fn(&T) -> Result<Vec<Difference>, E> + Sync + Send,
) -> Result<Vec<Difference>, E> {
    let mut found = Shortlist::new(MAX_DIFFERENCES);
    for batch in items.chunks(256) {
        found.extend(batch.par_iter().map(&compare).collect::<Result<Vec<_>, E>>()?.into_iter().flatten());
    }
    Ok(found.finish(|| format!("the list stops at {MAX_DIFFERENCES} differences")))
}
