//! What `check` says, and what it leaves behind.

use super::{each, one_step, took_effect};
use crate::conformance::Runtime;
use crate::fixture::Project;

const CHAIN: &str = r#"
lock = "shell.lock"
[step.clean]
run = "echo '<b>' > out"
outputs = ["out"]
[step.stamp]
needs = ["clean"]
matrix = { n = ["1", "2"] }
run = "echo $(cat /in/clean/out) $(date +%F) > out"
outputs = ["out"]
[step.pack]
needs = ["stamp"]
run = "cat /in/stamp/*/out > out"
outputs = ["out"]
"#;

#[apply(test!)]
fn names_the_first_job_that_differs_and_not_those_that_inherit_it() {
    let project = Project::new(CHAIN);
    project
        .hermetic(&["check", "--report", "../report.html"])
        .exits(3)
        .prints(
            "clean: same\nstamp/1: differs\n  cause: clock\n  cure: take the time from $SOURCE_DATE_EPOCH",
        )
        .prints("  timestamp: out > line 1\n")
        .prints("stamp/2: differs\n")
        .prints("pack: same\n")
        .prints("not reproducible: 2 of 4 jobs differ, first `stamp/1`\n");
    let page = project.read("../report.html");
    assert!(
        page.contains("<a href=\"#row-1\">stamp/1</a>") && page.contains("<pre>&lt;b&gt; <mark>"),
        "{page}"
    );
    // That job holds the date, but was not narrowed down.
    let second = page.split("<tr").find(|row| row.contains(">stamp/2</a>")).unwrap();
    assert!(second.contains("unknown") && !second.contains(">same<"), "{second}");
    assert!(page.contains("first <code>stamp/1</code></h1>"), "{page}");
}

#[apply(test!)]
fn a_source_may_hold_what_a_build_on_the_host_left() {
    let project = one_step("shell", "echo made > out");
    project.write("out", "left");
    project.write("main.o", "left");
    project.hermetic(&["check"]).exits(0).prints("one: same\n");
}

#[apply(test!)]
fn only_one_job_of_a_matrix_is_narrowed_down() {
    Project::new(&CHAIN.replace("$(date +%F)", "$JOBS"))
        .hermetic(&["check"])
        .exits(3)
        .prints("stamp/1: differs\n  cause: JOBS")
        .prints("stamp/2: differs\n  cause: not sought");
}

#[apply(test!)]
fn takes_the_selection_of_build() {
    let project = Project::new(CHAIN);
    let verdict = project.hermetic(&["check", "stamp", "--only", "n=2", "--json"]).exits(3).json();
    assert_eq!(
        (each(&verdict["jobs"], "name"), &verdict["first"]),
        (vec!["clean", "stamp/2"], &"stamp/2".into())
    );
    project.hermetic(&["check", "clean"]).succeeds();
    project.hermetic(&["check", "stmap"]).exits(2).says("did you mean `stamp`?");
}

#[apply(test!)]
fn reads_no_result_and_leaves_none() {
    let project = one_step("shell", "echo running >&2; echo $JOBS $(date +%Y) > out");
    project.hermetic(&["check"]).exits(3);
    assert!(!project.path("hermetic-out").exists());
    project.hermetic(&["build"]).succeeds().says("one | running");
    let built = project.read("hermetic-out/one/out");
    project.hermetic(&["check"]).exits(3).says("one | running").prints("cause: clock").prints("cause: JOBS");
    project.hermetic(&["build"]).succeeds();
    assert_eq!(project.read("hermetic-out/one/out"), built);
}

#[apply(test!)]
fn a_step_that_fails_plainly_is_a_failed_step() {
    one_step("shell", "exit 7").hermetic(&["check"]).exits(1);
}

#[apply(test!)]
fn a_step_that_fails_only_when_varied_shows_its_log() {
    let project = one_step("shell", "[ $$ -lt 1000 ] || { echo id too long; exit 7; }; : > out");
    let output = project.hermetic(&["check"]).exits(3);
    output.prints("one: fails when varied").prints("cause: process ids").says("id too long");
}

#[apply(test!)]
fn a_host_specific_step_gets_no_warning() {
    let manifest = "lock = 'shell.lock'\n[step.one]\nrun = ': > out'\noutputs = ['out']\nenv = { CFLAGS = '-march=native' }\n";
    let project = Project::new(manifest);
    project.hermetic(&["check"]).succeeds().prints("warning: `-march=native`").prints("with warnings");
    project.write("hermetic.toml", format!("{manifest}host-specific = true\n"));
    assert!(!project.hermetic(&["check"]).succeeds().stdout.contains("warning"));
}

#[apply(test!)]
fn a_variation_that_the_step_cannot_see_is_not_claimed() {
    let project = one_step("shell", ": > out");
    project.write("hermetic.toml", project.read("hermetic.toml") + "env = { PATH = '/nowhere' }\n");
    let verdict = project.hermetic(&["check", "--json"]).succeeds().json();
    let job = &verdict["jobs"][0];
    assert!(took_effect(job, "process-ids") && !took_effect(job, "kernel"), "{job:#}");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn an_engine_varies_what_it_can_and_says_what_it_cannot() {
    let docker = Runtime::Docker.runner();
    docker
        .hermetic(&one_step("shell", "date +%Y > out; uname -r >> out"), &["check"])
        .exits(3)
        .prints("cause: clock")
        .prints("cause: kernel release")
        .prints("not varied: address randomisation: the docker runtime cannot vary it here");
}

#[apply(test!)]
fn a_job_with_no_outputs_is_not_called_the_same() {
    let project = Project::new("lock = 'shell.lock'\n[step.test]\nrun = 'date'\n");
    let output = project.hermetic(&["check", "--report", "../r.html"]).succeeds();
    output.prints("test: no outputs\n").prints("nothing was compared");
    assert!(!project.read("../r.html").contains(">same<"));
    project.write(
        "hermetic.toml",
        project.read("hermetic.toml") + "[step.one]\nrun = 'echo 1 > out'\noutputs = ['out']\n",
    );
    project.hermetic(&["check"]).succeeds().prints("1 of 2 jobs gave the same bytes twice");
}
