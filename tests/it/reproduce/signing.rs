//! A signed result says no more than was found.

use super::{pack, packing};
use crate::audit::{hermetic, trust, verify_signed};
use crate::fixture::{Project, repository};
use crate::harness::need;

#[apply(test!)]
fn identical_counts_as_rebuilt_and_equivalent_only_as_signed() {
    need(&["ssh-keygen", "git"]);
    let project = packing();
    let commit = project.sh("git init -q; git add pkg; git commit -qm one; git rev-parse HEAD").stdout;
    let sign = |key: &str| hermetic(&project, &format!("reproduce ../made --key ../{key} -o ../{key}.json"));
    let check = |flags: &str| {
        verify_signed(&project, format!("../a.json ../b.json --artifact ../made {flags}").trim_end())
    };
    for key in ["a", "b"] {
        trust(&project, key, "-t ed25519");
    }
    pack(&project, "touch pkg/more", "");
    sign("a").exits(3).says("nothing is signed");
    assert!(!project.outside("a.json").exists());

    pack(&project, ":", "");
    sign("a").succeeds();
    sign("b").succeeds();
    check("")
        .succeeds()
        .prints("set aside: the order")
        .prints("2 trusted keys built an equivalent file, and not these bytes");
    check("--threshold 1").exits(3).says("equivalent, and not identical");
    check("--strict").exits(3);

    hermetic(&project, "build").succeeds();
    project.sh("cp hermetic-out/main/made ..");
    check("").exits(3);
    sign("a").succeeds();
    sign("b").succeeds();
    check(&format!("--threshold 2 --strict --commit {}", commit.trim()))
        .succeeds()
        .prints("verified: rebuilt (1 artifact)");
    check("--require-job main").exits(3);
    verify_signed(&project, "../a.json").exits(3).says("about single files");
}

/// These files are never made again: every later hermetic must read them.
#[apply(test!)]
fn a_stored_result_still_counts() {
    let project = Project::new("");
    project.sh(&format!("cp -RT '{}' ..", repository("tests/it/reproduce/version1").display()));
    verify_signed(&project, "../result.json --artifact ../all --threshold 1")
        .succeeds()
        .prints("verified: rebuilt (1 artifact)");
}
