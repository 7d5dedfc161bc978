//! `verify --rebuild` takes nothing on trust, and tells what it took from the receipt.

use serde_json::json;

use super::{COPY, MADE, RECEIPT, built, edit_json, hermetic, read_json, sha256, substitute, trust, unbuilt};
use crate::engine::tiny;
use crate::fixture::Project;
use crate::harness::need;

const REBUILD: &str = "verify --rebuild";

#[apply(test!)]
fn an_honest_build_is_rebuilt_and_nothing_is_written() {
    let needing = "[step.next]\nneeds = ['main']\nmatrix.n = [1, 2]\nrun = 'cat /in/main/made > {{n}}'\noutputs = ['{{n}}']";
    let project = built(&format!("{COPY}\n{needing}"));
    let state = || project.sh("find . ../cache/v1/results -type f -printf '%p %C@\n' | sort").stdout;
    let before = state();
    hermetic(&project, "verify --rebuild --strict --allow-copy *")
        .succeeds()
        .prints("verified: rebuilt (3 artifacts)");
    assert_eq!(state(), before);
    project.sh("rm -r hermetic-out/main");
    hermetic(&project, REBUILD).exits(3).says("missing: main/made");
    hermetic(&project, "verify --rebuild --receipt-only").succeeds().prints("not checked: the artifacts");
}

#[apply(test!)]
fn a_substituted_artifact_with_a_receipt_to_suit_is_caught_and_explained() {
    let project = built("run = 'tr a-z A-Z < a.txt > made'");
    substitute(&project, "WRONG\n");
    hermetic(&project, "verify").succeeds();
    let output = hermetic(&project, REBUILD).exits(3).says("not reproduced: main/made");
    assert_eq!(output.says("WRONG").says("FIRST").stdout, "");
}

#[apply(test!)]
fn no_cached_result_and_no_cache_folder_is_read() {
    let project = built("run = 'head -c 16 /dev/urandom > made'");
    hermetic(&project, REBUILD).exits(3).says("not reproduced");

    tiny::set_step(
        &project,
        "caches = ['/kept']\nrun = 'test -e /kept/x || cp a.txt /kept/x; cp /kept/x made'",
    );
    hermetic(&project, "build").succeeds();
    project.write("a.txt", "later\n");
    hermetic(&project, "build").succeeds();
    assert_eq!(project.read(MADE), "first\n");
    hermetic(&project, REBUILD).exits(3).says("not reproduced");
}

#[apply(test!)]
fn neither_an_unpacked_toolchain_nor_a_blob_is_trusted() {
    let project = unbuilt("run = 'cp /etc/hostname made'");
    hermetic(&project, "shell -- true").succeeds();
    // A build's own check looks at sizes and times.
    project.sh("cd ../cache/v1/roots/*/root/etc; echo tampered > hostname; touch -r . hostname");
    hermetic(&project, "build").succeeds();
    assert_eq!(project.read(MADE), "tampered\n");
    hermetic(&project, REBUILD).exits(3).says("not reproduced");

    let layer = sha256(std::fs::read(project.outside("image/layer.tar")).unwrap());
    let blob = project.cache.join(format!("v1/blobs/{}/{layer}", &layer[..2]));
    super::flip(&blob, 100_000);
    project.sh("rm ../tiny.tar");
    let output = hermetic(&project, REBUILD);
    assert!(output.code != Some(0) && !output.stderr.contains("not reproduced"), "{output:?}");
    assert!(!blob.exists(), "{output:?}");
}

#[apply(test!)]
fn what_differs_is_named_before_anything_is_built() {
    let project = built(COPY);
    let refused = |cause: &str| {
        for line in ["verify --source", "verify --rebuild --runtime native"] {
            let output = hermetic(&project, line).exits(3).says(cause);
            assert!(output.stderr.starts_with("error: not verified"), "{}", output.stderr);
        }
    };
    project.sh("touch -r a.txt ../time; echo other > a.txt; touch -r ../time a.txt");
    refused("other source: a.txt");
    project.sh("rm a.txt");
    refused("no such file");
    project.write("a.txt", "first\n");
    tiny::set_step(&project, "run = 'cp a.txt made'");
    refused("other inputs: main");
    tiny::set_step(&project, COPY);
    project.sh("mv ../tiny.lock ../kept.lock; echo 'env.TWIST = \"1\"' >> ../tiny.toml");
    hermetic(&project, "lock ../tiny.toml -o ../tiny.lock").succeeds();
    refused("other lock: tiny.lock");
    refused("TWIST");
    hermetic(&project, "verify --rebuild --strict --allow-copy main --lock ../kept.lock").succeeds();
}

#[apply(test!)]
fn files_beyond_the_listing_are_left_out_and_told() {
    let project = built(COPY);
    project.write("download.txt", "later\n");
    let output = hermetic(&project, REBUILD).succeeds().prints("did not have it: download.txt");
    output.prints("changed as above");
    assert_eq!(
        hermetic(&project, "verify --source --json").succeeds().json()["left_out"],
        json!(["download.txt"])
    );
    hermetic(&project, "verify --rebuild --strict").exits(3).says("other source: download.txt");

    project.sh("rm hermetic-out/sources.json");
    hermetic(&project, REBUILD).exits(3).says("other inputs: main");
    project.sh("rm download.txt");
    hermetic(&project, REBUILD).succeeds();
}

