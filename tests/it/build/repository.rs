//! `git = true`. The step hands its whole `/src` back, and the host's git is asked about that.

use super::{build, project};
use crate::fixture::Project;
use crate::harness::need;

const STEP: &str = "[step.a]\ngit = true\ninputs = ['!unseen']\nnormalize = false\n\
                    run = 'tar --sort=name -cf /tmp/src.tar .; mv /tmp/src.tar .'\noutputs = ['src.tar']";

/// `script` has `commit MESSAGE`, and starts after a first commit that holds a secret.
fn repository(init: &str, script: &str) -> Project {
    need(&["git"]);
    let project = project(STEP);
    project.sh(&format!(
        "git init -q -b main {init}; git remote add origin https://name:hush@example.org/x
        commit() {{ export GIT_COMMITTER_DATE=\"$((1700000000 + (tick += 1))) +0000\"; git add -A; git commit -q --allow-empty -m \"$1\"; }}
        echo hush > secret; commit hush; rm secret
        mkdir 'é f'; echo one > 'é f/text'; echo two > two; echo > unseen; touch tool; chmod +x tool; ln -s two link
        commit second; {script}"
    ));
    project
}

/// What `script` prints in the step's `/src`.
fn seen(project: &Project, script: &str) -> String {
    build(project, &[]);
    let archive = project.path("hermetic-out/a/src.tar");
    let copy = tempfile::tempdir().unwrap();
    let (archive, copy) = (archive.display(), copy.path().display());
    project.sh(&format!("cd '{copy}'; tar --no-same-owner -xf '{archive}'; {script}")).stdout
}

const ABOUT: &str = "git rev-parse HEAD; git log -1; git describe --tags --dirty --always; git ls-files; git archive HEAD | cksum";

#[apply(test!)]
fn at_a_tag_it_has_the_commit_and_nothing_else_and_every_clone_gives_the_same() {
    for format in ["sha1", "sha256"] {
        let project =
            repository(&format!("--object-format={format}"), "git tag -am release v1.2.0; git tag latest");
        let asked = ABOUT.replace("log -1", "log -1 --no-decorate");
        assert_eq!(
            seen(&project, &format!("git diff-index --quiet HEAD; git fsck; {asked}")),
            project.sh(&asked).stdout
        );
        assert_eq!(seen(&project, "git status --porcelain; grep -rl hush . || true"), "");
        project.sh("git clone -q --depth 1 file://$PWD ../clone; rm -rf .git; mv ../clone/.git .; git checkout -qb other");
        assert_eq!(build(&project, &[]), "a:cached");
    }
}

#[apply(test!)]
fn after_a_tag_it_counts_the_commits_as_the_checkout_does() {
    let project = repository(
        "",
        "git branch early; commit a; git branch late; commit b; commit c; git tag v1; commit d
        for side in early late; do
            git checkout -q $side; commit $side; git checkout -q main; git merge -q --no-ff --no-edit $side
        done; git tag nightly HEAD^",
    );
    let asked = "git describe --tags --long --match 'v*'; git describe --tags; git rev-list --count v1..HEAD";
    assert_eq!(seen(&project, asked), project.sh(asked).stdout);
    project.sh("git clone -q --depth 1 file://$PWD ../clone; rm -rf .git; mv ../clone/.git .");
    project.hermetic(&["build"]).exits(2).says("git fetch --unshallow");
}

#[apply(test!)]
fn edits_are_edits_and_converted_line_ends_are_not() {
    let project = repository(
        "",
        "git config core.autocrlf true; rm two; git checkout -q two; grep -q \"$(printf '\\r')\" two",
    );
    assert_eq!(seen(&project, "git status --porcelain"), "");
    project.sh(
        "echo uno > 'é f/text'; echo longer > two; rm link; chmod -x tool; touch added new; git add added",
    );
    let status = "git describe --always --dirty | cut -c8-; git status --porcelain -z | tr '\\0' '|'; git diff é*/text | tail -n 2";
    assert_eq!(
        seen(&project, status),
        "-dirty\n A added| D link| M tool| M two| M é f/text|?? new|-one\n+uno\n"
    );
}

#[apply(test!)]
fn a_project_in_a_folder_of_the_repository_is_the_top() {
    let mut project = repository("", "mkdir part; mv two hermetic.toml part; commit moved; git tag v2");
    let expected = project.sh("git rev-parse HEAD").stdout + "v2\nhermetic.toml\ntwo\n";
    project.dir.push("part");
    assert_eq!(
        seen(&project, "git rev-parse HEAD; git describe --tags --dirty; git archive HEAD | tar t"),
        expected
    );
}

#[apply(test!)]
fn a_clone_and_a_bundle_rebuild_it_and_a_tarball_cannot() {
    let project = repository("", "git tag v1");
    build(&project, &[]);
    project.hermetic(&["verify", "--rebuild", "--strict"]).succeeds();
    project.hermetic(&["bundle", "--thin", "-o", "../bundle.tar"]).succeeds();
    project.sh("git tag -d v1");
    project.hermetic(&["verify", "--rebuild"]).exits(3).says(".git/refs/tags/v1");
    project.sh("rm -rf .git");
    project
        .hermetic(&["build"])
        .exits(2)
        .says("step `a` has `git = true`: the project is not in a git work tree");
    project
        .hermetic(&["verify", "--bundle", "../bundle.tar", "--rebuild"])
        .succeeds()
        .prints("the bundle's `.git`");
}
