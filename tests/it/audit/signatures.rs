//! Whose statements count, and toward what.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use signature::Signer;

use super::{
    COPY, MADE, UPPER, attest, built, decode, edit_json, flip, hermetic, read_json, sha256, statement,
    substitute, verify_signed,
};
use crate::engine::tiny;
use crate::fixture::Project;

const IN_TOTO: &str = "application/vnd.in-toto+json";

/// Writes `../forged.json`, which the key `../a` really has signed.
fn sign(project: &Project, kind: &str, statement: &Value) {
    let (key, payload) =
        (ssh_key::PrivateKey::from_openssh(project.read("../a")).unwrap(), statement.to_string());
    let message = format!("DSSEv1 {} {kind} {} {payload}", kind.len(), payload.len());
    let sig: ssh_key::Signature = key.try_sign(message.as_bytes()).unwrap();
    let signatures = json!([{ "sig": STANDARD.encode(sig.as_bytes()) }]);
    let envelope =
        json!({ "payloadType": kind, "payload": STANDARD.encode(payload), "signatures": signatures });
    project.write("../forged.json", envelope.to_string());
}

#[apply(test!)]
fn one_signature_proves_signed_and_only_rebuilders_meet_a_threshold() {
    let project = built(COPY);
    attest(&project, "a", "");
    attest(&project, "b", "--rebuild");
    attest(&project, "c", "--rebuild");
    assert_eq!(statement(&project, "../b.json"), statement(&project, "../c.json"));
    assert_eq!(statement(&project, "../a.json")["subject"][0]["digest"]["sha256"], sha256("first\n"));

    project.sh("rm -r ../cache");
    verify_signed(&project, "../a.json")
        .succeeds()
        .prints("verified: signed")
        .prints("not checked: which source");
    verify_signed(&project, "../a.json --threshold 1").exits(3).says("made without --rebuild");
    let all = "../a.json ../b.json ../c.json --threshold";
    verify_signed(&project, &format!("{all} 3")).exits(3).says("2 of the 3 rebuilders needed");
    verify_signed(&project, &format!("{all} 0")).exits(2);
    let report = verify_signed(&project, &format!("{all} 2 --json")).succeeds().json();
    assert_eq!((&report["level"], &report["rebuilt_here"]), (&json!("rebuilt"), &json!(false)));
    let voices = report["signatures"]["attestations"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(voices.iter().map(|voice| &voice["stance"])),
        ["not-counted", "agrees", "agrees"]
    );
    assert!(!project.cache.exists());
}

#[apply(test!)]
fn a_pasted_key_signs_like_a_clean_one() {
    let project = built(COPY);
    attest(&project, "a", "");
    project.write("../pasted", format!("  {}", project.read("../a").replace('\n', " \r\n  ")));
    hermetic(&project, "attest --key ../pasted -o ../pasted.json").succeeds();
    assert_eq!(project.read("../pasted.json"), project.read("../a.json"));
}

#[apply(test!)]
fn one_key_counts_once() {
    let project = built(COPY);
    attest(&project, "a", "--rebuild");
    project.sh("cp ../a.json ../twice.json; echo \"alias $(cat ../a.pub) note\" >> ../signers");
    edit_json(&project, "../twice.json", |envelope| {
        let signature = &envelope["signatures"][0];
        envelope["signatures"] = json!([signature, { "keyid": "alias", "sig": signature["sig"] }]);
    });
    let output = verify_signed(&project, "../a.json ../a.json ../twice.json --threshold 2");
    output.exits(3).says("1 of the 2").says("counted already");
}

#[apply(test!)]
fn a_flipped_byte_anywhere_is_refused() {
    let project = built(COPY);
    attest(&project, "a", "");
    let whole = read_json(&project, "../a.json");
    for field in ["/payload", "/signatures/0/sig"] {
        let bytes = decode(whole.pointer(field).unwrap());
        for at in [0, bytes.len() / 2, bytes.len() - 1] {
            let (mut envelope, mut bytes) = (whole.clone(), bytes.clone());
            bytes[at] ^= 1;
            *envelope.pointer_mut(field).unwrap() = json!(STANDARD.encode(bytes));
            project.write("../bad.json", envelope.to_string());
            verify_signed(&project, "../bad.json").exits(3).says("the payload or the signature was changed");
        }
    }
    edit_json(&project, "../bad.json", |envelope| envelope["signatures"] = json!([]));
    verify_signed(&project, "../bad.json").exits(3).says("no signature");
    project.write("../bad.json", &project.read("../a.json")[..100]);
    verify_signed(&project, "../a.json ../bad.json").exits(2).says("not a DSSE envelope");
    flip(&project.path(MADE), 0);
    verify_signed(&project, "../a.json").exits(3).says("changed: main/made");
}

