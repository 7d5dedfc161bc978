//! A verdict names the jobs that a receipt lacks, and the artifacts that no step built.

use serde_json::json;

use super::{COPY, UPPER, attest, built, hermetic, unbuilt, verify_signed};
use crate::engine::tiny;
use crate::harness::need;

const TESTS: &str = "[step.test]\nneeds = ['main']\nmatrix.n = [1, 2]\nrun = 'test {{n}} = 1'\n\
                     [step.bench]\ndefault = false\nrun = 'true'";

#[apply(test!)]
fn a_job_that_the_receipt_lacks_is_named_and_fails_under_strict() {
    let project = unbuilt(&format!("{UPPER}\n{TESTS}"));
    hermetic(&project, "build test/1").succeeds();
    let output = hermetic(&project, "verify --rebuild").succeeds().prints("the manifest has `test/2`\n");
    output.prints("`bench`, which is not built by default").prints("the same bytes; 1 job missing\n");
    let report =
        hermetic(&project, "verify --rebuild --strict --json").exits(3).says("missing job: test/2").json();
    assert_eq!((&report["lacking"], &report["rebuilt_here"]), (&json!(["test/2"]), &json!(false)));
    hermetic(&project, "verify --rebuild --strict --allow-missing test/2").succeeds().prints("1 job missing");
    hermetic(&project, "verify --source --require-job test").exits(3).says("missing job: test/2");
    hermetic(&project, "verify --require-job bench").exits(3).says("missing job: bench");
    hermetic(&project, "verify --require-job test/1").succeeds();
}

#[apply(test!)]
fn signatures_alone_say_what_is_lacking_and_copied() {
    let project = unbuilt(&format!("{COPY}\n{TESTS}"));
    hermetic(&project, "build test/1").succeeds();
    attest(&project, "a", "");
    project.sh("cp hermetic-out/main/made ..; rm hermetic.toml a.txt");
    for file in ["", " --artifact ../made"] {
        let check = |flags: &str| verify_signed(&project, format!("../a.json{file} {flags}").trim_end());
        check("")
            .succeeds()
            .prints("main/made is the source file a.txt")
            .prints("1 job missing; 1 artifact copied");
        check("--require-job test").exits(3).says("missing job: test/2");
        check("--require-job lint").exits(3).says("missing job: lint");
        check("--strict --allow-missing test").exits(3).says("copied: main/made");
        check("--strict --allow-copy main").exits(3).says("missing job: test/2");
        check("--strict --allow-missing test --allow-copy */made --require-job test/1").succeeds();
    }
}

#[apply(test!)]
fn a_checked_in_program_is_found_however_it_is_passed_on() {
    let project = unbuilt(COPY);
    project.sh(
        "mkdir data; cp ../image/root/bin/busybox data/blob; tar --mtime=@1600000000 -cf data/old.tar a.txt; tar czf b.tgz data/blob; echo x >> data/blob",
    );
    let relay = "[step.relay]\npublish = false\nrun = 'cp data/old.tar out'\noutputs = ['out']";
    for (keys, expected) in [
        ("run = 'cp data/blob made'".to_owned(), "main/made is the source file data/blob"),
        (
            "run = 'cp data/blob app; tar czf made app a.txt'".to_owned(),
            "main/made > app is the source file data/blob",
        ),
        ("run = 'gzip < data/blob > made'".to_owned(), "main/made is the source file data/blob"),
        (
            "inputs = ['*.tgz']\nrun = 'tar xzf b.tgz; mv data/blob made'".to_owned(),
            "is the source file b.tgz > data/blob",
        ),
        // The normalisers give it other bytes.
        (
            format!("inputs = []\nneeds = ['relay']\nrun = 'cp /in/relay/out made'\n{relay}"),
            "is the source file data/old.tar",
        ),
    ] {
        tiny::set_step(&project, &keys);
        hermetic(&project, "build").succeeds();
        hermetic(&project, "verify --rebuild").succeeds().prints(expected).prints("1 artifact copied");
        hermetic(&project, "verify --source --strict").exits(3).says(expected);
        project.sh("mv hermetic-out/main/made ..");
        hermetic(&project, "verify --source --strict --artifact ../made").exits(3).says(expected);
    }
    tiny::set_step(
        &project,
        "run = 'mkdir made; : > made/empty; echo new > b; tar cf made/text.tar a.txt b'",
    );
    project.write("empty", "").hermetic(&["build"]).succeeds();
    hermetic(&project, "verify --rebuild --strict").succeeds();
}

