//! Which jobs run, in which order, and on how many cores.

use std::sync::Barrier;

use super::*;
use crate::build::schedule::Schedule;

pub const CHAIN: &str =
    "[step.link]\nneeds = ['strip']\ninputs = []\nrun = 'copy-need'\noutputs = ['program']
    [step.strip]\ninputs = ['in']\nrun = 'copy in'\noutputs = ['code']\n";

#[test]
fn a_job_whose_inputs_came_out_unchanged_is_not_rebuilt() {
    let world = World::new(CHAIN);
    assert_eq!(world.build(&["link"]), "strip:built link:built");
    assert_eq!(world.write("in", "# a comment\none").build(&[]), "strip:built link:cached");
    assert_eq!(world.write("in", "two").build(&[]), "strip:built link:built");
    assert_eq!(world.read("hermetic-out/link/program"), "two");
}

#[test]
fn a_step_is_tried_until_it_succeeds_or_has_no_try_left() {
    let world = World::new("[step.a]\nmatrix.n = [0, 2, 3]\nretries = 2\nrun = 'fail {{n}}'");
    let (statuses, errors) = world.build_with(&[], &Settings { parallel: 1, ..settings() });
    assert_eq!((&statuses[..], errors.len()), ("a/0:built a/2:built a/3:failed", 1));
    assert_eq!(*world.fake.0.lock(), ["a/0", "a/2", "a/2", "a/2", "a/3", "a/3", "a/3"]);
    assert_eq!(world.build(&[]), "a/0:cached a/2:cached a/3:built", "a failure is never cached");
}

#[test]
fn shares_follow_the_jobs_that_start_and_end() {
    let steps = "[step.long]\nrun = ''\n[step.short]\nrun = ''\n[step.next]\nneeds = ['short']\nmatrix.n = [1, 2]\nrun = ''";
    let world = World::new(steps);
    let plan = &Project::open(&world.path(""), &[], None).unwrap().plan;
    let (seen, short_ends, next_end) = (Mutex::new(Vec::new()), Barrier::new(2), Barrier::new(3));
    let schedule = Schedule { cx: &world.cx, plan, parallel: 4, cores: 8, keep_going: false };
    schedule.run(&[0, 1, 2, 3], |id, cores| {
        match plan.jobs[id].step.as_str() {
            "short" => _ = short_ends.wait(),
            "next" => _ = next_end.wait(),
            _ => {
                let share = cores.later.unwrap();
                for others in [Some(&short_ends), Some(&next_end), None] {
                    let old = seen.lock().last().copied();
                    while Some(share.cores()) == old || others.is_none() && share.cores() < 8 {
                        std::thread::yield_now();
                    }
                    seen.lock().push(share.cores());
                    others.map(Barrier::wait);
                }
            }
        }
        true
    });
    assert_eq!(*seen.lock(), [4, 3, 8]);
}

#[test]
fn jobs_that_run_together_divide_the_cores_and_a_need_ends_first() {
    let steps = "[step.a]\nmatrix.n = [1, 2]\nrun = ''\n[step.last]\nneeds = ['a']\nrun = ''";
    let world = World::new(steps);
    let plan = &Project::open(&world.path(""), &[], None).unwrap().plan;
    let (ended, both_run) = (Mutex::new(Vec::new()), Barrier::new(2));
    let schedule = Schedule { cx: &world.cx, plan, parallel: 4, cores: 8, keep_going: false };
    schedule.run(&[0, 1, 2], |id, cores| {
        if id < 2 {
            both_run.wait();
        }
        ended.lock().push((id == 2, cores.at_start));
        true
    });
    assert_eq!(*ended.lock(), [(false, 4), (false, 4), (true, 8)]);
}
