//! Finding out whether a build is reproducible, and if not, why, and what cures it.
//!
//! Every job runs plainly, then again on the same inputs with all that differs between machines
//! varied at once. Only a job that differs is run further, to narrow down the cause.

mod cure;
mod dates;
mod factor;
mod fix;
mod inspect;
mod manifest;
mod narrow;
mod probe;
mod stale;
mod trial;
mod vary;
mod verdict;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use self::cure::Fix;
use self::dates::DatePatterns;
pub use self::manifest::ManifestFile;
use self::trial::Trial;
use self::verdict::Finding;
pub use self::verdict::Verdict;
use crate::base::{Result, parallel};
use crate::build;
use crate::build::Settings;
use crate::build::exec::Local;
use crate::model::JobId;
use crate::source::Project;
use crate::store::Context;

/// Checks `selected`, each of which comes after the jobs that it needs. `settings` must reuse nothing.
/// With `try_cures`, it also returns what makes each step that differs reproducible.
pub fn check(
    cx: &Context,
    project: &Project,
    selected: &[JobId],
    settings: Settings,
    local: &Local,
    try_cures: bool,
) -> Result<(Verdict, Vec<Fix>)> {
    // File times can lag behind the clock, and zip rounds them down to even seconds.
    let start = Timestamp::now() - SignedDuration::from_secs(2);
    // One at a time, so that each plain run has all the cores, and JOBS does not depend on its neighbours.
    let (at_once, settings) = (settings.parallel, Settings { parallel: 1, ..settings });
    let ran = build::scan(cx, project, selected, &settings)?.stage(&[])?.run(local)?;
    let succeeded = ran.succeeded()?;
    let end = Timestamp::now();

    let runtime = local.choice().get(cx)?;
    let (staged, build, honours) = (succeeded.staged, &succeeded.staged.build, &runtime.honours());
    let trial = |&(id, plain)| Trial { staged, build, local, honours, start, id, job: build.job(id), plain };
    let trials: Vec<_> = succeeded.jobs.iter().map(trial).collect();
    let mut probed = BTreeMap::new();
    for trial in &trials {
        if let Entry::Vacant(unknown) = probed.entry(probe::setting(&trial.plain.action)) {
            unknown.insert(probe::effects(trial)?);
        }
    }
    let by_zone = [false, true].map(|zoned| DatePatterns::new(start, end, zoned));
    let findings = parallel::map(&trials, at_once, |trial| {
        let action = &trial.plain.action;
        let patterns = &by_zone[usize::from(action.env.contains_key("TZ"))];
        vary::vary(trial, probed[&probe::setting(action)].clone(), patterns)
    })?;
    let mut findings = explain(&trials, findings, at_once)?;
    trials.iter().zip(&mut findings).for_each(|(trial, finding)| finding.conclude(&trial.plain.action));
    let fixes = if try_cures { seek_cures(&trials, &findings)? } else { Vec::new() };
    Ok((Verdict::new(runtime.name(), findings), fixes))
}

/// The jobs of a matrix nearly always share their cause, and narrowing takes many runs. So only one is explained.
fn explain(trials: &[Trial<'_>], findings: Vec<Finding>, at_once: usize) -> Result<Vec<Finding>> {
    let findings = Vec::from_iter(findings.into_iter().map(Mutex::new));
    let step = |index: usize| trials[index].job.step.as_str();
    let has_changed = |index: usize| findings[index].lock().has_changed();
    let mut explained = HashSet::new();
    let mut open = Vec::from_iter((0..trials.len()).filter(|&index| has_changed(index)));
    while let turn = open.extract_if(.., |index| explained.insert(step(*index))).collect::<Vec<_>>()
        && !turn.is_empty()
    {
        parallel::map(&turn, at_once, |&index| vary::explain(&trials[index], &mut findings[index].lock()))?;
        turn.into_iter()
            .filter(|&index| !has_changed(index))
            .for_each(|index| _ = explained.remove(step(index)));
    }
    Ok(findings.into_iter().map(Mutex::into_inner).collect())
}

/// One step at a time, since a race may not show beside other work.
fn seek_cures(trials: &[Trial<'_>], findings: &[Finding]) -> Result<Vec<Fix>> {
    let mut steps: IndexMap<_, Vec<_>> = IndexMap::new();
    for (trial, finding) in trials.iter().zip(findings) {
        steps.entry(&trial.job.step).or_default().push((*trial, finding));
    }
    let mut fixes = Vec::new();
    for (step, jobs) in steps {
        if jobs.iter().any(|(_, finding)| !finding.reproducible)
            && let cures = fix::seek(&jobs)?
            && !cures.is_empty()
        {
            fixes.push(Fix { step: step.clone(), cures, wrote: Vec::new() });
        }
    }
    Ok(fixes)
}
