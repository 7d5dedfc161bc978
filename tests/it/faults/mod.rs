//! Seeded rounds of faults. After each, the output is wholly old or wholly new, nothing is left
//! running, and the next build gives the right bytes with no help.

mod checkout;
mod evidence;
mod harm;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use evidence::record;
use harm::Harm;
use world::World;

use crate::conformance::Service;
use crate::dice::Dice;
use crate::harness::log;

fn endure(seed: u8, rounds: usize, engine: Option<&Service>) {
    let mut world = World::new(engine);
    let mut dice = Dice::new(seed);
    // An engine cannot see into the mount namespace that holds the small disk.
    let harms: Vec<Harm> =
        Harm::ALL.into_iter().filter(|harm| engine.is_none() || *harm != Harm::FullDisk).collect();
    let mut struck = BTreeMap::<Harm, usize>::new();
    for (round, &harm) in harms.iter().cycle().take(rounds).enumerate() {
        record(&format!("seed {seed}, round {round}: {harm:?}"));
        let play = || {
            world.change(&mut dice);
            *struck.entry(harm).or_default() += usize::from(harm.strike(&world, &mut dice));
            world.checkout.is_old_or_new();
            world.is_quiet();
            world.recover();
        };
        if let Err(failure) = catch_unwind(AssertUnwindSafe(play)) {
            let cause =
                failure.downcast_ref::<String>().map(String::as_str).or(failure.downcast_ref().copied());
            record(cause.unwrap_or("it failed"));
            panic!(
                "round {round} failed; all that is known of it is in {}",
                evidence::keep(&world, seed).display()
            );
        }
    }
    log(&format!("seed {seed}: of {rounds} rounds, the fault struck in {struck:?}"));
    assert!(struck.values().all(|&count| count > 0), "a fault never struck: {struck:?}");
}

#[apply(test!)]
fn a_few_rounds() {
    endure(0, 64, None);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn five_hundred_rounds() {
    endure(1, 500, None);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn five_hundred_more() {
    endure(2, 500, None);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn on_an_engine() {
    endure(3, 40, Some(&Service::dockerd(&[])));
}
