//! A damaged bundle or attestation is refused, or else says the same as the undamaged one.

use std::fs;
use std::path::{Path, PathBuf};

use super::MEBIBYTES;
use super::capped::capped;
use super::mutate::{Dice, damaged};
use crate::audit::bundle::Bundle;
use crate::audit::claims::Claims;
use crate::audit::statement::NAMESPACE;
use crate::audit::verify::{Attestations, Checkout, Inputs, Policy, check_files};
use crate::base::Digest;
use crate::build::output::read_receipt;
use crate::formats::signing::Signers;
use crate::store::{Context, Store};

const CASES: usize = 300;

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/audit/version1").join(name)
}

fn claims() -> Claims {
    Claims::of(&read_receipt(&sample("release/receipt.json")).unwrap()).unwrap()
}

/// Counts the damaged copies of `whole` that `accepts`.
fn accepted(whole: &[u8], accepts: impl Fn(Vec<u8>) -> bool) -> usize {
    let damage = |case| {
        eprintln!("case {case}");
        damaged(&mut Dice(case as u64), whole)
    };
    (0..CASES).map(damage).filter(|bytes| bytes != whole && accepts(bytes.clone())).count()
}

/// Anyone can compute a bundle's seal, so the code behind that check must cope with any bytes.
#[test]
fn a_resealed_bundle_passes_only_with_the_same_source_and_artifacts() {
    capped(MEBIBYTES, 120, |folder| {
        let (cx, path) = (Context::quiet(&Store::quiet(&folder.join("cache")), true), folder.join("bundle"));
        let whole = fs::read(sample("thin.tar")).unwrap();
        let (body, tail) = whole.split_at(whole.len() - 2048);
        let accepts = |body: Vec<u8>| {
            fs::write(&path, [&body, &tail[..512], &Digest::of(&body).digits(), &tail[576..]].concat())
                .unwrap();
            let Ok(bundle) = Bundle::open(&cx, &path) else { return false };
            let inputs = Inputs::recall(
                &bundle.cx,
                &bundle.release,
                bundle.checkout(Checkout { strict: true, ..Checkout::default() }),
            );
            let passes = inputs.is_ok_and(|inputs| inputs.problems.is_empty())
                && check_files(&bundle.release, &[]).is_ok_and(|checked| checked.problems.is_empty());
            assert!(!passes || claims().dissent(&Claims::of(&bundle.release.receipt).unwrap()).is_none());
            passes
        };
        assert!(accepts(body.to_vec()));
        assert!(accepted(body, accepts) < CASES / 4);
    });
}

#[test]
fn a_damaged_attestation_counts_only_if_its_payload_is_whole() {
    let signers = Signers::read(&sample("signers"), NAMESPACE, jiff::Timestamp::UNIX_EPOCH).unwrap();
    let (file, claims) = (tempfile::NamedTempFile::new().unwrap(), claims());
    let whole = fs::read(sample("ed25519.json")).unwrap();
    let payload =
        |bytes: &[u8]| serde_json::from_slice::<serde_json::Value>(bytes).unwrap()["payload"].take();
    let accepts = |bytes: Vec<u8>| {
        fs::write(&file, &bytes).unwrap();
        let read = Attestations::read(&[file.path().to_owned()], &signers);
        let counts = read.is_ok_and(|read| {
            read.on(&claims, Policy { threshold: Some(1), ..Policy::default() }).quorum.agreeing > 0
        });
        assert!(!counts || payload(&bytes) == payload(&whole));
        counts
    };
    assert!(accepts(whole.clone()));
    assert!(accepted(&whole, accepts) < CASES / 10);
}
