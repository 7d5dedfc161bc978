//! What is a hit, and what is a miss.

use super::{COPIED, RECEIPT, build, copying, project};

#[apply(test!)]
fn an_unchanged_step_is_cached_from_any_path_umask_and_mtime() {
    let first = copying("one");
    first.write("tool", "#!/bin/sh\n").sh("chmod 755 tool");
    assert_eq!(build(&first, &[]), "copy:built");
    assert_eq!(build(&first, &[]), "copy:cached");

    first.sh("umask 077; mkdir ../other; cp in tool hermetic.toml ../other; touch -d 2001-02-03 ../other/*");
    assert_eq!(build(&first, &["-C", "../other"]), "copy:cached");
    assert_eq!(first.read("../other/hermetic-out/receipt.json"), first.read(RECEIPT));
    assert_eq!(first.read("../other/hermetic-out/copy/out"), "one");
}

#[apply(test!)]
fn an_edit_that_keeps_size_and_mtime_rebuilds() {
    let project = copying("000");
    project.sh("touch -d 2001-02-03 in");
    // The pause makes the stamp old enough to be trusted; the other rounds edit within one clock tick.
    for (round, pause) in [2200, 0, 0, 0].into_iter().enumerate() {
        std::thread::sleep(std::time::Duration::from_millis(pause));
        build(&project, &[]);
        project.sh(&format!("printf 11{round} | dd of=in conv=notrunc status=none; touch -d 2001-02-03 in"));
        assert_eq!(build(&project, &[]), "copy:built");
        assert_eq!(project.read(COPIED), format!("11{round}"));
    }
}

#[apply(test!)]
fn no_cache_runs_the_step_and_replaces_its_result() {
    let project = project("[step.now]\nrun = 'date +%N%s > out'\noutputs = ['out']");
    build(&project, &[]);
    let first = project.read("hermetic-out/now/out");
    assert_eq!(build(&project, &["--no-cache"]), "now:built");
    let second = project.read("hermetic-out/now/out");
    assert_ne!(first, second);
    assert_eq!(build(&project, &[]), "now:cached");
    assert_eq!(project.read("hermetic-out/now/out"), second);
}