#[apply(test!)]
fn an_unknown_or_expired_signer_is_refused() {
    let project = built(COPY);
    attest(&project, "a", "");
    project.sh("rm ../signers");
    attest(&project, "b", "");
    verify_signed(&project, "../a.json").exits(3).says("unknown signer");

    let key = project.read("../a.pub");
    project.write("../signers", format!("\u{feff}# keys\r\na valid-before=\"20200101\" {}\r\n", key.trim()));
    verify_signed(&project, "../a.json").exits(3).says("expired at 2020-01-01");
    verify_signed(&project, "../a.json --at 20191231").succeeds();
    project.write("../signers", format!("a namespaces=\"git\" {key}"));
    verify_signed(&project, "../a.json").exits(3).says("namespaces");
    project.write("../signers", format!("a {key}b ssh-ed25519 AAAA\n"));
    verify_signed(&project, "../a.json").exits(2).says("signers:2");
    project.write("../signers", "# nobody\n");
    verify_signed(&project, "../a.json").exits(2).says("lists no signer");
}

#[apply(test!)]
fn a_valid_attestation_of_something_else_differs() {
    let project = built("run = 'tr a-z A-Z < a.txt > made'");
    attest(&project, "a", "--rebuild");
    project.write("unused", "the artifact stays the same");
    hermetic(&project, "build").succeeds();
    verify_signed(&project, "../a.json").exits(3).prints("differs: other source");

    attest(&project, "b", "--rebuild");
    project.write("a.txt", "other\n");
    verify_signed(&project, "../b.json --source").exits(3).says("other source: a.txt");
    project.write("a.txt", "first\n");
    verify_signed(&project, "../b.json --source").succeeds();
    substitute(&project, "WRONG\n");
    verify_signed(&project, "../b.json").exits(3).says("other artifact `main/made`");
}

#[apply(test!)]
fn nothing_false_is_signed() {
    let project = built("run = 'tr a-z A-Z < a.txt > made'");
    attest(&project, "a", "");
    let again = |flags: &str| hermetic(&project, &format!("attest --key ../a -o ../new.json{flags}"));
    project.write(MADE, "WRONG\n");
    again("").exits(3).says("changed: main/made");
    project.write(MADE, "FIRST\n").write("a.txt", "other\n");
    again("").exits(3).says("other source: a.txt");
    project.write("a.txt", "first\n");
    substitute(&project, "WRONG\n");
    again(" --rebuild").exits(3).says("nothing is signed");
    assert!(!project.path("../new.json").exists());

    again(" --rebuild --dissent").succeeds();
    assert_eq!(statement(&project, "../new.json")["subject"][0]["digest"]["sha256"], sha256("FIRST\n"));
    verify_signed(&project, "../new.json --threshold 1").exits(3).prints("differs");
}

#[apply(test!)]
fn a_trusted_key_on_an_unsound_statement_is_refused() {
    let project = built(COPY);
    attest(&project, "a", "");
    let whole = statement(&project, "../a.json");
    sign(&project, IN_TOTO, &whole);
    verify_signed(&project, "../forged.json").succeeds();
    sign(&project, "application/json", &whole);
    verify_signed(&project, "../forged.json").exits(3).says("the payload type is");
    for (field, value, cause) in [
        ("/subject", json!([]), "no subject"),
        ("/subject/0/name", json!("main/../made"), "contains `..`"),
        ("/subject/0/digest", json!({ "md5": "00" }), "has no SHA-256"),
        ("/subject", json!([whole["subject"][0], whole["subject"][0]]), "stands twice"),
        ("/predicateType", json!("https://slsa.dev/provenance/v0.2"), "the predicate type"),
        ("/predicate/buildDefinition/externalParameters/jobs", json!({}), "no job"),
        ("/predicate/runDetails/byproducts", json!([]), "other files, links or modes"),
    ] {
        let mut statement = whole.clone();
        *statement.pointer_mut(field).unwrap() = value;
        sign(&project, IN_TOTO, &statement);
        verify_signed(&project, "../forged.json").exits(3).says(cause);
        verify_signed(&project, &format!("../forged.json --artifact {MADE}")).exits(3);
    }
}

