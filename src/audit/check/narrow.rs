//! Finding which variation makes a job differ, by changing one at a time.

use super::factor::{Cause, Conditions, Factor};
use crate::base::Result;
use crate::model::TreeId;
use crate::sandbox::host::check::Clock;

pub struct Narrowed {
    /// Empty if only the presence of the preloaded library matters, which is no fault of the job.
    pub causes: Vec<Cause>,
    /// The step fails under that library, so what it varies has not been tried.
    pub refuses_library: bool,
}

/// `run` gives the outputs under some conditions, or none if the step fails. It gave `plain` under
/// none, and something else with all of `factors` varied.
pub fn narrow(
    factors: &[Factor],
    plain: TreeId,
    mut run: impl FnMut(&Conditions) -> Result<Option<TreeId>>,
) -> Result<Narrowed> {
    let has = |factor| factors.contains(&factor);
    let uses_library = factors.iter().any(|factor| factor.needs_library());
    // A passing second, a random address or the next free inode would make every variation look guilty.
    let mut still = Conditions::varying(has(Factor::Addresses).then_some(Factor::Addresses));
    still.count_inodes = has(Factor::Inodes);
    let mut reference = None;
    for clock in [Some(Clock::Stopped), Some(Clock::True), None] {
        if reference.is_none() && (uses_library || clock.is_none()) {
            still.clock = clock;
            reference = run(&still)?;
        }
    }
    if reference.is_none() {
        let by_addresses = has(Factor::Addresses) && run(&Conditions::default())?.is_some();
        let cause = if by_addresses { Cause::Of(Factor::Addresses) } else { Cause::Random };
        return Ok(Narrowed { causes: vec![cause], refuses_library: false });
    }
    let refuses_library = uses_library && still.clock.is_none();
    let found = |causes| Ok(Narrowed { causes, refuses_library });

    let mut steady = run(&still)? == reference;
    let mut causes = Vec::new();
    if steady {
        for &factor in factors.iter().filter(|factor| !(refuses_library && factor.needs_library())) {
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
        return found(vec![if race { Cause::Race } else { Cause::Random }]);
    }
    if causes.is_empty() && uses_library {
        let all = Conditions::varying(factors.iter().copied());
        if run(&all.with_clock(None))? == Some(plain)
            && run(&Conditions::default().with_clock(Some(Clock::True)))? != Some(plain)
        {
            return found(Vec::new());
        }
    }
    found(if causes.is_empty() { vec![Cause::Unknown] } else { causes })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The causes found in a job whose output is `job` of its conditions and the run's number.
    fn causes(job: impl Fn(&Conditions, u32) -> Option<u32>) -> Vec<Cause> {
        let mut count = 0;
        let mut run = |conditions: &Conditions| {
            count += 1;
            Ok(job(conditions, count).map(|output| TreeId(crate::base::Digest::of(output.to_le_bytes()))))
        };
        let plain = run(&Conditions::default()).unwrap().unwrap();
        narrow(&Factor::ALL, plain, run).unwrap().causes
    }

    #[test]
    fn a_rare_difference_blames_no_variation() {
        for odd_run in 2..10 {
            let found = causes(|_, run| Some((run == odd_run).into()));
            assert!(!matches!(found[..], [Cause::Of(_), ..]), "run {odd_run}: {found:?}");
        }
    }

    #[test]
    fn a_job_that_waits_for_time_to_pass_is_still_narrowed() {
        let found = causes(|conditions, _| match conditions.clock {
            Some(Clock::Stopped) => None,
            clock => Some((clock == Some(Clock::Shifted)).into()),
        });
        assert_eq!(found, [Cause::Of(Factor::Clock)]);
    }

    #[test]
    fn a_difference_that_takes_all_variations_is_not_pinned_on_one() {
        let found = causes(|conditions, _| Some((*conditions == Conditions::varying(Factor::ALL)).into()));
        assert_eq!(found, [Cause::Unknown]);
    }
}
