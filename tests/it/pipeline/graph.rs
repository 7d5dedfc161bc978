//! Steps that need each other, run side by side, fail and are tried again.

use crate::build::gate::{Gate, Started};
use crate::build::{RECEIPT, build, project, statuses};

const CHAIN: &str = r#"
[step.link]
needs = ["strip"]
inputs = []
run = "rev=$(cat /in/strip/code); ! touch /in/strip/code /in/strip/x 2>/dev/null; echo linked $rev > program"
outputs = ["program"]
[step.strip]
inputs = ["main"]
run = "grep -v '#' main > code"
outputs = ["code"]
"#;

#[apply(test!)]
fn a_job_whose_inputs_came_out_unchanged_is_not_rebuilt() {
    let project = project(CHAIN);
    project.write("main", "one\n");
    assert_eq!(build(&project, &["link"]), "strip:built link:built");
    project.write("main", "# a comment\none\n");
    assert_eq!(build(&project, &[]), "strip:built link:cached");
    project.write("main", "two\n");
    assert_eq!(build(&project, &[]), "strip:built link:built");
    assert_eq!(project.read("hermetic-out/link/program"), "linked two\n");
}

#[apply(test!)]
fn a_receipt_never_mixes_two_revisions() {
    let project =
        project(&format!("{CHAIN}[step.docs]\ninputs = ['text']\nrun = 'true'\noutputs = ['text']"));
    project.write("main", "one\n").write("text", "");
    build(&project, &[]);
    let whole = project.read(RECEIPT);
    assert_eq!(build(&project, &["docs"]), "docs:cached");
    assert_eq!(project.read(RECEIPT), whole);

    project
        .write("main", "two\n")
        .hermetic(&["build", "strip"])
        .succeeds()
        .says("removed the outputs of `link`");
    assert!(project.path("hermetic-out/docs/text").exists() && !project.path("hermetic-out/link").exists());
    assert!(!project.read(RECEIPT).contains("link/program"));
}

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
    assert_eq!(jobs(), [cores.div_ceil(2); 2]);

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

#[apply(test!)]
fn a_step_that_fails_by_chance_succeeds_on_a_later_try() {
    let project = project(
        "[step.a]\nmatrix.n = [1, 2, 3]\nretries = 60\nrun = 'test $((RANDOM % 2)) = 0; touch out'\noutputs = ['out']",
    );
    assert_eq!(build(&project, &[]), "a/1:built a/2:built a/3:built");
}
