//! Provenance names the repository, the commit and the tag, and only if the source is that commit.

use super::{UPPER, attest, hermetic, statement, unbuilt, verify_signed};
use crate::fixture::Project;
use crate::harness::need;

fn committed() -> (Project, String) {
    need(&["git"]);
    let project = unbuilt(UPPER);
    project.sh("git init -q; git add .; git commit -qm one; git tag -am one v1.0
        git remote add origin https://me:hunter2@example.org/team/app.git");
    hermetic(&project, "build").succeeds();
    let commit = project.sh("git rev-parse HEAD").stdout.trim().to_owned();
    (project, commit)
}

#[apply(test!)]
fn an_auditor_can_require_the_commit_from_signatures_or_a_clone() {
    let (project, commit) = committed();
    attest(&project, "a", "");
    let signed = statement(&project, "../a.json");
    let source = &signed["predicate"]["buildDefinition"]["resolvedDependencies"][0];
    assert_eq!(source["uri"], "git+https://example.org/team/app.git@refs/tags/v1.0");
    assert_eq!(source["digest"]["gitCommit"], commit);
    assert!(!signed.to_string().contains("hunter2"));

    let (line, other) = (
        format!("the source is commit {commit} (v1.0) of https://example.org/team/app.git\n"),
        "a".repeat(40),
    );
    for file in ["", " --artifact hermetic-out/main/made"] {
        verify_signed(&project, &format!("../a.json{file} --commit {commit}")).succeeds().prints(&line);
        verify_signed(&project, &format!("../a.json{file} --commit {other}"))
            .exits(3)
            .says("it names the commit");
    }
    hermetic(&project, &format!("verify --source --commit {commit}")).succeeds().prints(&line);
    hermetic(&project, &format!("verify --source --commit {other}")).exits(3).says("the checkout is at");
    hermetic(&project, &format!("verify --commit {commit}")).exits(2).says("nothing here can say");
    hermetic(&project, &format!("verify --source --commit {}", &commit[..12])).exits(2).says("whole hash");
}

#[apply(test!)]
fn a_source_that_is_not_its_commit_names_none() {
    let (project, _) = committed();
    super::trust(&project, "a", "-t ed25519");
    for (before, after, why) in [
        ("echo other > a.txt", ":", "a tracked file is edited"),
        ("echo x > patch", ":", "git does not track patch"),
        ("git rm -q --cached hermetic.toml; git commit -qm two", ":", "git does not track hermetic.toml"),
        (
            "echo x > b; git add b; git commit -qm b; git update-index --skip-worktree b; rm b",
            ":",
            "a tracked file is edited",
        ),
        (":", "echo x > fix; git add fix; git commit -qm fix", "the build did not have fix"),
    ] {
        project.sh(&format!(
            "rm .git/index; git add hermetic.toml; git reset -q --hard v1.0; rm -f patch; {before}"
        ));
        hermetic(&project, "build").succeeds();
        let commit = project.sh(&format!("{after}; git rev-parse HEAD")).stdout;
        hermetic(&project, "attest --key ../a -o ../a.json").succeeds().says("names no commit").says(why);
        verify_signed(&project, &format!("../a.json --commit {}", commit.trim()))
            .exits(3)
            .says("it names no commit");
        hermetic(&project, &format!("verify --source --commit {}", commit.trim())).exits(3).says(why);
    }
}
