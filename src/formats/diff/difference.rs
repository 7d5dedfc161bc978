//! One difference, and how it reads on a terminal.

use std::fmt::{self, Write};

use serde::Serialize;

use crate::base::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Timestamp,
    Path,
    Order,
    ProcessId,
    BuildId,
    Permissions,
    Content,
}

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
    /// It can be a mere effect of another difference, as a checksum is.
    pub secondary: bool,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Timestamp,
        Self::Path,
        Self::Order,
        Self::ProcessId,
        Self::BuildId,
        Self::Permissions,
        Self::Content,
    ];
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Timestamp => "timestamp",
            Self::Path => "path",
            Self::Order => "order",
            Self::ProcessId => "process id",
            Self::BuildId => "build id",
            Self::Permissions => "permissions",
            Self::Content => "content",
        })
    }
}

impl Difference {
    pub fn new(kind: Kind, what: impl Into<String>, a: Option<String>, b: Option<String>) -> Self {
        Self { kind, at: Vec::new(), what: what.into(), a, b, secondary: false }
    }

    /// Something that both sides hold.
    pub fn changed(kind: Kind, what: impl Into<String>, a: impl ToString, b: impl ToString) -> Self {
        Self::new(kind, what, Some(a.to_string()), Some(b.to_string()))
    }

    /// Says that a limit hides further differences.
    pub(super) fn cut_short(what: impl Into<String>) -> Self {
        Self::new(Kind::Content, what, None, None).demoted()
    }

    #[must_use]
    pub fn inside(mut self, name: &str) -> Self {
        if !name.is_empty() {
            self.at.insert(0, name.to_owned());
        }
        self
    }

    #[must_use]
    pub(super) fn demoted(self) -> Self {
        Self { secondary: true, ..self }
    }
}

/// The kinds of the differences that are no mere effect of others.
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

/// Bytes that are not UTF-8 become `\xNN`, so that two different ones do not look alike.
pub(super) fn text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        write!(text, "{}{}", chunk.valid(), chunk.invalid().escape_ascii()).expect("strings grow");
    }
    text
}
