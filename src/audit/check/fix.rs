//! Trying cures on the jobs of one step, until few enough are left that each is needed.

use jiff::Timestamp;

use super::cure::{Cure, Cures};
use super::dates::DatePatterns;
use super::factor::{Cause, Conditions};
use super::trial::Trial;
use super::vary;
use super::verdict::Finding;
use crate::base::Result;
use crate::build::Done;

/// How often two builds must agree where they may do so by luck.
const ROUNDS_AGAINST_CHANCE: usize = 3;

/// The cures that make all of `jobs` reproducible; none if no set of them does.
pub fn seek(jobs: &[(Trial<'_>, &Finding)]) -> Result<Cures> {
    let (first, _) = jobs[0];
    let (events, step) = (&first.build.cx.events, &first.job.step);
    if first.job.network {
        events.notice(format!("no cure is tried on `{step}`, since a change would void its pin"));
        return Ok(Cures::new());
    }
    let causes = Vec::from_iter(jobs.iter().flat_map(|(_, finding)| finding.causes.iter().copied()));
    let rounds =
        if causes.iter().all(|cause| matches!(cause, Cause::Of(_))) { 1 } else { ROUNDS_AGAINST_CHANCE };
    let open = Cures::from_iter(Cure::ALL.into_iter().filter(|cure| cure.is_open_to(&first.plain.action)));
    let likely = open.iter().copied().filter(|cure| causes.iter().any(|&cause| cure.suits(cause))).collect();
    // A job that differs is the likeliest to rule a set out.
    let mut jobs = jobs.to_vec();
    jobs.sort_by_key(|(_, finding)| finding.reproducible);
    smallest(likely, open, |cures| {
        let lines = Vec::from_iter(cures.iter().map(|cure| format!("`{}`", cure.line())));
        events.notice(format!("trying `{step}` with {}", lines.join(" and ")));
        for (trial, finding) in &jobs {
            if !agrees(trial, finding, cures, rounds)? {
                return Ok(false);
            }
        }
        Ok(true)
    })
}

/// A set that `works`, and from which no cure can be left out. It starts from `likely`, or else from all that
/// are `open`.
fn smallest(likely: Cures, open: Cures, mut works: impl FnMut(&Cures) -> Result<bool>) -> Result<Cures> {
    let (mut best, mut failed) = (Cures::new(), vec![Cures::new()]);
    let mut works = |cures: &Cures| -> Result<bool> {
        let passed = !failed.contains(cures) && works(cures)?;
        failed.extend((!passed).then(|| cures.clone()));
        Ok(passed)
    };
    // One cure may break a step that another would have cured.
    let all_but_one = Cure::ALL.map(|cure| &likely - &Cures::from([cure]));
    for cures in [likely, open].into_iter().chain(all_but_one) {
        if works(&cures)? {
            best = cures;
            break;
        }
    }
    for cure in Cure::ALL {
        let mut fewer = best.clone();
        if fewer.remove(&cure) && works(&fewer)? {
            best = fewer;
        }
    }
    Ok(best)
}

/// Whether the job with `cures` gives the same bytes plainly and varied, and they hold no date.
fn agrees(trial: &Trial<'_>, finding: &Finding, cures: &Cures, rounds: usize) -> Result<bool> {
    let mut cured = Done::given(trial.plain.action.clone(), trial.plain.outputs.clone());
    cures.iter().for_each(|cure| cure.apply(&mut cured.action));
    cured.time = trial.plain.time;
    let mut factors = finding.applied();
    factors.retain(|factor| !factor.is_pinned(&cured.action));
    for round in 0..rounds {
        let plain = Trial { plain: &cured, ..*trial }.run(&Conditions::default())?;
        match plain.outputs {
            Ok(outputs) if round == 0 || outputs.id() == cured.outputs.id() => cured.outputs = outputs,
            _ => return Ok(false),
        }
        (cured.logs, cured.time) = (vec![plain.log], plain.time.max(cured.time));
        let trial = Trial { plain: &cured, ..*trial };
        let varied = trial.run(&Conditions::varying(factors.iter().copied()))?;
        if varied.id() != Some(cured.outputs.id()) {
            return Ok(false);
        }
        let patterns = DatePatterns::new(trial.start, Timestamp::now(), cured.action.env.contains_key("TZ"));
        let mut again = Finding::default();
        vary::compare(&trial, &varied, &patterns, &mut again)?;
        if finding.refuses_library {
            vary::try_zone(&trial, &mut again)?;
        }
        if again.has_changed() || !again.dates.is_empty() {
            return Ok(false);
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Cure = Cure::ALL[0];
    const B: Cure = Cure::OneJob;
    const C: Cure = Cure::Normalize;

    fn found(likely: &[Cure], works: impl Fn(&Cures) -> bool) -> Vec<Cure> {
        let cures = smallest(likely.iter().copied().collect(), Cure::ALL.into(), |cures| Ok(works(cures)));
        cures.unwrap().into_iter().collect()
    }

    #[test]
    fn keeps_only_what_is_needed_and_prefers_the_milder() {
        assert_eq!(found(&[A], |cures| cures.contains(&A) && cures.contains(&B)), [A, B]);
        assert_eq!(found(&[A, C], |cures| cures.contains(&A) || cures.contains(&C)), [C]);
        assert_eq!(found(&[], |cures| cures.contains(&B)), [B]);
        assert_eq!(found(&[A, B], |_| false), []);
    }

    #[test]
    fn a_cure_that_breaks_the_step_hides_no_other() {
        assert_eq!(found(&[A, C], |cures| cures.contains(&C) && !cures.contains(&A)), [C]);
    }
}
