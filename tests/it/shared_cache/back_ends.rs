//! What holds on every kind of server.

use super::runner::Runner;
use super::servers::Shared;

macro_rules! on_each {
    ($($server:ident),*) => {$(
        mod $server {
            use super::*;

            #[apply(test!)]
            fn a_second_runner_gets_results_and_runs_nothing() {
                let shared = Shared::$server();
                second_runner(&shared);
                large_file(&shared);
            }

            #[apply(test!)]
            fn a_bad_entry_is_a_miss_and_can_be_mended_or_evicted() {
                let shared = Shared::$server();
                bad_entries(&shared);
                eviction(&shared);
            }

            #[apply(test!)]
            #[ignore = "slow: ci/full runs it"]
            fn a_second_runner_gets_all_of_paddle_matrix() {
                paddle_matrix(&Shared::$server());
            }
        }
    )*};
}

on_each!(folder, nginx, minio, casd);

#[track_caller]
fn assert_no_toolchain(runner: &Runner) {
    let areas = runner.sh("ls ../cache/v1").stdout;
    assert!(!["packages", "layers", "roots"].iter().any(|area| areas.contains(area)), "{areas}");
    let (locks, blobs) =
        (runner.sh("cat ../lockfiles/*.lock").stdout, runner.sh("ls ../cache/v1/blobs/*").stdout);
    let fetched: Vec<&str> = blobs.lines().filter(|name| name.len() == 64 && locks.contains(name)).collect();
    assert_eq!(fetched, [""; 0]);
}

fn second_runner(shared: &Shared) {
    let first = shared.admit(Runner::new("one"));
    first.build(&[]).all("built").quietly();
    shared.admit(Runner::new("one")).build(&["lib"]).all("built");
    first.build(&["--push"]).all("pushed").quietly();
    first.build(&["--push"]).all("cached").quietly();

    let second = shared.admit(Runner::bare("one"));
    second.build(&[]).all("pulled").quietly();
    assert_eq!(second.receipt(), first.receipt());
    second.sh("cd hermetic-out/lib/out; test -x tool -a -L link -a -f empty -a ! -x numbers");
    second.hermetic(&["log", "lib"]).succeeds().prints("made the library");
    assert_no_toolchain(&second);
    second.build(&["--offline"]).all("cached");

    shared.admit(Runner::new("two")).build(&[]).all("built").quietly();
}

/// Larger than a gRPC message, and than two of S3's parts.
fn large_file(shared: &Shared) {
    let [first, second] = [Runner::new(""), Runner::bare("")].map(|runner| shared.admit(runner));
    let manifest =
        "lock = 'shell.lock'\n[step.big]\nrun = 'head -c 17000001 /dev/urandom >big'\noutputs = ['big']";
    first.write("hermetic.toml", manifest);
    second.write("hermetic.toml", manifest);
    first.build(&["--push"]).all("pushed").quietly();
    second.build(&[]).all("pulled").quietly();
    assert_eq!(second.receipt(), first.receipt());
}

fn bad_entries(shared: &Shared) {
    let other = shared.admit(Runner::new("other")).build(&["lib", "--push"]).key("lib");
    let other = shared.get(&shared.entry(&other));
    let cases: [(&str, bool, Option<&[u8]>, &str); 5] = [
        ("truncated", true, Some(b"trunc"), ""),
        ("altered", true, Some(b"ALTERED"), ""),
        ("missing", true, None, ""),
        ("swapped", false, Some(&other), "another key's"),
        ("garbled", false, Some(b"<html>\xff"), ""),
    ];
    for (word, in_blob, content, cause) in cases {
        let first = shared.admit(Runner::new(word));
        let key = first.build(&["lib", "--push"]).all("pushed").key("lib");
        shared.set(&if in_blob { shared.blob(word) } else { shared.entry(&key) }, content);

        let second = shared.admit(Runner::new(word));
        let built = second.build(&["lib", "--push"]).all("pushed");
        assert_eq!(built.job("lib")["status"], "built", "{word}");
        // buildbox-casd finds these two by itself, and answers that there is no entry.
        if !(shared.is_grpc() && ["missing", "garbled"].contains(&word)) {
            built.warns(&format!("ignoring the shared cache's entry for `lib` ({key})")).warns(cause);
        }
        assert_eq!(second.receipt(), first.receipt());

        // It also takes no blob that it believes it has.
        if shared.is_grpc() && word == "altered" {
            shared.set(&shared.blob(word), None);
            second.build(&["lib", "--push"]).all("pushed");
        }
        let third = shared.admit(Runner::bare(word));
        third.build(&["lib"]).all("pulled").quietly();
        assert_eq!(third.receipt(), first.receipt());
    }
}

