//! Finding out whether a build is reproducible, and if not, why.
//!
//! Every job runs plainly, then again on the same inputs with all that differs between machines
//! varied at once. Only a job that differs is run further, to narrow down the cause.

mod dates;
mod factor;
mod inspect;
mod narrow;
mod trial;
mod verdict;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use self::dates::DatePatterns;
use self::factor::{Cause, Factor};
use self::narrow::Narrowed;
use self::trial::{Effect, Trial};
use self::verdict::Finding;
pub use self::verdict::Verdict;
use crate::base::{Result, parallel};
use crate::build;
use crate::build::Settings;
use crate::build::exec::Local;
use crate::formats::diff::{self, Kind};
use crate::model::JobId;
use crate::sandbox::clock::Clocks;
use crate::source::Project;
use crate::store::Context;

/// Checks `selected`, each of which comes after the jobs that it needs. `settings` must reuse nothing.
pub fn check(
    cx: &Context,
    project: &Project,
    selected: &[JobId],
    settings: Settings,
    local: &Local,
) -> Result<Verdict> {
    // File times can lag behind the clock, and zip rounds them down to even seconds.
    let start = Timestamp::now() - SignedDuration::from_secs(2);
    // One at a time, so that each plain run has all the cores, and JOBS does not depend on its neighbours.
    let (at_once, settings) = (settings.parallel, Settings { parallel: 1, ..settings });
    let ran = build::scan(cx, project, selected, &settings)?.stage(&[])?.run(local)?;
    let succeeded = ran.succeeded()?;
    let end = Timestamp::now();

    let clocks = Clocks::new(&cx.store, start)?;
    let (staged, build) = (succeeded.staged, &succeeded.staged.build);
    let trial = |&(id, plain)| Trial { staged, build, local, clocks: &clocks, id, job: build.job(id), plain };
    let trials: Vec<_> = succeeded.jobs.iter().map(trial).collect();
    let mut probed = BTreeMap::new();
    for trial in &trials {
        if let Entry::Vacant(unknown) = probed.entry(trial.setting()) {
            unknown.insert(trial::effects(trial)?);
        }
    }
    let by_zone = [false, true].map(|zoned| DatePatterns::new(start, end, zoned));
    let mut findings = parallel::map(&trials, at_once, |trial| {
        let patterns = &by_zone[usize::from(trial.plain.action.env.contains_key("TZ"))];
        vary(trial, probed[&trial.setting()].clone(), patterns)
    })?;

    // The jobs of a matrix nearly always share their cause, and narrowing takes many runs.
    let step = |index: usize| trials[index].job.step.as_str();
    let mut explained = HashSet::new();
    let mut open: Vec<_> = (0..trials.len()).filter(|&index| findings[index].has_changed()).collect();
    while let turn = open.extract_if(.., |index| explained.insert(step(*index))).collect::<Vec<_>>()
        && !turn.is_empty()
    {
        let narrowed = parallel::map(&turn, at_once, |&index| explain(&trials[index], &findings[index]))?;
        for (index, narrowed) in turn.into_iter().zip(narrowed) {
            record(&mut findings[index], narrowed);
            if !findings[index].has_changed() {
                explained.remove(step(index));
            }
        }
    }
    Ok(Verdict::new(local.choice().get(cx)?.name(), findings.into_iter().map(Finding::concluded).collect()))
}

/// Runs the job with everything varied, and looks through what it made.
fn vary(trial: &Trial<'_>, variations: Vec<Effect>, patterns: &DatePatterns) -> Result<Finding> {
    let mut finding = Finding { name: trial.job.name.to_string(), variations, ..Finding::default() };
    let varied = trial.run(&factor::Conditions::varying(finding.applied()))?;
    match &varied.outputs {
        Ok(outputs) => {
            finding.differences =
                diff::trees(&trial.build.cx.store, &trial.plain.outputs, outputs, &[None, None])?;
        }
        Err(failure) => finding.failure = Some(failure.clone()),
    }
    (finding.dates, finding.warnings) = inspect::inspect(trial, patterns, varied.log)?;
    Ok(finding)
}

fn explain(trial: &Trial<'_>, finding: &Finding) -> Result<Narrowed> {
    trial
        .build
        .cx
        .events
        .notice(format!("`{}` differs; changing one thing at a time to find out why", finding.name));
    let run = |conditions: &_| Ok(trial.run(conditions)?.outputs.ok().map(|outputs| outputs.id()));
    narrow::narrow(&finding.applied(), trial.plain.outputs.id(), run)
}

fn record(finding: &mut Finding, narrowed: Narrowed) {
    match narrowed {
        Narrowed::To(causes) => {
            // The clock of a static program cannot be stopped, so to experiments it looks like chance.
            let is_time =
                !finding.dates.is_empty() || diff::causes(&finding.differences) == [Kind::Timestamp];
            let is_chance = !matches!(causes[..], [Cause::Of(_), ..]);
            finding.causes = if is_chance && is_time { vec![Cause::Of(Factor::Clock)] } else { causes };
        }
        Narrowed::LibraryInTheWay => {
            (finding.differences, finding.failure) = (Vec::new(), None);
            let reason = "the step behaves differently under a preloaded library";
            finding.variations[Factor::Clock as usize] = Effect::left_out(Factor::Clock, reason);
        }
    }
}
