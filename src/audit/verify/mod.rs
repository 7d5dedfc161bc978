//! Checking a receipt: against the files beside it, against signed statements, and against a new build.

mod choices;
mod conversions;
mod demands;
mod inputs;
mod quorum;
mod rebuild;
mod release;
mod sums;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;

pub use choices::{Checkout, Choice};
pub use demands::Demands;
pub use inputs::{Caveats, Inputs};
pub use quorum::{Agreement, Attestations, Counted, Policy, Quorum};
pub use rebuild::{RebuildOptions, Rebuilder, Rebuilt, rebuild};
pub use release::{Release, check_files, find_artifact};

use crate::base::{Cause, Error, Result, printable};
use crate::model::explain;

/// How many reasons or differences are shown for one job or file.
const MOST_DETAILS: usize = 20;
const MOST_PROBLEMS: usize = 200;

/// One way in which a receipt does not hold.
#[derive(Serialize)]
pub struct Problem {
    pub kind: Kind,
    /// A file's path from the output folder or the manifest's, a lock's name, or a job's name.
    pub path: String,
    pub details: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Changed,
    Missing,
    Extra,
    /// A file of the source listing is not here as listed.
    OtherSource,
    OtherLock,
    /// This source does not describe the job that the receipt does.
    OtherInputs,
    /// The rebuild made something else.
    NotReproduced,
    /// Too few trusted keys agree with the receipt.
    NotSigned,
    /// A trusted key says something else.
    Dissent,
    MissingJob,
    /// An artifact was given to the build, and not made by it.
    Copied,
    OtherCommit,
}

impl Problem {
    pub fn new(kind: Kind, path: impl ToString, details: Vec<String>) -> Self {
        Self { kind, path: path.to_string(), details }
    }
}

/// Fails if there are `problems`, which the error lists under the heading `verdict`.
pub fn refuse(verdict: &str, problems: &[Problem]) -> Result<()> {
    if problems.is_empty() {
        return Ok(());
    }
    Err(Error::mismatch(format!("{verdict}\n{}", explain::list(problems, MOST_PROBLEMS).trim_end()))
        .because(Cause::NotVerified))
}

/// Adds to a failed comparison that the receipt is from an earlier release, if it is.
pub fn name_release(error: Error, earlier: Option<&str>) -> Error {
    match earlier {
        Some(release) if matches!(error.cause, Cause::NotVerified | Cause::StepFailed) => error.hint(format!(
            "hermetic {release} made this receipt, and this is hermetic {}; its changelog lists what has changed in builds since",
            env!("CARGO_PKG_VERSION")
        )),
        _ => error,
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Kind::Changed => "changed",
            Kind::Missing => "missing",
            Kind::Extra => "extra",
            Kind::OtherSource => "other source",
            Kind::OtherLock => "other lock",
            Kind::NotSigned => "not signed",
            Kind::Dissent => "dissent",
            Kind::MissingJob => "missing job",
            Kind::Copied => "copied",
            Kind::OtherCommit => "other commit",
            Kind::OtherInputs => "other inputs",
            Kind::NotReproduced => "not reproduced",
        };
        write!(f, "{kind}: {}", printable(&self.path))?;
        self.details.iter().try_for_each(|detail| write!(f, "\n    {}", printable(detail)))
    }
}

/// The two lines that show how a file differs from the receipt's.
fn contrast(expected: Option<&crate::model::Leaf>, found: Option<&crate::model::Leaf>) -> Vec<String> {
    use crate::model::Leaf;
    let describe = |leaf: Option<&Leaf>| match leaf {
        Some(Leaf::File { digest, size, executable }) => {
            format!("{digest}, {size} bytes{}", if *executable { ", executable" } else { "" })
        }
        Some(Leaf::Link { link }) => format!("a symlink to {link:?}"),
        None => "no such file".to_owned(),
    };
    vec![format!("expected {}", describe(expected)), format!("found    {}", describe(found))]
}

pub fn details(items: &[impl fmt::Display]) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for item in items.iter().take(MOST_DETAILS) {
        lines.extend(item.to_string().lines().map(str::to_owned));
    }
    lines.extend((items.len() > MOST_DETAILS).then(|| format!("and {} more", items.len() - MOST_DETAILS)));
    lines
}
