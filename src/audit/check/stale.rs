//! Naming the source files that make would have renewed in the checkout. In a step all have one time, so it
//! cannot know.
//!
//! The varied run lets make see which files are newer. Only if that run ends otherwise than the plain one is
//! it worth asking whether this was why.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::factor::{Conditions, Spacing};
use super::inspect::{Hazard, Warning};
use super::trial::{Run, Trial};
use crate::base::{Blob, Result};
use crate::model::contract::SOURCE_DIR;
use crate::sandbox::host::check::Ranks;
use crate::sandbox::{Exit, Process, Wanted};

const FILES_SHOWN: usize = 10;

/// The job's run under `conditions`, and a warning if make would have given other outputs in the checkout.
pub fn run(trial: &Trial<'_>, conditions: &Conditions) -> Result<(Run, Option<Warning>)> {
    let ranks = trial.ranks(Spacing::Any)?;
    if conditions.clock.is_none() || is_level(&ranks) {
        return Ok((trial.run(conditions)?, None));
    }
    let with = |spacing| {
        let mut conditions = conditions.clone();
        conditions.checkout_times = spacing;
        conditions
    };
    let dated = trial.run(&with(Some(Spacing::Any)))?;
    if dated.id() == Some(trial.plain.outputs.id()) {
        return Ok((dated, None));
    }
    let mut renewed = Effects::of(trial, &with(Some(Spacing::Any)), &ranks)?;
    if renewed.touched.is_empty() {
        return Ok((dated, None));
    }
    let undated = trial.run(conditions)?;
    if undated.id() == dated.id() || undated.outputs.is_err() {
        return Ok((undated, None));
    }
    if dated.outputs.is_err() && renewed.lacks_file {
        let (events, job) = (&trial.build.cx.events, &trial.job.name);
        events.notice(format!("`{job}` failed only because make was shown the checkout's file times"));
    }
    // A fresh clone dates its files in any order, and the toolchain need not have their generators.
    if renewed.lacks_file && is_level(&trial.ranks(Spacing::Seconds)?) {
        return Ok((undated, None));
    }
    let usual = Effects::of(trial, conditions, &ranks)?;
    if renewed.touched.is_subset(&usual.touched) && renewed.changed.is_subset(&usual.changed) {
        return Ok((dated, None));
    }
    if renewed.has_failed {
        renewed = Effects::of(trial, &with(Some(Spacing::Seconds)), &ranks)?;
    }
    let stale = Vec::from_iter(renewed.changed.difference(&usual.changed));
    let mut names =
        Vec::from_iter(stale.iter().take(FILES_SHOWN).map(|path| format!("`{}`", path.display())));
    names.extend((stale.len() > FILES_SHOWN).then(|| format!("{} more", stale.len() - FILES_SHOWN)));
    let outcome =
        if renewed.has_failed { "which fails in this toolchain" } else { "and the outputs would differ" };
    let message = format!("by the checkout's file times, make would renew {}, {outcome}", names.join(", "));
    Ok((undated, (!names.is_empty()).then(|| Warning::new(Hazard::StaleFile, message))))
}

fn is_level(ranks: &Ranks) -> bool {
    ranks.values().all(|rank| *rank == 0)
}

/// What one run does to the source's files.
struct Effects {
    has_failed: bool,
    /// It failed in the rule for one of them.
    lacks_file: bool,
    /// It wrote them, removed them, or failed to make them.
    touched: BTreeSet<PathBuf>,
    /// Those of them that did not keep their bytes.
    changed: BTreeSet<PathBuf>,
}

impl Effects {
    fn of(trial: &Trial<'_>, conditions: &Conditions, files: &Ranks) -> Result<Self> {
        let (source, action) = (trial.source()?, &trial.plain.action);
        let keep_all = |process: &mut Process| process.wanted = Wanted::Everything;
        trial.observe(action, conditions, keep_all, |finished, log| {
            let has_failed = finished.exit != Exit::Code(0);
            let unmade = Vec::from_iter(failed_targets(&log).filter(|_| has_failed));
            let mut effects =
                Self { has_failed, lacks_file: false, touched: BTreeSet::new(), changed: BTreeSet::new() };
            for path in files.keys() {
                let [before, after] = [source, finished.workspace.path()].map(|top| top.join(path));
                let stamp = |path: &Path| {
                    let found = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file)?;
                    Some((found.len(), found.modified().ok()?))
                };
                let digest = |path: &Path| Blob::copy(File::open(path).ok()?, std::io::sink()).ok();
                let is_unmade = unmade.iter().any(|target| path.ends_with(target));
                effects.lacks_file |= is_unmade;
                if is_unmade || stamp(&before) != stamp(&after) {
                    effects.touched.insert(path.clone());
                    if is_unmade || stamp(&after).is_none() || digest(&before) != digest(&after) {
                        effects.changed.insert(path.clone());
                    }
                }
            }
            effects
        })
    }
}

/// The ends of the paths that make or Ninja says it could not make.
fn failed_targets(log: &str) -> impl Iterator<Item = &Path> {
    let targets = log.lines().filter_map(|line| match line.split_once(": *** [") {
        // Since make 4.2, the rule's place comes first.
        Some((_, rest)) => rest.split_once("] ")?.0.rsplit(": ").next(),
        None => line.strip_prefix("FAILED: ")?.split(' ').find(|word| !word.starts_with('[')),
    });
    let paths = targets.map(|target| {
        let target =
            target.strip_prefix(SOURCE_DIR).and_then(|rest| rest.strip_prefix('/')).unwrap_or(target);
        Path::new(target.rsplit("./").next().unwrap_or(target))
    });
    paths.filter(|path| path.file_name().is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_targets_of_old_and_new_drivers() {
        let log = "make: *** [Makefile:4: table.gen] Error 127\nmake[1]: *** [../doc/a.1] Error 1\n\
                   FAILED: [code=1] /src/x.c\nFAILED: \nmake: *** No rule to make target";
        assert_eq!(Vec::from_iter(failed_targets(log)), ["table.gen", "doc/a.1", "x.c"].map(Path::new));
    }
}
