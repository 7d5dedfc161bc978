//! A `hermetic.lock` whose parts do not belong together, and sources as real servers hold them.

use std::net::TcpListener;

use crate::build::build;
use crate::engine::tiny;
use crate::fixture::Project;
use crate::harness::need;

const MADE: &str = "hermetic-out/main/made";

/// Pins `source`, and gives the text of the lock.
fn pin(project: &Project, source: &str) -> String {
    tiny::set_step(project, &format!("run = 'cat lib/* >made'\n[source.lib]\n{source}"));
    project.hermetic(&["lock"]).succeeds();
    project.read("hermetic.lock")
}

/// The commits of `../lib` and the archives `../old.tar` and `../new.tar` hold "old" and "new".
fn with_two_versions() -> Project {
    need(&["git"]);
    let project = tiny::project("run = ':'");
    project.sh("git init -q ../lib; cd ../lib; for v in old new; do echo $v >v; git add v; git commit -qm $v; git tag $v; tar -cf ../$v.tar v; done");
    project
}

/// `new`, with the lines that start with one of `keys` taken from `old`.
fn mismerge(old: &str, new: &str, keys: &[&str]) -> String {
    let line = |(old, new): (&str, &str)| {
        format!("{}\n", if keys.iter().any(|key| old.starts_with(key)) { old } else { new })
    };
    old.lines().zip(new.lines()).map(line).collect()
}

#[apply(test!)]
fn a_pin_that_contradicts_itself_is_refused_cached_or_not() {
    let project = with_two_versions();
    let said = |script: &str| project.sh(script).stdout.trim().to_owned();
    let git = |v: &str| format!("git = '../lib'\nrev = '{}'", said(&format!("git -C ../lib rev-parse {v}")));
    let url = |v: &str| {
        format!("url = '../{v}.tar'\nsha256 = '{}'", said(&format!("sha256sum <../{v}.tar | cut -c-64")))
    };
    for (old, new, keys) in [
        (git("old"), git("new"), &["tree"][..]),
        (git("old"), git("new"), &["tree", "commit"]),
        (url("old"), url("new"), &["tree"]),
        (url("old"), url("new"), &["tree", "digest"]),
    ] {
        let old = pin(&project, &old);
        build(&project, &[]);
        let new = pin(&project, &new);
        build(&project, &[]);
        project.write("hermetic.lock", mismerge(&old, &new, keys));
        for command in
            [&["build"][..], &["lock"], &["--cache-dir", "../empty", "build"], &["verify", "--source"]]
        {
            project.hermetic(command).exits(3).says("source `lib`: its pin in hermetic.lock is wrong");
        }
        project.sh("rm -r hermetic.lock ../empty");
    }
}

#[apply(test!)]
fn a_pin_that_was_checked_once_needs_no_server() {
    let project = with_two_versions();
    let old = pin(&project, "git = '../lib'\nrev = 'old'");
    let new = pin(&project, "git = '../lib'\nrev = 'new'");
    project.sh("rm -rf ../lib");
    assert!(!project.hermetic(&["build"]).succeeds().stderr.contains("warning"));
    project.hermetic(&["verify", "--rebuild"]).succeeds();
    project.hermetic(&["cache", "verify"]).succeeds();
    project.write("hermetic.lock", mismerge(&old, &new, &["tree"])).hermetic(&["build"]).exits(4);
}

#[apply(test!)]
fn a_cache_with_no_record_of_a_pin_serves_builds_and_not_audits() {
    let project = with_two_versions();
    pin(&project, "git = '../lib'");
    project.sh("rm -rf ../lib ../cache/v1/results");
    project.hermetic(&["build"]).succeeds().says("cannot be checked against its pin");
    assert_eq!(project.read(MADE), "new\n");
    project.hermetic(&["verify", "--source"]).exits(4);
}

#[apply(test!)]
fn the_hash_of_an_annotated_tag_stands_for_its_commit() {
    let project = with_two_versions();
    let tag = project.sh("cd ../lib; git tag -am v1 v1 old; git rev-parse v1").stdout;
    pin(&project, &format!("git = '../lib'\nrev = '{}'", tag.trim()));
    project.hermetic(&["--cache-dir", "../empty", "build"]).succeeds();
    assert_eq!(project.read(MADE), "old\n");
}

#[apply(test!)]
fn names_that_are_not_utf8_reach_the_step_as_they_are() {
    need(&["git"]);
    let project = tiny::project("run = ':'");
    project
        .sh(r#"git init -q ../lib; cd ../lib; name=$(printf 'caf\351'); echo text >$name; ln -s $name link
        git add .; git commit -qm one; tar -cf ../lib.tar *"#);
    for source in ["git = '../lib'", "url = '../lib.tar'"] {
        tiny::set_step(
            &project,
            &format!("run = '''cat lib/link lib/$(printf 'caf\\351') >made'''\n[source.lib]\n{source}"),
        );
        for command in
            ["lock", "build --no-cache", "bundle -o ../b.tar", "verify --bundle ../b.tar --rebuild"]
        {
            project.hermetic(&Vec::from_iter(command.split(' '))).succeeds();
        }
        assert_eq!(project.read(MADE), "text\ntext\n");
    }
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_silent_git_server_is_passed_over_for_its_mirror() {
    let project = with_two_versions();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    pin(&project, &format!("git = 'git://{}/lib'\nmirrors = ['../lib']", silent.local_addr().unwrap()));
    build(&project, &[]);
    assert_eq!(project.read(MADE), "new\n");
}
