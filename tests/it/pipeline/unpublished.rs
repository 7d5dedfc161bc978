//! Steps with `publish = false`.

use crate::build::{RECEIPT, build, manifest, project};
use crate::fixture::{Project, run};
use crate::harness::need;

/// `deps` has `keys`. Its text is in no source file, and in no output of `app`.
fn steps(keys: &str) -> String {
    format!(
        "[step.deps]\n{keys}\ninputs = []\nrun = 'echo private$((6 * 7)) > header'\noutputs = ['header']
        [step.app]\nneeds = ['deps']\ninputs = []\nrun = 'wc -c < /in/deps/header > size'\noutputs = ['size']
        [step.other]\ninputs = []\nrun = 'true'"
    )
}

fn set(project: &Project, keys: &str) {
    project.write("hermetic.toml", manifest(&steps(keys)));
}

#[apply(test!)]
fn switching_reruns_nothing_and_moves_the_files() {
    let project = project(&steps(""));
    build(&project, &[]);
    project.sh("cp -r hermetic-out ../before");
    set(&project, "publish = false");
    project.hermetic(&["verify", "--source"]).exits(3).says("it has `publish = false`");
    for jobs in [&["other"][..], &[]] {
        assert!(!build(&project, jobs).contains("built"));
        assert!(
            !project.path("hermetic-out/deps").exists() && project.path("hermetic-out/app/size").exists()
        );
        assert!(!project.read("hermetic-out/SHA256SUMS").contains("header"));
        project.hermetic(&["verify", "--source", "--strict"]).succeeds();
    }
    project.hermetic(&["diff", "../before/receipt.json", RECEIPT]).exits(3).prints("publish");
    set(&project, "");
    build(&project, &["other"]);
    assert_eq!(project.read(RECEIPT), project.read("../before/receipt.json"));
    project.hermetic(&["verify"]).succeeds();
}

#[apply(test!)]
fn an_audit_covers_it_and_releases_nothing_of_it() {
    need(&["ssh-keygen"]);
    let project = project(&steps("publish = false"));
    build(&project, &[]);
    project.hermetic(&["verify", "--rebuild", "--strict"]).succeeds();
    project.hermetic(&["check", "app"]).succeeds();
    assert!(!project.hermetic(&["sbom"]).succeeds().stdout.contains("deps/header"));
    project.sh("ssh-keygen -q -t ed25519 -N '' -f ../key; echo \"me $(cat ../key.pub)\" > ../signers");
    project.hermetic(&["attest", "--key", "../key", "-o", "../signed"]).succeeds().says("signed 1 artifact ");
    project.hermetic(&["verify", "--signers", "../signers", "--attestation", "../signed"]).succeeds();
    project
        .write("hermetic-out/deps/header", "private42\n")
        .hermetic(&["verify"])
        .exits(3)
        .says("extra: deps/header");

    let by_chance =
        steps("publish = false").replace("echo private$((6 * 7))", "cat /proc/sys/kernel/random/uuid");
    project.write("hermetic.toml", manifest(&by_chance)).sh("rm -r hermetic-out");
    build(&project, &[]);
    project.hermetic(&["verify", "--rebuild"]).exits(3).says("not reproduced: deps/header");
}

#[apply(test!)]
fn a_bundle_holds_a_download_unless_it_took_a_secret() {
    let project = project(&steps("publish = false\nnetwork = true"));
    let with_token = |args: &[&str]| run(project.command(args).env("TOKEN", "a-long-token"));
    let (bundle, rebuild) =
        (["bundle", "-o", "../all.tar"], ["verify", "--bundle", "../all.tar", "--rebuild"]);
    project.hermetic(&["lock"]).succeeds();
    build(&project, &[]);
    project.hermetic(&bundle).succeeds().says("holds the unpublished outputs of `deps`");
    project.sh("grep -q private42 ../all.tar; ! tar tf ../all.tar | grep out/deps");
    project.hermetic(&rebuild).succeeds();

    set(&project, "publish = false\nnetwork = true\nsecrets = ['TOKEN']");
    with_token(&["lock"]).succeeds();
    build(&project, &[]);
    with_token(&bundle).succeeds().says("private and left out");
    project.sh("! grep -q -e private42 -e a-long-token ../all.tar");
    project.hermetic(&rebuild[..3]).succeeds();
    with_token(&rebuild).exits(2).says("uses the network and your TOKEN");
    with_token(&[&rebuild[..], &["--allow-network"]].concat()).succeeds();
}