#[apply(test!)]
fn a_download_is_a_copy() {
    let get = "[step.get]\nnetwork = true\ninputs = []\nrun = 'echo got > file'\noutputs = ['file']";
    let run = "run = 'mkdir made; cp /in/get/file lib/b.txt made'";
    let project = unbuilt(&format!("needs = ['get']\n{run}\n{get}\n[source.lib]\nurl = '../lib.tar'"));
    project.sh("cd ..; echo pinned > b.txt; tar cf lib.tar b.txt");
    hermetic(&project, "lock").succeeds();
    hermetic(&project, "build").succeeds();
    hermetic(&project, "verify --source --strict")
        .exits(3)
        .says("get/file comes from a step with a network")
        .says("main/made/file is get/file, from a step with a network")
        .says("main/made/b.txt is the source file lib/b.txt");
}

#[apply(test!)]
fn an_honest_bundle_passes_strict_whatever_it_took_from_git_or_a_lock() {
    need(&["git"]);
    let project =
        unbuilt("git-info = true\ngit = true\nrun = 'echo $GIT_DESCRIBE $SOURCE_DATE_EPOCH > made'");
    project.write("hermetic.toml", format!("epoch = 'commit'\n{}", project.read("hermetic.toml")));
    project
        .sh("git init -q; git add .; git commit -qm one; git tag v1; echo 'env.A = \"1\"' >> ../tiny.toml");
    hermetic(&project, "lock ../tiny.toml -o ../other.lock").succeeds();
    hermetic(&project, "build --lock ../other.lock").succeeds();
    hermetic(&project, "bundle -o ../b.tar").succeeds();
    attest(&project, "a", "");
    let commit = project.sh("git rev-parse HEAD").stdout;
    let check =
        |flags: &str| hermetic(&project, &format!("verify --bundle ../b.tar --rebuild --strict {flags}"));
    check("--lock ../other.lock").exits(3).says("GIT_DESCRIBE=v1");
    check("--source").exits(3).says("other.lock");
    check("--source --lock ../other.lock").succeeds();
    project.sh("git commit -qm two --allow-empty");
    check("--source --lock ../other.lock").exits(3);
    project.sh("rm -rf .git *");
    check(&format!(
        "--lock ../other.lock --signers ../signers --attestation ../a.json --commit {}",
        commit.trim()
    ))
    .succeeds();
}

#[apply(test!)]
fn a_bundles_manifest_is_held_to_the_checkouts() {
    let project = built(UPPER);
    hermetic(&project, "bundle -o ../b.tar").succeeds();
    tiny::set_step(&project, &format!("{UPPER}\n{TESTS}"));
    hermetic(&project, "verify --bundle ../b.tar --strict").succeeds();
    hermetic(&project, "verify --bundle ../b.tar --strict --source").exits(3).says("missing job: test/1");
    project.sh("mv ../tiny.lock ../gone.lock");
    hermetic(&project, "verify --bundle ../b.tar --strict --source").exits(3).says("the lock tiny.lock");
}

#[apply(test!)]
fn a_signed_release_cannot_shed_jobs_or_hide_its_options() {
    let rest = "[step.test]\nrun = 'true'\n[step.slow]\ndefault = false\nmatrix.n = [1, 2]\nrun = 'true'\n[options]\nmode = 'release'";
    let project = unbuilt(&format!("{UPPER}\n{rest}"));
    hermetic(&project, "build main test slow/1 --set mode=debug").succeeds();
    attest(&project, "a", "");
    let check = |flags: &str| verify_signed(&project, &format!("../a.json --strict {flags}"));
    check("--json").exits(3).says("the option mode=debug");
    check("--set mode=release").exits(3).says("the signers' build did not have it");
    check("--set mode=debug --lock ../tiny.lock").succeeds();
    check("--set mode=debug --require-job slow").exits(3).says("missing job: slow/2");

    tiny::set_step(&project, &format!("{UPPER}\n[options]\nmode = 'release'"));
    hermetic(&project, "build --set mode=debug").succeeds();
    check("--set mode=debug").exits(3).says("missing job: test");
    hermetic(&project, "bundle -o ../b.tar").succeeds();
    check("--set mode=debug --bundle ../b.tar --rebuild").exits(3).says("missing job: test");
}
