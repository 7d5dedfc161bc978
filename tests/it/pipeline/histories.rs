//! `history = true`: cloning a pinned source inside a step.

use super::submodules::NEW;
use crate::build::mistakes::refused;
use crate::build::{RECEIPT, build, manifest};
use crate::conformance::Runtime;
use crate::fixture::{Project, run};
use crate::harness::need;

/// No server answers here: git on the host is told to take `../NAME` for `SERVER/NAME`.
const SERVER: &str = "https://example.org/group";

/// Each commit has the same id in every run. `edit TEXT` changes a long file a little, and commits.
const FIXED: &str = r#"export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'
edit() { echo $1 > f; mkdir -p a/b; { seq 20000; echo $1; seq 300; } > a/b/long; git add .; git commit -qm $1; }
"#;

/// `lib` has the submodule `leaf`. Its branch `main` has five commits, with a merge, and `later` has one more.
fn upstream(project: &Project, format: &str) {
    need(&["git"]);
    project.write(
        "../gitconfig",
        format!("[url \"{}/\"]\ninsteadOf = {SERVER}/\n", project.outside("").display()),
    );
    project.sh(&format!(
        "export GIT_DEFAULT_HASH={format}; {FIXED}{NEW} new leaf; git -C ../leaf tag leaf-1; new lib leaf=leaf; cd ../lib
        git tag light; git branch side; edit two; git tag -am release v1.0
        git checkout -q side; ln -s f link; git add .; git commit -qm side; git checkout -q main; git merge -q --no-edit side
        edit three; git checkout -qb later; edit four; git tag v2.0; git checkout -q main
        ln -s lib ../lib.git"
    ));
}

fn hermetic(project: &Project, args: &[&str]) -> crate::fixture::Output {
    run(project.command(args).env("GIT_CONFIG_GLOBAL", project.outside("gitconfig")))
}

/// A project whose toolchain `t.lock` has git.
fn with_git(format: &str) -> Project {
    let project = Project::new("");
    let definition = "[conda]\nbase = ['sysroot_linux-64=2.17', 'bash', 'coreutils', 'sed', 'git']";
    project.write("t.toml", definition).hermetic(&["lock", "t.toml"]).succeeds();
    upstream(&project, format);
    project
}

fn write_step(project: &Project, sources: &str, script: &str) {
    let step = format!(
        "[step.a]\ninputs = []\noutputs = ['out']\nrun = '''\nexec > out; cd /tmp; url={SERVER}\n{script}'''\n"
    );
    let lib = format!("[source.lib]\ngit = '{SERVER}/lib.git'\nhistory = true");
    project.write("hermetic.toml", format!("lock = 't.lock'\n{lib}\n{sources}\n{step}"));
}