/// The first runner's result is sound in form and wrong in content, as from a machine with bad memory.
fn eviction(shared: &Shared) {
    let first = shared.admit(Runner::new("right"));
    let key = first.build(&["lib"]).key("lib");
    first.write("word", "wrong");
    let wrong = first.build(&["lib"]).key("lib");
    first.sh(&format!("cd ../cache/v1/results; sed s/{wrong}/{key}/ {wrong} >{key}"));
    first.write("word", "right");
    first.build(&["--push"]).all("pushed");

    let victim = shared.admit(Runner::new("right"));
    victim.build(&[]).all("pulled");
    assert_eq!(victim.read("hermetic-out/app/a/app"), "a\nwrong");
    let auditor = shared.admit(Runner::of(crate::fixture::Project::new(super::runner::MANIFEST)));
    auditor.write("word", "right");
    auditor.build(&["lib"]).all("pulled");
    auditor.hermetic(&["verify", "--rebuild"]).exits(3);

    let admin = shared.admit(Runner::bare("right"));
    admin.hermetic(&["cache", "evict", "lib"]).succeeds().prints("not cached");
    admin.hermetic(&["cache", "evict", "lib", "--shared"]).succeeds().prints("evicted from the shared cache");
    admin.hermetic(&["cache", "evict", &key, "--shared"]).succeeds().prints("not cached");
    for runner in [&first, &victim] {
        runner.build(&["--push"]).all("cached").quietly();
    }
    shared.admit(Runner::new("right")).build(&["--push"]).all("pushed").quietly();
    admin.build(&[]).all("pulled");
    assert_eq!(admin.read("hermetic-out/app/a/app"), "a\nright");
}

fn paddle_matrix(shared: &Shared) {
    static BUILDER: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let first = Runner::of(crate::fixture::Project::example("paddle-matrix"));
    // Its results last, so that the four servers cost one build.
    let results = crate::fixture::lasting_cache().join("paddle-matrix-results");
    std::fs::create_dir_all(&results).unwrap();
    let (first, turn) = (shared.admit(first), BUILDER.lock());
    first.hermetic(&["lock"]).succeeds();
    first.sh(&format!("cp -R '{}' ../cache/v1/results", results.display()));
    let jobs = first.build(&["--push"]).all("pushed").quietly().fates().len();
    first.sh(&format!("cp -RT ../cache/v1/results '{}'", results.display()));
    drop(turn);

    let second = shared.admit(Runner::bare(""));
    second.sh(&format!("rm word; cp -RT '{}' .; rm -r hermetic-out", first.dir.display()));
    assert_eq!(second.build(&[]).all("pulled").quietly().fates().len(), jobs);
    assert_eq!(second.receipt(), first.receipt());
    assert_no_toolchain(&second);
}

#[apply(test!)]
fn a_folder_can_be_trimmed_by_age() {
    let shared = Shared::folder();
    let push = |word| shared.admit(Runner::new(word)).build(&["--push"]);
    push("kept");
    push("dropped");
    let (runner, folder) = (shared.admit(Runner::bare("kept")), shared.path("data/cache"));
    runner.sh(&format!("find '{}' -exec touch -d '30 days ago' {{}} +", folder.display()));
    push("kept").all("pulled");
    runner.sh(&format!("find '{}' -type f -mtime +14 ! -name CACHEDIR.TAG -delete", folder.display()));
    runner.build(&[]).all("pulled").quietly();
    push("dropped").all("pushed").quietly();
}
