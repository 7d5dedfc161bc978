//! Other people's programs accept what hermetic writes, and hermetic what they sign. None has a network.

use std::process::Command;

use super::{COPY, MADE, built, flip, hermetic, sbom, sha256, statement, trust, verify_signed};
use crate::fixture::{Output, Project, repository, run};
use crate::harness::need;

fn peer(project: &Project, line: &str) -> Output {
    let mut command = Command::new("unshare");
    command
        .args(["--map-current-user", "--net"])
        .current_dir(&project.dir)
        .env("HOME", project.outside("home"));
    command.env("COSIGN_PASSWORD", "").env("SYFT_CHECK_FOR_APP_UPDATE", "false");
    let script =
        |word: &str| if word == "peers.py" { repository("tests/it/audit/peers.py") } else { word.into() };
    run(command.args(line.split(' ').map(script)))
}

#[apply(test!)]
fn securesystemslib_and_in_toto_accept_an_attestation_and_make_one() {
    need(&["unshare", "ci-python", "git"]);
    let project = built(COPY);
    project.sh("git init -q; git add .; git commit -qm one; git remote add origin https://example.org/app");
    for (name, kind) in [("a", "-t ed25519"), ("b", "-t ecdsa -b 256")] {
        trust(&project, name, kind);
        hermetic(&project, &format!("attest --rebuild --key ../{name} -o ../ours.json")).succeeds();
        let checked =
            peer(&project, &format!("ci-python peers.py check_envelope ../ours.json ../{name}.pub"));
        assert_eq!(checked.succeeds().stdout, format!("{} main/made\n", sha256("first\n")));
        let theirs =
            peer(&project, &format!("ci-python peers.py sign_again ../ours.json ../{name}")).succeeds();
        project.write(&format!("../{name}.json"), theirs.stdout);
    }
    verify_signed(&project, "../a.json ../b.json --threshold 2").succeeds();
}

#[apply(test!)]
fn cosign_accepts_an_attestation_and_makes_one() {
    need(&["unshare", "cosign"]);
    let project = built(COPY);
    let flags = "--key ../a.pem --signature ../a.json --type slsaprovenance1 --private-infrastructure";
    let check = || peer(&project, &format!("cosign verify-blob-attestation {flags} {MADE}"));
    for kind in ["-t rsa -b 2048", "-t ecdsa -b 256"] {
        trust(&project, "a", kind);
        hermetic(&project, "attest --key ../a -o ../a.json").succeeds();
        project.sh("ssh-keygen -e -m PKCS8 -f ../a.pub > ../a.pem; rm ../a");
        check().succeeds().says("Verified OK");
    }

    project.write("../statement.json", statement(&project, "../a.json").to_string());
    peer(&project, "cosign generate-key-pair --output-key-prefix ../cosign").succeeds();
    let flags =
        "--use-signing-config=false --new-bundle-format=false --tlog-upload=false --key ../cosign.key";
    let signed = peer(&project, &format!("cosign attest-blob {flags} --statement ../statement.json {MADE}"));
    project.write("../cosign.json", signed.succeeds().stdout);
    verify_signed(&project, "../cosign.json").exits(3);
    project.sh("echo \"cosign $(ssh-keygen -i -m PKCS8 -f ../cosign.pub)\" >> ../signers");
    verify_signed(&project, "../cosign.json").succeeds().prints("verified: signed");

    flip(&project.path(MADE), 0);
    check().exits(1);
}

#[apply(test!)]
fn syft_and_the_schema_accept_the_sbom_and_in_toto_its_dependencies() {
    need(&["unshare", "ci-python", "syft", "ssh-keygen"]);
    let project = sbom::project();
    hermetic(&project, "sbom -o ../bom.json").succeeds();
    let names = peer(&project, "ci-python peers.py check_sbom ../bom.json").succeeds().stdout;
    let converted = peer(&project, "syft convert ../bom.json -o syft-json").succeeds().json();
    let packages = converted["artifacts"].as_array().unwrap();
    let mut read: Vec<_> =
        packages.iter().filter(|found| found["purl"] != "").map(|found| &found["name"]).collect();
    read.sort_by_key(|name| name.as_str());
    let mut names = Vec::from_iter(names.lines());
    names.sort();
    assert_eq!(read, names);
    let bash = packages.iter().find(|package| package["name"] == "bash").unwrap();
    assert!(bash["licenses"][0]["spdxExpression"].as_str().unwrap().starts_with("GPL-3.0"), "{bash}");

    super::attest(&project, "a", "");
    peer(&project, "ci-python peers.py check_envelope ../a.json ../a.pub").succeeds();
    let dependencies =
        statement(&project, "../a.json")["predicate"]["buildDefinition"]["resolvedDependencies"].clone();
    for name in ["source", "lock", "bash", "data", "lib"] {
        assert!(dependencies.as_array().unwrap().iter().any(|found| found["name"] == name), "{name}");
    }
}