#[apply(test!)]
fn one_download_is_checked_with_no_receipt() {
    let project = built("run = 'mkdir made; echo 1 > made/debug; echo 2 > made/release'");
    attest(&project, "a", "--rebuild");
    attest(&project, "b", "--rebuild");
    project.sh("cp hermetic-out/main/made/debug ../file; rm -r ./*; mv ../file .; cp file release");
    let check =
        |file: &str| verify_signed(&project, &format!("../a.json ../b.json --threshold 2 --artifact {file}"));
    check("file").succeeds().prints("the file is main/made/debug").prints("verified: rebuilt (1 artifact)");
    check("release").exits(3).says("under this name");
    flip(&project.path("file"), 0);
    check("file").exits(3).says("0 of the 2");
}

#[apply(test!)]
fn an_old_file_under_a_name_that_has_another_hash_fails() {
    let project = built("run = 'mkdir made; echo 1 > made/app-1; echo 1 > made/app'");
    attest(&project, "a", "--rebuild");
    attest(&project, "b", "--rebuild");
    project.sh("cp -R hermetic-out ../first; cp ../first/main/made/app ../app; cp ../app ../app-2");
    tiny::set_step(&project, "run = 'mkdir made; echo 2 > made/app-2; echo 2 > made/app'");
    hermetic(&project, "build").succeeds();
    attest(&project, "c", "--rebuild");
    hermetic(&project, "attest --rebuild --key ../a -o ../later.json").succeeds();
    let check = |rest: &str| verify_signed(&project, &format!("../a.json ../b.json {rest}"));
    check("--artifact ../app-2").succeeds();
    for rest in ["", "--threshold 2", "-- ../first"] {
        let (flags, receipt) = rest.split_once("-- ").map_or((rest, ""), |(_, receipt)| ("", receipt));
        let line = format!("../c.json --artifact ../app-2 {flags}{receipt}");
        check(line.trim_end()).exits(3).says("../c.json gives main/made/app-2 the hash");
    }
    check("../c.json --artifact ../app").exits(3).says("gives main/made/app the hash");
    // Toward a threshold another signer has no veto, but one who is counted has.
    check("../c.json --artifact ../app --threshold 2").succeeds();
    check("../c.json --artifact ../app --threshold 2 --no-dissent").exits(3).says("dissent: ../c.json");
    check("../later.json --artifact ../app --threshold 2").exits(3).says("../later.json gives");
}

#[apply(test!)]
fn no_dissent_fails_on_a_signer_who_says_otherwise_and_not_on_one_who_says_less() {
    let project = built(&format!("{UPPER}\n[step.other]\nrun = 'date +%N$RANDOM > out'\noutputs = ['out']"));
    attest(&project, "a", "");
    attest(&project, "b", "--rebuild --dissent");
    hermetic(&project, "build main --out ../part").succeeds();
    attest(&project, "c", "--out ../part");
    verify_signed(&project, "../a.json ../b.json").succeeds();
    verify_signed(&project, "../a.json ../b.json --no-dissent").exits(3).says("dissent: ../b.json");
    verify_signed(&project, "../a.json ../c.json --no-dissent").succeeds().prints("it has no job `other`");
}

#[apply(test!)]
fn a_later_release_with_more_numbers_in_its_contract_agrees() {
    let project = built(UPPER);
    attest(&project, "a", "--rebuild");
    attest(&project, "b", "--rebuild");
    let mut later = statement(&project, "../a.json");
    later["predicate"]["runDetails"]["builder"]["version"]["hermetic"] = json!("9.0.0");
    let action = &mut later["predicate"]["buildDefinition"]["externalParameters"]["jobs"]["main"]["action"];
    action["contract"] = json!({ "sandbox": 9, "root": 7, "normalize": 4, "nvcc": 3, "linker": 1 });
    sign(&project, IN_TOTO, &later);
    verify_signed(&project, "../forged.json ../b.json --threshold 2").succeeds();
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn an_attestation_of_over_64_mib_is_read() {
    let deep = "d=made; for i in $(seq 12); do d=$d/$(printf %0200d 0); done; mkdir -p $d; cd $d; seq 21000 | xargs touch";
    let project = built(&format!("run = '{deep}'"));
    attest(&project, "a", "");
    assert!(project.outside("a.json").metadata().unwrap().len() > 64 << 20);
    verify_signed(&project, "../a.json").succeeds();
}
