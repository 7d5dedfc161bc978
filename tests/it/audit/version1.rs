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
