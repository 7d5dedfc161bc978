//! A difference, how it is shown on a terminal, and lists of differences.

use std::fmt;

use rayon::prelude::*;
use serde::Serialize;

use crate::base::printable;
use crate::formats::archive::container::Kind;

/// How many differences one comparison lists.
const MAX_DIFFERENCES: usize = 1000;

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

/// Compares `items` in parallel and lists the differences in their order, up to the limit.
pub fn gather<T: Sync, E: Send>(
    items: &[T],
    compare: impl Fn(&T) -> Result<Vec<Difference>, E> + Sync + Send,
) -> Result<Vec<Difference>, E> {
    let mut found = Vec::new();
    for batch in items.chunks(256) {
        found.extend(batch.par_iter().map(&compare).collect::<Result<Vec<_>, E>>()?.into_iter().flatten());
        if found.len() > MAX_DIFFERENCES {
            found.truncate(MAX_DIFFERENCES);
            found.push(Difference::remark(format!("the list stops at {MAX_DIFFERENCES} differences")));
            break;
        }
    }
    Ok(found)
}
