//! Single compiles go to a shared cache as they end, and the next runner goes on from there.

use std::process::Stdio;

use super::runner::{Built, Runner};
use super::servers::Shared;
use super::signing::Office;
use crate::compiles::project;
use crate::conformance::{eventually, unique_sleep};

/// It compiles two of three files, and then runs `between`.
fn runner(between: &str) -> Runner {
    let project =
        project("gcc12.lock", &format!("cd out; gcc -c ../a.c; gcc -c ../b.c; {between}; gcc -c ../c.c"));
    for name in ["a", "b", "c"] {
        project.write(&format!("{name}.c"), format!("int {name} = 1;\n"));
    }
    project.hermetic(&["fetch"]).succeeds();
    project.sh("rm ../cache/v1/blobs");
    Runner::of(project)
}

#[track_caller]
fn hits(built: &Built) -> u64 {
    built.job("c")["compiles"]["hits"].as_u64().unwrap()
}

#[apply(test!)]
fn a_new_runner_goes_on_after_a_failure_on_every_server() {
    for shared in [Shared::folder(), Shared::nginx(), Shared::minio(), Shared::casd()] {
        shared.admit(runner("exit 1")).hermetic(&["build", "--push"]).exits(1);
        let next = shared.admit(runner(":"));
        assert_eq!(hits(&next.build(&[]).quietly()), 2, "{}", shared.url);
        let receipt = next.receipt();
        next.build(&["--no-cache"]);
        assert_eq!(next.receipt(), receipt);
    }
}

#[apply(test!)]
fn what_was_compiled_outlives_a_runner_that_is_killed() {
    let shared = Shared::folder();
    let first = shared.admit(runner(&unique_sleep()));
    let mut build = first.command(&["build", "--push"]).stderr(Stdio::null()).spawn().unwrap();
    let entries = format!("ls '{}/ac' | wc -l", shared.url.trim_start_matches("file://"));
    eventually("two compiles are pushed", || first.sh(&entries).stdout == "2\n");
    build.kill().unwrap();
    build.wait().unwrap();
    assert_eq!(hits(&shared.admit(runner(":")).build(&[])), 2);

    first.write("build.sh", runner(":").read("build.sh"));
    assert_eq!(hits(&first.using("").build(&[])), 2);
}

#[apply(test!)]
fn without_push_nothing_is_sent_and_a_later_push_sends_the_hits() {
    let shared = Shared::folder();
    let first = shared.admit(runner("exit 1"));
    first.hermetic(&["build"]).exits(1);
    assert_eq!(hits(&shared.admit(runner(":")).build(&[])), 0);
    first.hermetic(&["build", "--push"]).exits(1);
    assert_eq!(hits(&shared.admit(runner(":")).build(&[])), 2);
}

#[apply(test!)]
fn with_signers_only_a_compile_that_a_trusted_key_signed_is_used() {
    let office = Office::open();
    let (shared, signers) = (&office.shared, ["--signers", &office.file("signers")]);
    shared.admit(runner("exit 1")).hermetic(&["build", "--push"]).exits(1);
    assert_eq!(hits(&shared.admit(runner(":")).build(&signers).warns("it is not signed")), 0);

    // What was pulled before is held to the same rule.
    let careless = shared.admit(runner("exit 1"));
    careless.hermetic(&["build"]).exits(1).says("2 hits");
    careless.write("build.sh", runner(":").read("build.sh"));
    assert_eq!(hits(&careless.build(&signers)), 0);

    for (key, expected) in [("stranger", 0), ("main", 2)] {
        let pusher = shared.admit(runner("exit 1")).with("HERMETIC_REMOTE_CACHE_KEY", &office.file(key));
        pusher.hermetic(&[&["build", "--push"][..], &signers].concat()).exits(1);
        assert_eq!(hits(&shared.admit(runner(":")).build(&signers)), expected, "{key}");
    }
}

#[apply(test!)]
fn a_result_is_trusted_no_more_than_the_compiles_in_it() {
    let office = Office::open();
    let signing =
        |runner| office.shared.admit(runner).with("HERMETIC_REMOTE_CACHE_KEY", &office.file("main"));
    let signed_by = |file: &str| format!("--signers={}", office.file(file));
    office.shared.admit(runner("exit 1")).hermetic(&["build", "--push"]).exits(1);
    let careless = office.shared.admit(runner(":"));
    assert_eq!(hits(&careless.build(&[])), 2);
    careless.build(&[]).all("cached");
    assert_eq!(hits(&careless.build(&[&signed_by("signers")]).all("built")), 1);

    // With no signers, one that signs takes only what its own key has signed.
    signing(runner("exit 1")).hermetic(&["build", "--push"]).exits(1).says("0 hits");
    signing(runner("exit 1")).hermetic(&["build", "--push"]).exits(1).says("2 hits");
    let careful = office.shared.admit(runner(":"));
    assert_eq!(hits(&careful.build(&[&signed_by("signers")])), 2);
    careful.build(&[&signed_by("signers")]).all("cached");
    assert_eq!(hits(&careful.build(&[&signed_by("rotated")]).all("built")), 1);
}

#[apply(test!)]
fn an_evicted_result_is_not_put_together_again_from_its_compiles() {
    let shared = Shared::folder();
    shared.admit(runner("true")).build(&["--push"]);
    let second = shared.admit(runner(":"));
    assert_eq!(hits(&second.build(&["--push"])), 3);
    second.hermetic(&["cache", "evict", "c", "--shared"]).succeeds();
    assert_eq!(second.sh("ls ../cache/v1/compiles").stdout, "");
    assert_eq!(hits(&second.build(&["--push"]).all("pushed")), 0);
}

#[apply(test!)]
fn nothing_is_sent_of_a_step_that_has_a_secret_or_needs_such_a_one() {
    let shared = Shared::folder();
    let runner = shared.admit(runner("exit 1")).with("LICENCE", "a-licence-key");
    let first = "needs = ['key']\n[step.key]\nsecrets = ['LICENCE']\noutputs = ['a.o']\nrun = 'gcc -c a.c'\n";
    runner.write("hermetic.toml", runner.read("hermetic.toml") + first);
    runner.hermetic(&["build", "--push"]).exits(1).says("2 misses");
    let found =
        format!("find '{}' ../cache/v1/compiles -type f ! -name CACHEDIR.TAG | wc -l", &shared.url[7..]);
    assert_eq!(runner.sh(&found).stdout, "2\n");
}
