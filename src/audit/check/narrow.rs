//! Finding which variation makes a job differ, by changing one at a time.

use super::factor::{Cause, Conditions, Factor};
use crate::base::Result;
use crate::model::TreeId;
use crate::sandbox::clock::Mode;

pub enum Narrowed {
    To(Vec<Cause>),
    /// Only the presence of the clock's library matters, which is no fault of the job.
    LibraryInTheWay,
}

/// `run` gives the outputs under some conditions, or none if the step fails. It gave `plain` under
/// none, and something else with all of `factors` varied.
pub fn narrow(
    factors: &[Factor],
    plain: TreeId,
    mut run: impl FnMut(&Conditions) -> Result<Option<TreeId>>,
) -> Result<Narrowed> {
    let has = |factor| factors.contains(&factor);
    // A passing second or a random address would make every variation look guilty.
    let mut still = Conditions::varying(has(Factor::Addresses).then_some(Factor::Addresses))
        .with_clock(has(Factor::Clock).then_some(Mode::Stopped));
    let mut reference = run(&still)?;
    if reference.is_none() && still.clock.is_some() {
        still.clock = None;
        reference = run(&still)?;
    }
    if reference.is_none() {
        let by_addresses = has(Factor::Addresses) && run(&Conditions::default())?.is_some();
        return Ok(Narrowed::To(vec![if by_addresses {
            Cause::Of(Factor::Addresses)
        } else {
            Cause::Random
        }]));
    }

    let mut steady = run(&still)? == reference;
    let mut causes = Vec::new();
    if steady {
        // Without the library in the reference, a run with it would differ in more than the time.
        for &factor in factors.iter().filter(|factor| **factor != Factor::Clock || still.clock.is_some()) {
            let flipped = still.flipped(factor);
            if run(&flipped)? != reference {
                // A job that is only sometimes different must not get a variation blamed.
                steady = run(&flipped)? != reference && run(&still)? == reference;
                if !steady {
                    break;
                }
                causes.push(Cause::Of(factor));
            }
        }
    }
    if !steady {
        let serial = [Factor::Jobs, Factor::Cores].into_iter().filter(|factor| has(*factor));
        let serial = serial.fold(still, |conditions, factor| conditions.flipped(factor));
        let first = run(&serial)?;
        let race = first.is_some() && run(&serial)? == first && run(&serial)? == first;
        return Ok(Narrowed::To(vec![if race { Cause::Race } else { Cause::Random }]));
    }
    if causes.is_empty() && has(Factor::Clock) {
        let all = Conditions::varying(factors.iter().copied());
        if run(&all.with_clock(None))? == Some(plain) {
            if run(&Conditions::default().with_clock(Some(Mode::True)))? != Some(plain) {
                return Ok(Narrowed::LibraryInTheWay);
            }
            if run(&Conditions::varying([Factor::Clock]))? != Some(plain) {
                causes.push(Cause::Of(Factor::Clock));
            }
        }
    }
    Ok(Narrowed::To(if causes.is_empty() { vec![Cause::Unknown] } else { causes }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The causes found in a job whose output is `job` of its conditions and the run's number.
    fn causes(job: impl Fn(&Conditions, u32) -> Option<u32>) -> Option<Vec<Cause>> {
        let mut count = 0;
        let mut run = |conditions: &Conditions| {
            count += 1;
            Ok(job(conditions, count).map(|output| TreeId(crate::base::Digest::of(output.to_le_bytes()))))
        };
        let plain = run(&Conditions::default()).unwrap().unwrap();
        match narrow(&Factor::ALL, plain, run).unwrap() {
            Narrowed::To(causes) => Some(causes),
            Narrowed::LibraryInTheWay => None,
        }
    }

    #[test]
    fn a_rare_difference_blames_no_variation() {
        for odd_run in 2..10 {
            let found = causes(|_, run| Some((run == odd_run).into())).unwrap();
            assert!(!matches!(found[..], [Cause::Of(_), ..]), "run {odd_run}: {found:?}");
        }
    }

    #[test]
    fn a_job_that_waits_for_time_to_pass_is_still_narrowed() {
        let found = causes(|conditions, _| match conditions.clock {
            Some(Mode::Stopped) => None,
            clock => Some((clock == Some(Mode::Shifted)).into()),
        });
        assert_eq!(found, Some(vec![Cause::Of(Factor::Clock)]));
    }

    #[test]
    fn a_difference_that_takes_all_variations_is_not_pinned_on_one() {
        let found = causes(|conditions, _| Some((*conditions == Conditions::varying(Factor::ALL)).into()));
        assert_eq!(found, Some(vec![Cause::Unknown]));
    }
}
