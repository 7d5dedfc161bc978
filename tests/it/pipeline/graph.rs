//! Steps that need each other, run side by side, fail and are tried again.

use crate::build::gate::{Gate, Started};
use crate::build::{RECEIPT, build, project, statuses};

#[apply(test!)]
fn independent_jobs_run_at_once_and_share_the_cores() {
    let gate = Gate::new();
    let project = project(&format!(
        "[step.a]\nmatrix.n = [1, 2]\nrun = '{}; echo $JOBS > jobs'\noutputs = ['jobs']",
        gate.wait()
    ));
    let cores = std::thread::available_parallelism().unwrap().get();
    let jobs = || {
        ["1", "2"].map(|n| project.read(&format!("hermetic-out/a/{n}/jobs")).trim().parse::<usize>().unwrap())
    };

    let both = Started::new(&mut project.command(&["build", "-j", "2"]));
    gate.holds(2);
    gate.open();
    both.finish().succeeds();
    assert_eq!(jobs(), [cores.div_ceil(2).max(2).min(cores); 2]);

    let mut in_turn = Started::new(&mut project.command(&["build", "-j", "1", "--no-cache"]));
    crate::conformance::eventually("both jobs have run", || {
        gate.open();
        in_turn.has_ended()
    });
    in_turn.finish().succeeds();
    assert_eq!(jobs(), [cores; 2]);
}

#[apply(test!)]
fn keep_going_builds_what_does_not_need_the_failure() {
    let project = project(
        "[step.bad]\nrun = 'false'\n[step.after]\nneeds = ['bad']\nrun = 'true'\n[step.free]\nrun = ':'",
    );
    let failing = |args: &[&str]| {
        statuses(&project.hermetic(&[&["build", "--json", "-j1"], args].concat()).exits(1).json())
    };
    assert_eq!(failing(&[]), "bad:failed after:skipped free:skipped");
    assert_eq!(failing(&["--keep-going"]), "bad:failed after:skipped free:built");
    assert!(!project.path(RECEIPT).exists());
    assert_eq!(build(&project, &["free"]), "free:cached");
}

#[apply(test!)]
fn each_try_has_a_clean_sandbox_and_its_own_log() {
    let project = project(
        "[step.a]\nretries = 2\nrun = 'ls -A . /tmp $HOME | grep -c litter || true; touch litter /tmp/litter ~/litter; date +%N%s; false'",
    );
    let summary = project.hermetic(&["build", "--json"]).exits(1).says("starting try 3 of 3").json();
    assert_eq!(summary["jobs"][0]["tries"], 3);
    let logs =
        ["1", "2", "3"].map(|number| project.hermetic(&["log", "a", "--try", number]).succeeds().stdout);
    assert!(logs.iter().all(|log| log.starts_with("0\n")), "{logs:?}");
    assert!(logs[0] != logs[1] && logs[1] != logs[2]);
    project.hermetic(&["log", "a", "--try", "4"]).exits(2).says("was try 3");
}
