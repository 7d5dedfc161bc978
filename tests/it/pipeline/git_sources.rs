//! Sources pinned to a commit.

use super::submodules::NEW;
use crate::build::mistakes::refused;
use crate::build::{build, manifest, project};
use crate::fixture::{Project, run};
use crate::harness::need;

const LIST: &str = r#"[step.a]
git-info = "lib"
run = '{ echo $GIT_DESCRIBE; find third_party ! -type d ! -name .gitmodules -printf "%m %p\n" | sort -k2; cat third_party/lib/lib.c; } > out'
outputs = ["out"]
"#;

fn source(rev: &str) -> String {
    format!("[source.lib]\ngit = '../up stream/lib'\nrev = '{rev}'\nat = 'third_party/lib'\n{LIST}")
}

/// `lib` is tagged `v1` and has the submodule `mid`, which has `leaf`.
fn with_repositories(rev: &str) -> Project {
    need(&["git"]);
    let project = project(&source(rev));
    project.sh(r#"mkdir "../up stream"; cd "../up stream"; inner=
        for name in leaf mid lib; do
            git init -qb main $name; cd $name; echo one > $name.c
            test -z "$inner" || git -c protocol.file.allow=always submodule -q add ../$inner $inner
            git add .; git commit -qm first; cd ..; inner=$name
        done
        cd lib; touch configure; chmod +x configure; git add .; git commit -qm second; git tag -am v1 v1"#);
    project
}

fn move_main(project: &Project) {
    project.sh(r#"cd "../up stream/lib"; echo two > lib.c; git commit -qam third"#);
}

#[apply(test!)]
fn a_tag_is_pinned_with_nested_submodules() {
    let project = with_repositories("v1");
    project.hermetic(&["build"]).exits(2).says("hermetic.lock is stale").says("run `hermetic lock`");
    project.hermetic(&["lock"]).succeeds();
    build(&project, &[]);
    assert_eq!(
        project.read("hermetic-out/a/out"),
        "v1\n755 third_party/lib/configure\n644 third_party/lib/lib.c\n644 third_party/lib/mid/leaf/leaf.c\n644 third_party/lib/mid/mid.c\none\n"
    );
    assert!(!project.path("third_party").exists());
}

#[apply(test!)]
fn a_branch_that_moves_changes_nothing_until_an_update() {
    let project = with_repositories("main");
    project.hermetic(&["lock"]).succeeds();
    let lock = project.read("hermetic.lock");
    move_main(&project);
    project.hermetic(&["lock"]).succeeds().says("up to date");
    assert_eq!(project.read("hermetic.lock"), lock);
    build(&project, &[]);
    assert!(project.read("hermetic-out/a/out").ends_with("one\n"));

    project.hermetic(&["lock", "--update"]).succeeds();
    build(&project, &[]);
    let out = project.read("hermetic-out/a/out");
    assert!(out.starts_with("v1-1-g") && out.ends_with("two\n"), "{out}");
}

#[apply(test!)]
fn a_changed_request_makes_the_lock_stale() {
    let project = with_repositories("v1");
    project.hermetic(&["lock"]).succeeds();
    project.write("hermetic.toml", manifest(&source("main")));
    project
        .hermetic(&["build"])
        .exits(2)
        .says("`lib` has changed since it was pinned")
        .says("hermetic.toml:5:");
    project.write("hermetic.toml", manifest("[step.a]\nrun = ':'"));
    project.hermetic(&["build"]).exits(2).says("no longer asks for");
    project.write("hermetic.toml", manifest(&source("v2")));
    project.hermetic(&["lock"]).exits(2).says("has no branch, tag or commit `v2`");
}

#[apply(test!)]
fn an_empty_cache_fetches_the_pinned_commit_from_a_mirror_and_checks_it() {
    let project = with_repositories("main");
    project.write("../locker/hermetic.toml", project.read("hermetic.toml"));
    // Content that no earlier run has left in the shared store.
    project.sh(r#"cd "../up stream/lib"; echo $PWD > lib.c; git commit -qam unique"#);
    project.hermetic(&["-C", "../locker", "lock", "--cache-dir", "../locker-cache"]).succeeds();
    move_main(&project);
    project.sh(r#"cp ../locker/hermetic.lock .; mv "../up stream" ../mirror"#);
    project.hermetic(&["build"]).exits(4).says("source `lib`");

    project.write(
        "hermetic.toml",
        manifest(&source("main").replace("at =", "mirrors = ['../mirror/lib']\nat =")),
    );
    let lock = project.read("hermetic.lock");
    let tree = lock.lines().find(|line| line.starts_with("tree = ")).unwrap();
    project.write("hermetic.lock", lock.replace(tree, &format!("tree = 'sha256:{}'", "0".repeat(64))));
    project.hermetic(&["build"]).exits(3).says("not the pinned ones");

    project.write("hermetic.lock", &lock).hermetic(&["fetch"]).succeeds();
    project.sh("rm -rf ../mirror");
    build(&project, &["--offline"]);
    assert!(project.read("hermetic-out/a/out").ends_with("/up stream/lib\n"));
}

#[apply(test!)]
fn a_source_may_not_land_on_a_file_of_the_project() {
    let project = with_repositories("v1");
    project.hermetic(&["lock"]).succeeds();
    project.write("third_party/lib/mine.c", "");
    project
        .hermetic(&["build"])
        .exits(2)
        .says("would land on `third_party/lib/mine.c`")
        .says("hermetic.toml:5:6");
}

#[apply(test!)]
fn addresses_and_revisions_never_become_options_or_commands() {
    refused("[source.a]\ngit = '--upload-pack=touch x'\n[step.a]\nrun = ':'", "3:7", "is not an address");
    refused("[source.a]\ngit = 'x'\nrev = '--output=x'\n[step.a]\nrun = ':'", "4:7", "is not a branch");
    refused("[source.a]\ngit = 'x'\nat = '../x'\n[step.a]\nrun = ':'", "4:6", "..");
    need(&["git"]);
    let project = project("");
    let marker = project.outside("ran");
    for address in [format!("ext::touch {}", marker.display()), format!("x; touch {}", marker.display())] {
        project
            .write("hermetic.toml", manifest(&format!("[source.a]\ngit = '{address}'\n[step.a]\nrun = ':'")));
        project.hermetic(&["lock"]).exits(4);
    }
    assert!(!marker.exists());
}

#[apply(test!)]
fn a_step_can_ask_for_the_project_s_own_commit() {
    need(&["git"]);
    let project = project(
        "[step.a]\ngit-info = true\nrun = 'test ! -e .git; echo $GIT_DESCRIBE $GIT_COMMIT > out'\noutputs = ['out']\n[step.b]\nrun = ':'",
    );
    project.hermetic(&["build"]).exits(2).says("not in a git work tree");
    let commit =
        project.sh("git init -q; git add .; git commit -qm first; git tag v3; git rev-parse HEAD").stdout;
    build(&project, &[]);
    assert_eq!(project.read("hermetic-out/a/out"), format!("v3 {commit}"));
    project.sh("git commit -qm second --allow-empty");
    assert_eq!(build(&project, &[]), "a:built b:cached");
}

#[apply(test!)]
fn either_hash_is_fetched_whatever_git_makes_by_default() {
    need(&["git"]);
    for (format, default) in [("sha256", "sha1"), ("sha1", "sha256")] {
        let project = project("");
        let made = format!("export GIT_DEFAULT_HASH={format}; {NEW} new leaf; new lib leaf=leaf");
        let commit = project.sh(&format!("{made}; git -C ../lib rev-parse HEAD")).stdout;
        project.write("../gitconfig", format!("[init]\ndefaultObjectFormat = {default}\n"));
        let hermetic = |args: &[&str]| {
            let mut command = project.command(args);
            run(command
                .env("GIT_DEFAULT_HASH", default)
                .env("GIT_CONFIG_GLOBAL", project.outside("gitconfig")))
        };
        let step = "[step.a]\nrun = 'echo $GIT_COMMIT | cat lib/leaf/f - > out'\noutputs = ['out']";
        for (rev, info) in
            [("main", ""), (commit.trim(), ""), (&commit[..10], ""), ("HEAD", "git-info = 'lib'")]
        {
            let source = format!("[source.lib]\ngit = '../lib'\nrev = '{rev}'\n{step}\n{info}");
            project.write("hermetic.toml", manifest(&source));
            hermetic(&["lock", "--cache-dir", "../locker-cache"]).succeeds();
            hermetic(&["build"]).succeeds();
        }
        assert_eq!(project.read("hermetic-out/a/out"), format!("leaf\n{commit}"));
    }
}

#[apply(test!)]
fn a_checkout_with_sha256_gives_its_commit_and_its_time() {
    need(&["git"]);
    let project = project(
        "epoch = 'commit'\n[step.a]\ngit = true\ngit-info = true\noutputs = ['out']\n\
         run = 'echo $SOURCE_DATE_EPOCH $GIT_DESCRIBE $GIT_COMMIT $(cat .git/HEAD) > out'",
    );
    let script = "git init -q --object-format=sha256; git add .; GIT_COMMITTER_DATE='1700000000 +0000' git commit -qm first
        git tag v3; git gc -q; git rev-parse HEAD";
    let commit = project.sh(script).stdout;
    build(&project, &[]);
    assert_eq!(project.read("hermetic-out/a/out"), format!("1700000000 v3 {} {commit}", commit.trim()));
    project.hermetic(&["verify", "--rebuild", "--strict"]).succeeds();
}

#[apply(test!)]
fn an_lfs_pointer_stops_only_a_step_that_would_get_it() {
    need(&["git"]);
    let project = project("");
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{:064}\nsize 5\n", 0);
    project
        .write("../lib/docs/logo[1].png", pointer)
        .sh(&format!("{NEW} new lib; tar -cf ../lib.tar -C ../lib docs f"));
    for address in ["url = '../lib.tar'", "git = '../lib'"] {
        let text = manifest(&format!(
            "[source.lib]\n{address}\n[step.a]\nrun = 'cp lib/f out'\noutputs = ['out']\n"
        ));
        project.write("hermetic.toml", &text).hermetic(&["lock"]).succeeds().says("has Git LFS pointers");
        let refusal = project.hermetic(&["build"]).exits(2).says("  lib/docs/logo[1].png").stderr;
        let exclusion = refusal.lines().find_map(|line| line.split_once("add to its `inputs`: ")).unwrap().1;
        project.write("hermetic.toml", format!("{text}inputs = {exclusion}"));
        build(&project, &[]);
    }
    let lock = project.read("hermetic.lock");
    project
        .write("hermetic.lock", lock.replace("lfs = ", "# "))
        .hermetic(&["build"])
        .exits(3)
        .says("other Git LFS pointers");
}
