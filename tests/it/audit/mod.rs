//! The auditor's commands: `verify`, `attest`, `bundle` and `sbom`.

mod bundle;
mod coverage;
mod files;
mod keys;
mod leaks;
mod origin;
mod peers;
mod published;
mod rebuild;
mod sbom;
mod signatures;
mod version1;
mod walk_through;

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::engine::tiny;
use crate::fixture::{Output, Project, run};
use crate::harness::need;

const COPY: &str = "run = 'cat *.txt > made'";
/// Unlike `COPY`, it builds something.
const UPPER: &str = "run = 'tr a-z A-Z < a.txt > made'";
const MADE: &str = "hermetic-out/main/made";
const RECEIPT: &str = "hermetic-out/receipt.json";

/// A project on the smallest toolchain, with `a.txt` as its source and `rest` as the end of its manifest.
fn unbuilt(rest: &str) -> Project {
    need(&["ssh-keygen"]);
    let project = tiny::project(rest);
    project.write("a.txt", "first\n");
    project
}

fn built(rest: &str) -> Project {
    let project = unbuilt(rest);
    project.hermetic(&["build"]).succeeds();
    project
}

/// Runs a command line that has no quotes, with no ssh-agent in reach.
pub fn hermetic(project: &Project, line: &str) -> Output {
    run(project.command(&line.split(' ').collect::<Vec<_>>()).env_remove("SSH_AUTH_SOCK"))
}

/// Makes the key `../NAME`, and adds it to `../signers`.
pub fn trust(project: &Project, name: &str, keygen: &str) {
    project.sh(&format!(
        "ssh-keygen -q -C '' -N '' -f ../{name} {keygen}; echo \"{name} $(cat ../{name}.pub)\" >> ../signers"
    ));
}

/// A new trusted key signs `../NAME.json`.
fn attest(project: &Project, name: &str, flags: &str) {
    trust(project, name, "-t ed25519");
    hermetic(project, format!("attest --key ../{name} -o ../{name}.json {flags}").trim_end()).succeeds();
}

pub fn verify_signed(project: &Project, rest: &str) -> Output {
    hermetic(project, &format!("verify --signers ../signers --attestation {rest}"))
}

fn read_json(project: &Project, path: &str) -> Value {
    serde_json::from_str(&project.read(path)).unwrap()
}

fn edit_json(project: &Project, path: &str, edit: impl FnOnce(&mut Value)) {
    let mut value = read_json(project, path);
    edit(&mut value);
    project.write(path, value.to_string());
}

fn decode(text: &Value) -> Vec<u8> {
    STANDARD.decode(text.as_str().unwrap()).unwrap()
}

fn statement(project: &Project, path: &str) -> Value {
    serde_json::from_slice(&decode(&read_json(project, path)["payload"])).unwrap()
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(bytes))
}

fn flip(path: &Path, at: usize) {
    let mut bytes = std::fs::read(path).unwrap();
    bytes[at] ^= 1;
    std::fs::write(path, bytes).unwrap();
}

/// Puts `bytes` in place of the artifact, and mends the receipt and the sums to suit.
fn substitute(project: &Project, bytes: &str) {
    let honest = sha256(project.read(MADE));
    assert_eq!(bytes.len(), project.read(MADE).len());
    project.write(MADE, bytes);
    for file in [RECEIPT, "hermetic-out/SHA256SUMS"] {
        project.write(file, project.read(file).replace(&honest, &sha256(bytes)));
    }
}
