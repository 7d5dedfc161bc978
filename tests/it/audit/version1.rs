//! Files that the first release wrote. They are never made again: every later hermetic must read them.

use super::hermetic;
use crate::fixture::{Project, repository};

fn project() -> Project {
    let project = Project::new("");
    project.sh(&format!("rm ../lockfiles; cp -RT '{}' ..", repository("tests/it/audit/version1").display()));
    project
}

#[apply(test!)]
fn the_receipt_listing_and_observations_still_rebuild_to_their_hashes() {
    let project = project();
    // Only the listing keeps this file out, and only the observations say where the lock is.
    project.write("later.txt", "");
    let output = hermetic(&project, "verify ../release --rebuild").succeeds();
    output.prints("verified: rebuilt (5 artifacts)").prints("later.txt").prints("toolchain/shell.lock");
}

#[apply(test!)]
fn the_attestations_still_count() {
    let line =
        "verify ../release --signers ../signers --threshold 2 --attestation ../ed25519.json ../ecdsa.json";
    hermetic(&project(), line).succeeds().prints("2 trusted rebuilders");
}

#[apply(test!)]
fn the_bundle_still_rebuilds() {
    hermetic(&project(), "verify --bundle ../thin.tar --rebuild")
        .succeeds()
        .prints("verified: rebuilt (5 artifacts)");
}

#[apply(test!)]
fn pins_receipts_and_attestations_that_have_no_modes_hold_for_a_build_that_has_some() {
    crate::harness::need(&["ssh-keygen"]);
    let project = project();
    project.sh("mv toolchain/shell.lock ..; rm -r *; cp ../shell.lock ../modes/project/* .");
    hermetic(&project, "verify ../modes/release --rebuild --allow-network").succeeds();
    hermetic(&project, "build").succeeds();
    assert_eq!(project.read("hermetic-out/use/all"), "644\nlib 755\nlib/key 644\n");
    assert_eq!(super::read_json(&project, super::RECEIPT)["jobs"][1]["modes"]["root/seen"], "0600");
    hermetic(&project, "verify --signers ../modes/signers --attestation ../modes/first.json").succeeds();
    super::attest(&project, "today", "--rebuild --allow-network");
    hermetic(&project, "verify ../modes/release --signers ../signers --attestation ../today.json").succeeds();
}
