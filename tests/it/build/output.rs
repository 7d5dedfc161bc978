//! The output folder.

use super::{COPIED, RECEIPT, build, copying, project};
use crate::harness::need;

#[apply(test!)]
fn patterns_choose_the_artifacts_and_sha256sum_accepts_them() {
    let project = project(
        r#"[step.a]
run = '''
mkdir -p build/deep include/sub
touch build/x.so build/x_test.so build/deep/y.so include/sub/x.h "include/a b\\c" "include/$(printf 'new\nline')"
echo '#!/bin/sh' > tool; chmod 700 tool; ln -s x.so build/link.so
'''
outputs = ["build/*.so", "include", "tool", "!build/*_test.so"]
optional-outputs = ["build/*.map"]"#,
    );
    build(&project, &[]);
    let listing = project.sh("cd hermetic-out; sha256sum --quiet -c SHA256SUMS; cd a; find . ! -type d -printf '%y %m %P,' | tr ',\n' '\n?' | LC_ALL=C sort");
    assert_eq!(
        listing.stdout,
        "f 644 build/x.so\nf 644 include/a b\\c\nf 644 include/new?line\nf 644 include/sub/x.h\nf 755 tool\nl 777 build/link.so\n"
    );
    assert!(!project.path("build").exists(), "the checkout was written");
}

#[apply(test!)]
fn the_receipt_holds_nothing_of_the_run() {
    let project = copying("one");
    build(&project, &[]);
    let receipt: serde_json::Value = serde_json::from_str(&project.read(RECEIPT)).unwrap();
    let keys = |value: &serde_json::Value| {
        value.as_object().unwrap().keys().cloned().collect::<std::collections::BTreeSet<_>>()
    };
    assert!(keys(&receipt["jobs"][0]).iter().eq(["action", "action_id", "artifacts", "matrix", "name"]));
    let artifact = &receipt["jobs"][0]["artifacts"][0];
    assert_eq!(artifact["digest"], "sha256:7692c3ad3540bb803c020b3aee66cd8887123234ea0c6e7143c0add73ff431ed");
    assert_eq!((&artifact["path"], &artifact["size"]), (&"copy/out".into(), &3.into()));

    build(&project, &[]);
    let observed: serde_json::Value =
        serde_json::from_str(&project.read("hermetic-out/observations.json")).unwrap();
    assert_eq!(observed["jobs"]["copy"]["cached"], true);
}

#[apply(test!)]
fn a_tampered_output_is_put_right() {
    let project = copying("one");
    build(&project, &[]);
    let receipt = project.read(RECEIPT);
    std::thread::sleep(std::time::Duration::from_millis(2200));
    for tamper in [
        "touch -r copy/out ../../time; printf ONE | dd of=copy/out conv=notrunc status=none; touch -r ../../time copy/out",
        "chmod +x copy/out",
        "rm copy/out; ln -s ../../in copy/out",
        "rm -r copy",
        "echo > SHA256SUMS",
        "echo > receipt.json",
    ] {
        build(&project, &[]);
        project.sh(&format!("cd hermetic-out; {tamper}"));
        assert_eq!(build(&project, &[]), "copy:cached");
        project.sh("cd hermetic-out; sha256sum -c SHA256SUMS; test ! -x copy/out; test ! -L copy/out");
        assert_eq!((project.read(COPIED), &project.read(RECEIPT)), ("one".to_owned(), &receipt), "{tamper}");
    }
}

#[apply(test!)]
fn output_folders_stand_side_by_side_and_are_no_source() {
    need(&["git"]);
    let project = copying("one");
    project.sh("git init -q; git add .; git commit -qm first");
    assert_eq!(build(&project, &["--out", "out, à: 1"]), "copy:built");
    assert_eq!(build(&project, &[]), "copy:cached");
    assert_eq!(project.read("out, à: 1/receipt.json"), project.read(RECEIPT));
    assert_eq!(project.sh("git status --porcelain").stdout, "");
    project.sh("rm -rf .git");
    assert_eq!(build(&project, &[]), "copy:cached");
    project.hermetic(&["build", "--out", "."]).exits(2).says("would hold the project itself");
}