#[apply(test!)]
fn a_listing_cannot_vouch_for_other_source() {
    let project = built(COPY);
    project.write("a.txt", "other\n");
    edit_json(&project, "hermetic-out/sources.json", |list| {
        list["files"][0]["digest"] = json!(sha256("other\n"))
    });
    hermetic(&project, REBUILD).exits(3).says("other inputs: main");
    edit_json(&project, "hermetic-out/sources.json", |list| list["files"][0]["path"] = json!("../tiny.toml"));
    hermetic(&project, REBUILD).exits(2).says("contains `..`");
}

#[apply(test!)]
fn an_option_from_the_receipt_is_told() {
    let project = unbuilt("run = 'echo {{word}} > made'\n[options]\nword = 'plain'");
    hermetic(&project, "build --set word=odd").succeeds();
    hermetic(&project, REBUILD).succeeds().prints("taken from the receipt: the option word=odd");
    hermetic(&project, "verify --source --strict").exits(3).says("word=odd");
    hermetic(&project, "verify --source --strict --set word=odd").succeeds();
    hermetic(&project, "verify --source --set word=plain").exits(3).says("not built with word=plain");
}

#[apply(test!)]
fn a_replaced_lock_is_told_and_a_release_cannot_bring_its_own() {
    let project = unbuilt("run = 'echo $TWIST > made'");
    project.sh("echo 'env.TWIST = \"1\"' >> ../tiny.toml");
    hermetic(&project, "lock ../tiny.toml -o ../other.lock").succeeds();
    hermetic(&project, "build --lock ../other.lock").succeeds();
    hermetic(&project, REBUILD).succeeds().prints("other.lock, in place of the manifest's");
    hermetic(&project, "verify --rebuild --strict").exits(3).says("other.lock");

    project.sh("mv ../other.lock hermetic-out/.pending.json");
    edit_json(&project, "hermetic-out/observations.json", |seen| {
        seen["jobs"]["main"]["lock"] = json!("hermetic-out/.pending.json");
    });
    hermetic(&project, REBUILD).exits(3).says("other lock");
}

#[apply(test!)]
fn a_step_with_git_info_rebuilds_from_a_clone_or_a_tarball() {
    need(&["git"]);
    let project = unbuilt("git-info = true\nrun = 'echo $GIT_COMMIT $GIT_DESCRIBE > made'");
    project.sh("git init -q; git add .; git commit -qm one; git tag v1.0");
    hermetic(&project, "build").succeeds();
    hermetic(&project, "verify --rebuild --strict").succeeds();
    project.sh("mv .git ../git");
    hermetic(&project, REBUILD).succeeds().prints("GIT_DESCRIBE=v1.0");
    hermetic(&project, "verify --source --strict").exits(3).says("GIT_COMMIT=");

    project.sh("mv ../git .git; git tag -d v1.0; git tag 'v1\";code'");
    hermetic(&project, "build").succeeds();
    hermetic(&project, "verify --source").succeeds();
    project.sh("rm -r .git");
    hermetic(&project, REBUILD).exits(3).says("not plain words");
}

#[apply(test!)]
fn a_network_or_a_gpu_needs_the_auditors_consent() {
    let project = unbuilt(&format!("network = true\n{COPY}"));
    hermetic(&project, "lock").succeeds();
    hermetic(&project, "build").succeeds();
    hermetic(&project, REBUILD).exits(2).says("--allow-network");
    hermetic(&project, "verify --rebuild --allow-network").succeeds();

    project.sh("rm -r hermetic.lock hermetic-out");
    tiny::set_step(&project, &format!("gpu = true\n{COPY}"));
    trust(&project, "key", "-t ed25519");
    hermetic(&project, "attest --rebuild --key ../key -o ../key.json").exits(2).says("--allow-gpu");
}

#[apply(test!)]
fn an_earlier_releases_receipt_is_rebuilt_under_todays_rules() {
    let project = built(COPY);
    super::attest(&project, "today", "--rebuild");
    relabel(&project, 1);
    hermetic(&project, REBUILD).succeeds();
    super::attest(&project, "then", "--rebuild");
    super::verify_signed(&project, "../today.json ../then.json --threshold 2").succeeds();

    substitute(&project, "other\n");
    hermetic(&project, REBUILD).exits(3).says("not reproduced").says("hermetic 0.1.0 made this receipt");
}

/// Gives the receipt another number for the sandbox contract.
fn relabel(project: &Project, sandbox: u32) {
    let today =
        format!("\"sandbox\": {}", read_json(project, RECEIPT)["jobs"][0]["action"]["contract"]["sandbox"]);
    let receipt = project.read(RECEIPT).replace(&today, &format!("\"sandbox\": {sandbox}"));
    let action = &receipt[receipt.find("\"action\": ").unwrap() + 10..receipt.find("\"artifacts\"").unwrap()];
    let compact: String = action.lines().map(|line| line.trim().replacen("\": ", "\":", 1)).collect();
    let id = read_json(project, RECEIPT)["jobs"][0]["action_id"].as_str().unwrap().to_owned();
    project.write(RECEIPT, receipt.replace(&id, &sha256(compact.trim_end_matches(','))));
}

#[apply(test!)]
fn a_receipt_of_a_later_contract_is_not_rebuilt_under_this_one() {
    let project = built(COPY);
    relabel(&project, 99);
    hermetic(&project, "verify").succeeds();
    hermetic(&project, REBUILD).exits(2).says("version 99 of the sandbox contract");
}
