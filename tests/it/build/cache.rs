//! What is a hit, and what is a miss.

use std::fs;

use super::{COPIED, COPY, RECEIPT, build, copying, manifest, project};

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
fn every_change_to_the_source_is_a_miss() {
    let project = copying("one");
    project.sh("mkdir lib; echo a > lib/a; ln -s a lib/link");
    build(&project, &[]);
    for change in [
        "echo two > in",
        "chmod +x in",
        "touch empty",
        "mv lib/a lib/b",
        "ln -sf b lib/link",
        "rm lib/link; printf b > lib/link",
        "rm lib/b; mkdir lib/b; echo a > lib/b/b",
        "rm -r lib",
    ] {
        project.sh(change);
        assert_eq!(build(&project, &[]), "copy:built", "{change}");
    }
}

#[apply(test!)]
fn every_change_to_the_step_or_its_toolchain_is_a_miss() {
    let project = copying("one");
    build(&project, &[]);
    for changed in [
        COPY.replace("cp in out", "cp  in out"),
        COPY.replace("['out']", "['out', 'in']"),
        format!("{COPY}env.A = '1'"),
        format!("{COPY}env.A = '2'"),
        format!("[env]\nB = ''\n{COPY}"),
        format!("{COPY}optional-outputs = ['map']"),
        format!("{COPY}normalize = false"),
        format!("{COPY}host-specific = true"),
        format!("{COPY}lock = 'gcc7.lock'"),
    ] {
        project.write("hermetic.toml", manifest(&changed));
        assert_eq!(build(&project, &[]), "copy:built", "{changed}");
    }
}

#[apply(test!)]
fn what_cannot_shape_the_outputs_is_no_miss() {
    let project = project(&format!("{COPY}inputs = ['in']"));
    project.write("in", "one");
    build(&project, &[]);
    project.write("notes", "not an input");
    project.write(
        "hermetic.toml",
        manifest(&format!("# A comment.\n{COPY}inputs = ['i*']\ntimeout = 600\nretries = 1")),
    );
    assert_eq!(build(&project, &["-j", "7", "--offline"]), "copy:cached");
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

#[apply(test!)]
fn a_damaged_result_is_made_anew() {
    // No other test has this content, so the blob can be damaged in the shared store.
    let content = format!("{:?} {}", std::time::SystemTime::now(), std::process::id());
    let project = copying(&content);
    let summary = project.hermetic(&["build", "--json"]).succeeds().json();
    let hex = summary["jobs"][0]["artifacts"][0]["digest"].as_str().unwrap().trim_start_matches("sha256:");
    let blob = project.cache.join(format!("v1/blobs/{}/{hex}", &hex[..2]));

    let flip = || fs::remove_file(&blob).and_then(|()| fs::write(&blob, "x".repeat(content.len()))).unwrap();
    let lose = || fs::remove_file(&blob).unwrap();
    let garble = || drop(project.sh("for record in ../cache/v1/results/*; do echo '{' > $record; done"));
    for damage in [&flip as &dyn Fn(), &lose, &garble] {
        damage();
        project.sh("rm -r hermetic-out");
        assert_eq!(build(&project, &[]), "copy:built");
        assert_eq!(project.read(COPIED), content);
    }
}

#[apply(test!)]
fn one_key_s_record_is_not_taken_for_another_s() {
    let project = copying("one");
    build(&project, &[]);
    project.sh("mv ../cache/v1/results/* ../one; printf two > in");
    build(&project, &[]);
    project.sh("cp ../one ../cache/v1/results/*");
    assert_eq!(build(&project, &[]), "copy:built");
    assert_eq!(project.read(COPIED), "two");
}
