//! Rewriting a job's outputs so that equal content gives equal bytes. `archive` has each format's rules.
//!
//! Every byte that is written, and every decision to leave a file alone, belongs to version 1 of
//! `contract::Versions::normalize`. Normalising a file a second time changes nothing.

mod checksums;
mod pass;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::BTreeMap;

use rayon::prelude::*;

use self::checksums::Checksums;
use super::archive::members::Siblings;
use crate::base::{Blob, RelPath, Result};
use crate::model::normalized::Report;
use crate::store::Store;

/// Normalises a job's outputs, which are in `store`: each rewritten one is stored and its entry replaced.
pub fn outputs(store: &Store, files: &mut BTreeMap<RelPath, Blob>) -> Result<Report> {
    let checksums = Checksums::new(store, files);
    let siblings = Siblings::new(files.keys().map(|path| (path.as_str().as_bytes(), None)));
    // Collected before any error is raised, so that the same one is reported every time.
    let outcomes: Vec<_> =
        files.par_iter().map(|(path, &blob)| pass::run(store, &checksums, path, blob, &siblings)).collect();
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
