//! `hermetic cache info` and `gc`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use super::{independent, restock};
use crate::shared_cache::runner::{MANIFEST, Runner};

fn gc(runner: &Runner, size: &str) -> Value {
    // What changed in the tick of the clock in which it starts is spared.
    std::thread::sleep(std::time::Duration::from_millis(20));
    runner.hermetic(&["cache", "gc", "--json", "--max-size", size]).succeeds().json()
}

fn size(runner: &Runner) -> u64 {
    runner.hermetic(&["cache", "info", "--json"]).succeeds().json()["bytes"].as_u64().unwrap()
}

#[apply(test!)]
fn what_was_used_least_recently_goes_first() {
    let runner = Runner::new("");
    runner.write("hermetic.toml", MANIFEST.replace("seq 1000", "head -c 1M /dev/urandom"));
    let build = |word: &str| {
        runner.write("word", word);
        runner.build(&["lib"])
    };
    for word in ["first", "second", "third", "first"] {
        build(word);
    }
    let limit = size(&runner) - (512 << 10);
    let left = gc(&runner, &limit.to_string())["bytes"].as_u64().unwrap();
    assert!(left <= limit && left == size(&runner), "{left} of {limit}");
    runner.hermetic(&["cache", "verify"]).succeeds();
    build("first").all("cached");
    build("third").all("cached");
    build("second").all("built");
}

#[apply(test!)]
fn a_running_command_keeps_its_toolchain_and_afterwards_all_can_go() {
    let runner = independent("w");
    runner.build(&["--offline"]);
    let on_disk: u64 = runner.sh("du -sB1 ../cache | cut -f1").stdout.trim().parse().unwrap();
    assert!(size(&runner).abs_diff(on_disk) < on_disk / 50);

    let script = "echo ready; read go; cat /in/lib/out/deep/* | tr w W";
    let mut shell = runner.command(&["shell", "app/a", "--offline", "--", "sh", "-ec", script]);
    let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(shell.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");
    let trimmed = gc(&runner, "0");
    assert!(trimmed["in_use"] != 0 && trimmed["removed"] != 0, "{trimmed}");
    shell.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(lines.next().unwrap(), "W");
    assert!(shell.wait().unwrap().success());
    runner.build(&["--offline"]).is("cached built built");

    assert_eq!(gc(&runner, "0")["bytes"], 0);
    assert_eq!(
        runner.sh("find ../cache/v1 -type f -size +0 ! -name CACHEDIR.TAG ! -path '*/local/size'").stdout,
        ""
    );
    runner.hermetic(&["build", "--offline"]).exits(4);
    restock(&runner);
    runner.build(&["--offline"]).all("built");
}

#[apply(test!)]
fn builds_are_right_while_the_cache_is_emptied_again_and_again() {
    let (collector, ended) = (Runner::new(""), AtomicBool::new(false));
    let work = || {
        let runner = Runner::new("").with("HERMETIC_CACHE", collector.cache.to_str().unwrap());
        let mut built = 0;
        for word in ["x", "y", "x", "x", "y", "y", "x", "y"] {
            runner.write("word", word).sh("rm -rf hermetic-out");
            built += runner.build(&[]).fates().iter().filter(|&&fate| fate == "built").count();
            assert_eq!(runner.read("hermetic-out/app/b/app"), format!("b\n{word}"));
            runner.receipt();
        }
        built
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !ended.load(Ordering::Relaxed) {
                gc(&collector, "0");
            }
        });
        let built = [scope.spawn(work), scope.spawn(work)].map(|worker| worker.join());
        ended.store(true, Ordering::Relaxed);
        assert!(built.into_iter().map(Result::unwrap).sum::<usize>() >= 6);
    });
    collector.hermetic(&["cache", "verify"]).succeeds();
}

#[apply(test!)]
fn nothing_is_removed_outside_the_versioned_folder_or_through_a_link() {
    let runner = Runner::bare("w");
    runner.write("../cache/notes", "mine").write("../other/root/file", "mine");
    runner.sh("mkdir -p ../cache/v1/blobs; cd ../cache/v1; for at in roots locks blobs/00; do ln -s $OLDPWD/../other $at; done");
    runner.write("../other/lock", "mine");
    gc(&runner, "0");
    assert_eq!(runner.sh("cat ../cache/notes ../other/root/file ../other/lock").stdout, "mineminemine");
}
