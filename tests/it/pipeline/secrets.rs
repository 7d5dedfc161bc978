//! What `secrets` do to outputs and to the caches.

use crate::build::{RECEIPT, project, statuses};
use crate::fixture::{Output, Project, run};

const TOKEN: &str = "correct-horse-battery";

fn with(token: &str, project: &Project, args: &[&str]) -> Output {
    run(project.command(args).env("TOKEN", token))
}

fn build(token: &str, project: &Project, args: &[&str]) -> String {
    statuses(&with(token, project, &[&["build", "--json"], args].concat()).succeeds().json())
}

#[apply(test!)]
fn an_output_that_holds_a_secret_fails_the_step_and_is_not_stored() {
    for (script, place) in [
        ("echo a$TOKEN > out/f", "the output `out/f`"),
        ("echo \"me:$TOKEN\" | base64 > out/f", "the output `out/f`"),
        ("touch out/$TOKEN", "the name of the output `out/***`"),
        ("mkdir out/$TOKEN; touch out/f", "the name of the output `out/***/`"),
        ("ln -s $TOKEN out/l", "the target of the output `out/l`"),
        ("seq 99 > f; echo $TOKEN >> f; gzip f; tar czf out/t.tgz f.gz", "the output `out/t.tgz/f.gz`"),
        ("touch $TOKEN; tar czf out/t.tgz $TOKEN", "the output `out/t.tgz/***`"),
    ] {
        let project = project(&format!(
            "[step.a]\nsecrets = ['TOKEN']\nrun = 'mkdir out; {script}'\noutputs = ['out']"
        ));
        // A store of its own, in which the search is quick.
        project.hermetic(&["shell", "--", "true"]).succeeds();
        project.sh("rm ../cache/v1/blobs");
        let failed =
            with(TOKEN, &project, &["build"]).exits(1).says(&format!("{place} holds the secret TOKEN"));
        assert!(!failed.stderr.contains(TOKEN) && !project.path(RECEIPT).exists());
        project.sh(&format!("! grep -r {TOKEN} ../cache/v1/blobs"));
    }
}

#[apply(test!)]
fn without_a_pin_a_result_serves_only_the_same_value_and_this_machine() {
    let project = project(
        "[step.a]\nsecrets = ['TOKEN']\nrun = 'echo ${#TOKEN} > size'\noutputs = ['size']\n[step.b]\nrun = 'true'",
    );
    for (token, flaw) in [("", "is not set, or is empty"), ("abc", "has fewer than 4 characters")] {
        with(token, &project, &["build"])
            .exits(2)
            .says(&format!("its secret TOKEN {flaw}"))
            .says("hermetic.toml:2");
    }
    let shared = format!("file://{}", project.outside("shared").display());
    let shared = ["--remote-cache", &shared, "--push", "a"];
    assert_eq!(build(TOKEN, &project, &shared), "a:built");
    assert_eq!([TOKEN, ""].map(|token| build(token, &project, &["a"])), ["a:cached"; 2]);
    with("another", &project, &["why", "a"]).succeeds().prints("`TOKEN` has another value");
    assert_eq!(build("another", &project, &["a"]), "a:built");
    assert_eq!(project.read("hermetic-out/a/size"), "7\n");
    with(TOKEN, &project, &["build", "b"]).succeeds().says("removed the outputs of `a`");

    project.sh("rm -r ../cache/v1/local/secrets; test -z \"$(find ../shared -type f)\"");
    assert_eq!(build("another", &project, &shared), "a:built");
    with("another", &project, &["verify", "--rebuild"]).succeeds();
    with(TOKEN, &project, &["verify", "--rebuild"]).exits(3);
}

#[apply(test!)]
fn a_pinned_result_needs_no_secret_and_serves_any() {
    let project = project(
        "[step.a]\nnetwork = true\nsecrets = ['TOKEN']\nrun = 'echo ${#TOKEN} > size'\noutputs = ['size']",
    );
    project.hermetic(&["lock"]).exits(2).says("its secret TOKEN is not set");
    with(TOKEN, &project, &["lock"]).succeeds();
    project.hermetic(&["lock"]).succeeds();
    let shared = format!("file://{}", project.outside("shared").display());
    let shared = ["--remote-cache", &shared, "--push"];
    assert_eq!(build("another", &project, &shared), "a:cached");
    project.sh("rm -r ../cache/v1/results");
    with("another", &project, &["build"]).exits(3).says("made other outputs than hermetic.lock pins");
    assert_eq!(build("", &project, &shared[..2]), "a:cached");
}

#[apply(test!)]
fn a_secret_must_be_the_name_of_a_variable_that_nothing_else_sets() {
    for (name, message) in
        [("A=b", "not the name of a variable"), ("PATH", "hermetic sets it"), ("OWN", "the manifest sets it")]
    {
        let project = project(&format!("[step.a]\nsecrets = ['{name}']\nenv.OWN = 'x'\nrun = 'true'"));
        project.hermetic(&["plan"]).exits(2).says(message).says("hermetic.toml:3");
    }
}
