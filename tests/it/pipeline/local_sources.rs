//! `--source NAME=DIR`.

use super::submodules::NEW;
use crate::build::{RECEIPT, build, project};
use crate::fixture::Project;
use crate::harness::need;

const MANIFEST: &str = r#"[source.lib]
git = "../lib"
at = "third/lib"
submodules = ["leaf"]
[step.a]
git-info = "lib"
inputs = ["third", "!**/*.md"]
run = 'cd third/lib; echo $GIT_DESCRIBE $(cat f leaf/f) $(find . ! -type d ! -name ".git*" | sort) > /src/out'
outputs = ["out"]
[step.b]
inputs = []
run = ":"
"#;
const MINE: [&str; 2] = ["--source", "lib=../my é lib"];

/// `../my é lib` is a clone of the source, with only the submodule that the manifest asks for.
fn with_checkout() -> Project {
    need(&["git"]);
    let project = project(MANIFEST);
    project.sh(&format!(
        "{NEW} new leaf; mkdir ../lib; echo '*.o' > ../lib/.gitignore; new lib leaf=leaf unused=leaf; git -C ../lib tag v1
        git clone -q ../lib '../my é lib'; git -C '../my é lib' -c protocol.file.allow=always submodule -q update --init leaf"
    ));
    project.hermetic(&["lock"]).succeeds();
    project
}

#[apply(test!)]
fn a_checkout_stands_in_with_its_edits_and_the_pinned_build_comes_back() {
    let project = with_checkout();
    build(&project, &[]);
    let (pinned, receipt, lock) =
        (project.read("hermetic-out/a/out"), project.read(RECEIPT), project.read("hermetic.lock"));
    assert_eq!(build(&project, &MINE), "a:cached b:cached");

    project.sh("cd '../my é lib'; echo patched > f; echo inner > leaf/f; touch new old.o notes.md; ln -s /usr/lib link");
    project.hermetic(&[&["why"], &MINE[..]].concat()).succeeds().prints("file `third/lib/f` changed");
    project
        .hermetic(&[&["shell"], &MINE[..], &["--", "cat", "third/lib/f"]].concat())
        .succeeds()
        .prints("patched");
    assert_eq!(build(&project, &MINE), "a:built b:cached");
    assert_eq!(project.read("hermetic-out/a/out"), "v1-dirty patched inner ./f ./leaf/f ./link ./new\n");
    assert!(project.read(RECEIPT).contains("\"local_sources\": [\n    \"lib\"\n  ]"));
    project.hermetic(&[&["check", "a"], &MINE[..]].concat()).succeeds();
    let key = |more: &[&str]| project.hermetic(&[&["key", "--results"], more].concat()).succeeds().stdout;
    assert_ne!(key(&MINE), key(&[]));

    project.hermetic(&["build", "b"]).succeeds().says("removed the outputs of `a`");
    assert_eq!(build(&project, &[]), "a:cached b:cached");
    assert_eq!(
        (project.read("hermetic-out/a/out"), project.read(RECEIPT), project.read("hermetic.lock")),
        (pinned, receipt, lock)
    );
}

#[apply(test!)]
fn no_audit_takes_it_for_the_pinned_build() {
    need(&["ssh-keygen"]);
    let project = with_checkout();
    project.sh("echo patched > '../my é lib/f'; ssh-keygen -q -t ed25519 -N '' -f ../key");
    build(&project, &MINE);
    let audits: [&[&str]; 5] = [
        &["verify"],
        &["verify", "--rebuild"],
        &["attest", "--key", "../key", "-o", "../signed.json"],
        &["bundle", "--thin", "-o", "../bundle.tar"],
        &["sbom"],
    ];
    for audit in audits {
        project.hermetic(audit).exits(3).says("no build of the pinned sources");
    }
    project.write(RECEIPT, project.read(RECEIPT).replace("\"lib\"\n", ""));
    for audit in &audits[1..] {
        project.hermetic(audit).exits(3);
    }
}

#[apply(test!)]
fn it_may_lie_at_the_source_s_own_place_and_needs_no_server() {
    let project = with_checkout();
    project.sh("mkdir third; git clone -q ../lib third/lib; echo here > third/lib/f");
    let here = ["build", "--source", "lib=third/lib"];
    project.hermetic(&here).exits(2).says("the submodule `third/lib/leaf` is not checked out");
    project.sh("git -C third/lib -c protocol.file.allow=always submodule -q update --init; rm -rf ../lib ../cache/v1/results");
    project.hermetic(&here).succeeds().says("not from its pin");
    assert_eq!(project.read("hermetic-out/a/out"), "v1-dirty here leaf ./f ./leaf/f\n");
}

#[apply(test!)]
fn a_wrong_name_or_folder_is_refused() {
    let project = with_checkout();
    project.write("../plain/f", "");
    for (value, message) in [
        ("lob=.", "did you mean `lib`?"),
        ("lib=../nowhere", "cannot open ../nowhere"),
        ("lib=hermetic.toml", "Not a directory"),
        ("lib", "expected NAME=DIR"),
        ("lib=../plain", "`git-info` needs a git checkout"),
    ] {
        project.hermetic(&["build", "--source", value]).exits(2).says(message);
    }
    project.hermetic(&[&["plan"], &MINE[..], &MINE[..]].concat()).exits(2).says("given twice");
}