#[apply(test!)]
fn a_step_clones_the_address_in_every_way_up_to_the_pinned_commit() {
    for (format, runtime) in [("sha1", Runtime::Docker), ("sha256", Runtime::Native)] {
        let project = with_git(format);
        write_step(
            &project,
            "",
            "git clone -q --recurse-submodules $url/lib.git c; git -C c fsck --strict >&2; git -C c fetch -q
            git -C c rev-list --count HEAD; git -C c describe --abbrev=0; git -C c branch; cat c/f c/leaf/f
            git -C c/leaf describe --tags
            git clone -q --mirror $url/lib m; git -C m config remote.origin.url
            git clone -q --depth 1 --branch v1.0 $url/lib/ s; cat s/f
            git ls-remote $url/lib.git/ | cut -f2
            git -C c verify-pack /.hermetic/git/*/*/objects/pack/*.idx",
        );
        hermetic(&project, &["lock"]).succeeds();
        runtime.runner().hermetic(&project, &["build", "--offline"]).succeeds();
        assert_eq!(
            project.read("hermetic-out/a/out"),
            format!(
                "5\nv1.0\n* main\nthree\nleaf\nleaf-1\n{SERVER}/lib\ntwo\n\
                 HEAD\nrefs/heads/main\nrefs/tags/light\nrefs/tags/v1.0\nrefs/tags/v1.0^{{}}\n"
            )
        );
    }
}

#[apply(test!)]
fn two_sources_share_an_address_and_a_step_with_a_network_still_reaches_its_neighbours() {
    let project = with_git("sha1");
    let other = format!("rev = 'v1.0'\n[source.new]\ngit = '{SERVER}/lib'\nrev = 'later'\nhistory = true");
    let script = "git clone -q $url/lib c; cat c/f; git -C c show origin/later:f; git ls-remote --get-url $url/lib-extras
        git ls-remote --get-url $url/lib.js";
    write_step(&project, &other, script);
    project.write("hermetic.toml", project.read("hermetic.toml") + "network = true");
    hermetic(&project, &["lock"]).succeeds();
    build(&project, &[]);
    assert_eq!(
        project.read("hermetic-out/a/out"),
        format!("two\nfour\n{SERVER}/lib-extras\n{SERVER}/lib.js\n")
    );
}

#[apply(test!)]
fn a_local_checkout_is_cloned_with_its_edits_and_without_a_private_key() {
    need(&["ssh-keygen"]);
    let project = with_git("sha1");
    write_step(
        &project,
        "",
        "git clone -q --recurse-submodules -b main $url/lib c; cd c; cat f leaf/f new; git log -1 --format=%s; echo *",
    );
    hermetic(&project, &["lock"]).succeeds();
    project.sh("git -c protocol.file.allow=always clone -q --recurse-submodules ../lib ../mine; cd ../mine
        git checkout -qb try; echo patched > f; echo added > new; echo inner > leaf/f; git rm -q link
        ssh-keygen -q -t ed25519 -N '' -f key; echo key.pub >> .git/info/exclude");
    let status = || project.sh("git -C ../mine status --porcelain; git -C ../mine count-objects").stdout;
    let before = status();
    assert_eq!(build(&project, &["--source", "lib=../mine"]), "a:built");
    assert_eq!(
        project.read("hermetic-out/a/out"),
        "patched\ninner\nadded\nUncommitted edits\na f leaf new\n"
    );
    assert_eq!(build(&project, &["--source", "lib=../mine"]), "a:cached");
    assert_eq!(status(), before);
    // The step has none of the source's files, so only the history tells this build from the pinned one.
    project.write(RECEIPT, project.read(RECEIPT).replace("\"lib\"\n", ""));
    project.hermetic(&["verify", "--source"]).exits(3).says("/.hermetic/git");
    project.hermetic(&["why"]).succeeds().prints("mount `/.hermetic/git/lib-");
}

/// With no git in the step, which only lists what it gets.
fn listing_the_mount() -> Project {
    let step = "[step.a]\ninputs = []\nrun = 'find /.hermetic/git -type f -exec sha256sum {} + | sort > out'\noutputs = ['out']";
    let project =
        Project::new(&manifest(&format!("[source.lib]\ngit = '{SERVER}/lib'\nhistory = true\n{step}")));
    upstream(&project, "sha1");
    hermetic(&project, &["lock", "--cache-dir", "../locker-cache"]).succeeds();
    project
}

#[apply(test!)]
fn the_bytes_stay_whatever_the_server_gains_and_a_bundle_holds_them() {
    let project = listing_the_mount();
    let lock = project.read("hermetic.lock");
    // Released locks hold such digests, so this one may never change.
    assert!(lock.contains("[source.lib.history]\ntree = \"sha256:71c68d0d0e87a0a0137a6eb93f716c87bf300b0b669c204a8d9312ef8b4439e9\""), "{lock}");
    project.sh(&format!(
        "{FIXED} cd ../lib; git tag newer HEAD^; git tag -f light HEAD; edit five; git branch -m trunk
        git -c core.compression=1 repack -qadf --depth=1"
    ));
    hermetic(&project, &["lock"]).succeeds().says("up to date");
    hermetic(&project, &["build"]).succeeds();
    hermetic(&project, &["verify", "--rebuild"]).succeeds();
    hermetic(&project, &["bundle", "-o", "../bundle.tar"]).succeeds();
    project.sh("rm -rf ../lib ../leaf");
    project.hermetic(&["verify", "--bundle", "../bundle.tar", "--rebuild", "--offline"]).succeeds();
}

#[apply(test!)]
fn a_history_that_cannot_be_had_or_was_edited_is_refused() {
    let project = listing_the_mount();
    let lock = project.read("hermetic.lock");
    let [first, later] =
        ["light", "later"].map(|name| project.sh(&format!("git -C ../lib rev-parse {name}")).stdout);
    project.write("hermetic.lock", lock.replace(first.trim(), later.trim()));
    hermetic(&project, &["build"]).exits(3).says("the tag \"light\" is not in its history");
    project.write("hermetic.lock", lock.replace(first.trim(), "--all"));
    hermetic(&project, &["build"]).exits(3).says("its history does not fit");
    project.write("hermetic.lock", &lock).sh("git clone -q --depth 1 --no-local ../lib ../shallow
        git -C ../shallow -c protocol.file.allow=always submodule -q update --init");
    project.hermetic(&["build", "--source", "lib=../shallow"]).exits(4).says("is a shallow clone");
    project.sh("cd ../lib; git tag -d v1.0; git gc -q --prune=now");
    hermetic(&project, &["build"]).exits(4).says("no longer has the pinned tag \"v1.0\"");
    refused("[source.a]\ngit = '../a'\nhistory = true\n[step.a]\nrun = ':'", "3:7", "a relative path");
    refused("[source.a]\nurl = 'a'\nhistory = true\n[step.a]\nrun = ':'", "2:9", "`history` has no meaning");
}
