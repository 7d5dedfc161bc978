//! Running a job with everything varied, and finding out what a difference is due to.

use super::dates::{DatePatterns, Doubt};
use super::factor::{Cause, Conditions, Factor, Zone};
use super::inspect::{self, Hazard, Warning};
use super::narrow;
use super::probe::Effect;
use super::stale;
use super::trial::{Run, Trial};
use super::verdict::Finding;
use crate::base::Result;
use crate::formats::diff::{self, Kind};

pub fn vary(trial: &Trial<'_>, variations: Vec<Effect>, patterns: &DatePatterns) -> Result<Finding> {
    let mut finding = Finding { name: trial.job.name.to_string(), variations, ..Finding::default() };
    let (varied, stale) = stale::run(trial, &Conditions::varying(finding.applied()))?;
    compare(trial, &varied, patterns, &mut finding)?;
    finding.warnings.extend(stale);
    Ok(finding)
}

/// Records how `varied` differs from the plain run, and looks through what that made.
pub fn compare(
    trial: &Trial<'_>,
    varied: &Run,
    patterns: &DatePatterns,
    finding: &mut Finding,
) -> Result<()> {
    record(trial, varied, finding)?;
    let (sightings, warnings) = inspect::inspect(trial, patterns, varied.log)?;
    let (doubtful, dates): (Vec<_>, _) = sightings.into_iter().partition(|sighting| sighting.doubt.is_some());
    (finding.dates, finding.warnings) = (dates, warnings);
    if let Some(first) = doubtful.first()
        && finding.dates.is_empty()
        && !finding.has_changed()
    {
        if zone_shows_clock(trial)?.is_some() {
            finding.dates = doubtful;
        } else if first.doubt == Some(Doubt::Number) {
            let message = format!("{} holds `{}`, which may be this year", first.at.join(" > "), first.text);
            finding.warnings.push(Warning::new(Hazard::MaybeYear, message));
        }
    }
    Ok(())
}

fn record(trial: &Trial<'_>, run: &Run, finding: &mut Finding) -> Result<()> {
    finding.compared = !trial.plain.outputs.is_empty();
    finding.outputs = [Some(trial.plain.outputs.clone()), run.outputs.clone().ok()];
    match &run.outputs {
        Ok(outputs) => {
            finding.differences =
                diff::trees(&trial.build.cx.store, &trial.plain.outputs, outputs, &[None, None])?;
        }
        Err(failure) => finding.failure = Some(failure.clone()),
    }
    Ok(())
}

/// Changes one thing at a time, for a job that has changed.
pub fn explain(trial: &Trial<'_>, finding: &mut Finding) -> Result<()> {
    let events = &trial.build.cx.events;
    events.notice(format!("`{}` differs; changing one thing at a time to find out why", finding.name));
    let run = |conditions: &_| Ok(trial.run(conditions)?.id());
    let narrowed = narrow::narrow(&finding.applied(), trial.plain.outputs.id(), run)?;
    finding.causes = narrowed.causes;
    finding.is_narrowed = matches!(finding.causes[..], [Cause::Of(_), ..]);
    // The clock of a static program cannot be stopped, so to experiments it looks like chance.
    let is_time = !finding.dates.is_empty() || diff::causes(&finding.differences) == [Kind::Timestamp];
    match finding.causes[..] {
        [] => {
            (finding.differences, finding.failure) = (Vec::new(), None);
            finding.outputs[1] = Some(trial.plain.outputs.clone());
        }
        [Cause::Race | Cause::Random | Cause::Unknown] if is_time => {
            finding.causes = vec![Cause::Of(Factor::Clock)]
        }
        _ => {}
    }
    if narrowed.refuses_library {
        finding.leave_out_library(trial.honours.reverse_folders);
        try_zone(trial, finding)?;
    }
    Ok(())
}

/// Varies the clock without the library, for a job that has not changed.
pub fn try_zone(trial: &Trial<'_>, finding: &mut Finding) -> Result<()> {
    if !finding.has_changed()
        && let Some(ahead) = zone_shows_clock(trial)?
    {
        record(trial, &ahead, finding)?;
        finding.causes = vec![Cause::Of(Factor::Clock)];
    }
    Ok(())
}

/// The run in a time zone that is far ahead from today on, if that alone changes the outputs.
fn zone_shows_clock(trial: &Trial<'_>) -> Result<Option<Run>> {
    let run = |zone| {
        let mut conditions = Conditions::default();
        conditions.zone = Some(zone);
        trial.run(&conditions)
    };
    let (plain, ahead) = (trial.plain.outputs.id(), run(Zone::Ahead)?);
    let shows = ahead.id().is_some_and(|outputs| outputs != plain) && run(Zone::Level)?.id() == Some(plain);
    Ok(shows.then_some(ahead))
}
