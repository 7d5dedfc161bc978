//! Rewriting archives so that only their content shows.
//!
//! Every byte written here, and every decision to leave a file alone, belongs to version 1 of
//! `contract::Versions::normalize`. A normalised form is its own normalised form.

mod ar;
mod checksums;
#[path = "../archive/compressed.rs"]
mod compressed;
#[path = "../archive/members.rs"]
mod members;
mod pass;
#[path = "../archive/pyc.rs"]
mod pyc;
#[path = "../archive/tar/mod.rs"]
mod tar;
#[cfg(test)]
mod tests;
mod tokens;
#[path = "../archive/zip/mod.rs"]
mod zip;

use std::collections::BTreeMap;

use rayon::prelude::*;

use self::checksums::Checksums;
use self::members::Siblings;
use self::pass::Pass;
use super::archive::ExpansionBudget;
use crate::base::{Blob, RelPath, Result};
use crate::model::normalized::{Change, Report, Rewrite};
use crate::store::Store;

/// What may be decompressed for one output: this allowance, plus its size times a ratio just above
/// the best that deflate reaches, up to a ceiling.
const ALLOWANCE: u64 = 1 << 30;
const RATIO: u64 = 1100;
const CEILING: u64 = 64 << 30;

/// Normalises a job's outputs, which are in `store`: each rewritten one is stored and its entry replaced.
pub fn outputs(store: &Store, files: &mut BTreeMap<RelPath, Blob>) -> Result<Report> {
    let checksums = Checksums::new(store, files);
    let siblings = Siblings::new(files.keys().map(|path| (path.as_str().as_bytes(), None)));
    // Collected before any error is raised, so that the same one is reported every time.
    let outcomes: Vec<_> = files
        .par_iter()
        .map(|(path, &blob)| Pass::new(store, &checksums, path, blob).run(&siblings))
        .collect();
    let outcomes = outcomes.into_iter().collect::<Result<Vec<_>>>()?;

    let mut report = Report { rewrites: Vec::new(), notices: checksums.notices() };
    for outcome in outcomes {
        report.notices.extend(outcome.notices);
        if let Some((rewrite, after)) = outcome.rewritten {
            files.insert(rewrite.path.clone(), after);
            report.rewrites.push(rewrite);
        }
    }
    Ok(report)
}

fn room_for(store: &Store, output: Blob) -> ExpansionBudget<'_> {
    ExpansionBudget::new(store, output.size.saturating_mul(RATIO).saturating_add(ALLOWANCE).min(CEILING))
}
