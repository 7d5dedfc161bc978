//! The date that a step is given, and the hints for the variables that hermetic sets.

use super::{build, project};
use crate::fixture::Project;
use crate::harness::need;

fn dated(epoch: &str) -> Project {
    project(&format!(
        "epoch = {epoch}\n[step.a]\nrun = 'echo $SOURCE_DATE_EPOCH $(stat -c %Y in) > out'\noutputs = ['out']"
    ))
}

#[apply(test!)]
fn the_commit_can_give_the_time_and_an_audit_without_git_says_where_it_took_it() {
    need(&["git"]);
    let project = dated("'commit'");
    project
        .write("in", "")
        .hermetic(&["build"])
        .exits(2)
        .says("not in a git work tree")
        .says("give `epoch` a date");
    for time in ["1600000001", "1700000003"] {
        project.sh(&format!(
            "git init -q; git add -A; GIT_COMMITTER_DATE='{time} +0900' git commit -q --allow-empty -m x"
        ));
        assert_eq!([build(&project, &[]), build(&project, &[])], ["a:built", "a:cached"]);
        assert_eq!(project.read("hermetic-out/a/out"), format!("{time} {time}\n"));
    }
    project.hermetic(&["verify", "--rebuild", "--strict"]).succeeds();
    project.sh("rm -rf .git");
    project
        .hermetic(&["verify", "--rebuild"])
        .succeeds()
        .prints("taken from the receipt: SOURCE_DATE_EPOCH=1700000003");
    project.hermetic(&["verify", "--rebuild", "--strict"]).exits(3);
}

#[apply(test!)]
fn an_epoch_that_no_build_could_use_is_refused() {
    for (epoch, why) in [
        ("'12/01/2026'", "expected a date such as"),
        ("'2026-02-30'", "expected a date such as"),
        ("1700000000", "expected a date such as"),
        ("'1970-01-01'", "only the dates from 1980-01-02"),
        ("'2099-01-01'", "in the future"),
    ] {
        dated(epoch).hermetic(&["build"]).exits(2).says(why);
    }
}

#[apply(test!)]
fn the_default_date_spelled_out_changes_no_key() {
    let project = dated("2000-01-01");
    build(project.write("in", ""), &[]);
    project.write("hermetic.toml", project.read("hermetic.toml").replace("epoch = 2000-01-01", ""));
    assert_eq!(build(&project, &[]), "a:cached");
}

#[apply(test!)]
fn a_failure_over_a_variable_says_who_set_it_unless_the_user_did() {
    let fail = |keys: &str, said: &str| {
        let project = project(&format!("[step.a]\nrun = 'sh tool'\n{keys}"));
        project.write("tool", format!("echo '{said}'; exit 1")).hermetic(&["build"]).exits(1)
    };
    let refusal = "-t cannot be used with SOURCE_DATE_EPOCH.";
    fail("", refusal).says("hint: hermetic sets SOURCE_DATE_EPOCH; `unset SOURCE_DATE_EPOCH`");
    fail("", "$CONDA_PREFIX is not writable").says("the toolchain shell.lock sets CONDA_PREFIX");
    for (keys, said) in [("env.SOURCE_DATE_EPOCH = 5", refusal), ("", "make JOBS=2 JAVA_HOME")] {
        assert!(!fail(keys, said).stderr.contains(" sets "), "{said}");
    }
}

#[apply(test!)]
fn cmake_installs_a_changed_file_over_one_with_the_same_time() {
    let project = Project::new(
        "lock = 'cmake.lock'\n[step.a]\noutputs = ['prefix']\n\
         run = 'for file in old new; do cmake -DFILE=$file/config.h -P install.cmake; done'",
    );
    project.write("old/config.h", "old").write("new/config.h", "new");
    build(project.write("install.cmake", "file(INSTALL ${FILE} DESTINATION prefix)"), &[]);
    assert_eq!(project.read("hermetic-out/a/prefix/config.h"), "new");
}
