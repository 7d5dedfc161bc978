//! One file that rebuilds with nothing else.

use std::io::Read;
use std::process::Command;

use super::{COPY, attest, built, flip, hermetic, sha256, substitute, unbuilt};
use crate::fixture::{BINARY, Output, Project, run};
use crate::harness::need;

const PINNED: &str = "run = 'cat a.txt lib/b.txt > made'\n[source.lib]\nurl = '../lib.tar'\nat = 'lib'";
const TAIL: usize = 2048;

type Members = Vec<(String, Vec<u8>)>;

/// Verifies in an empty folder, with an empty cache and no network.
fn verify_alone(project: &Project, flags: &[&str]) -> Output {
    let empty = Project::empty();
    let mut command = Command::new("unshare");
    command.args(["--map-current-user", "--net", BINARY, "verify", "--bundle"]).arg(project.outside("b.tar"));
    run(command.args(flags).current_dir(&empty.dir).env("HERMETIC_CACHE", &empty.cache))
}

fn with_source() -> Project {
    need(&["unshare"]);
    let project = unbuilt(PINNED);
    project.sh("cd ..; echo pinned > b.txt; tar cf lib.tar b.txt");
    hermetic(&project, "lock").succeeds();
    hermetic(&project, "build").succeeds();
    hermetic(&project, "bundle -o ../b.tar").succeeds();
    project
}

/// `whole` with other members, under a seal that fits them.
fn resealed(whole: &[u8], edit: impl FnOnce(&mut Members)) -> Vec<u8> {
    let (body, tail) = whole.split_at(whole.len() - TAIL);
    let mut members = Members::new();
    for entry in tar::Archive::new(body).entries().unwrap() {
        let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        members.push((entry.path().unwrap().display().to_string(), bytes));
    }
    edit(&mut members);
    let mut body = Vec::new();
    for (name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        header.set_cksum();
        body.extend([header.as_bytes(), &bytes[..]].concat());
        body.resize(body.len().next_multiple_of(512), 0);
    }
    [&body, &tail[..512], sha256(&body).as_bytes(), &tail[576..]].concat()
}

#[apply(test!)]
fn a_bundle_is_reproducible_and_rebuilds_with_nothing_else() {
    let project = with_source();
    project.sh("cp -R . ../elsewhere; touch ../elsewhere/*; rm -r ../elsewhere/hermetic-out ../cache");
    hermetic(&project, "-C ../elsewhere build").succeeds();
    hermetic(&project, "-C ../elsewhere bundle -o ../again.tar").succeeds();
    project.sh("cmp ../b.tar ../again.tar");
    attest(&project, "a", "");
    project.sh("rm ../tiny.tar ../tiny.lock ../lib.tar");

    verify_alone(&project, &[]).succeeds().prints("verified: files intact");
    let report = verify_alone(&project, &["--rebuild", "--strict", "--json"]).succeeds().json();
    assert_eq!(report["level"], "rebuilt");
    assert_eq!(report["bundle"]["hermetic"], env!("CARGO_PKG_VERSION"));
    let signed = "verify --bundle ../b.tar --signers ../signers --attestation ../a.json";
    hermetic(&project, signed).succeeds().prints("verified: signed");
}

#[apply(test!)]
fn the_documented_commands_open_a_bundle_without_hermetic() {
    let project = with_source();
    let script = super::walk_through::block("auditing.md", "## Without hermetic", "sh");
    project.sh(&format!("mkdir ../opened; cd ../opened; cp ../b.tar release.tar\n{script}"));
    assert_eq!(
        project.read("../opened/source/a.txt") + &project.read("../opened/pinned/lib/b.txt"),
        "first\npinned\n"
    );
}

#[apply(test!)]
fn a_damaged_bundle_is_refused() {
    let project = with_source();
    let (path, verify) = (project.outside("b.tar"), || hermetic(&project, "verify --bundle ../b.tar"));
    let whole = std::fs::read(&path).unwrap();
    for at in [0, 600, whole.len() / 2, whole.len() - TAIL + 520, whole.len() - 1] {
        flip(&path, at);
        verify().exits(3).says("damaged");
        flip(&path, at);
    }
    for length in [512, whole.len() / 2, whole.len() - TAIL, whole.len() - 1] {
        project.write("../b.tar", &whole[..length]);
        verify().exits(3).says("truncated");
    }
    project.write("../b.tar", "");
    verify().exits(2).says("not a bundle");
}

#[apply(test!)]
fn a_new_seal_hides_no_change() {
    let project = with_source();
    let whole = std::fs::read(project.outside("b.tar")).unwrap();
    let verify = |edit: &dyn Fn(&mut Members)| {
        project.write("../b.tar", resealed(&whole, edit));
        hermetic(&project, "verify --bundle ../b.tar")
    };
    verify(&|_| {}).succeeds();
    for (prefix, cause) in [
        ("source/a.txt", "other source: a.txt"),
        ("out/main/made", "changed: main/made"),
        ("pinned/lib/", "not the pinned one"),
        ("blobs/", "does not have the hash that names it"),
    ] {
        let edit = |members: &mut Members| {
            members.iter_mut().find(|(name, _)| name.starts_with(prefix)).unwrap().1[0] ^= 1;
        };
        verify(&edit).exits(3).says(cause);
    }
    for (name, cause) in [
        ("source/../../../../../../escaped", "contains `..`"),
        ("source/./b.txt", "not a plain path"),
        ("source/a.txt", "stands twice"),
        ("source/a.txt/below", "no folder"),
        ("source/.git/config", "no source file"),
        ("source/fix.txt", "other source: fix.txt"),
        ("out/main/more", "extra: main/more"),
    ] {
        verify(&|members| members.push((name.to_owned(), b"x".to_vec()))).exits(3).says(cause);
    }
    verify(&|members| members.retain(|(_, bytes)| bytes.len() < 100_000)).exits(3).says("it lacks");
    assert_eq!(project.sh("find .. -name escaped").stdout, "");
}

#[apply(test!)]
fn a_bundle_of_a_false_claim_does_not_rebuild() {
    need(&["unshare"]);
    let project = built("run = 'tr a-z A-Z < a.txt > made'");
    project.write("a.txt", "other\n");
    hermetic(&project, "bundle -o ../b.tar").exits(3).says("other source: a.txt");
    assert!(!project.path("../b.tar").exists());
    project.write("a.txt", "first\n");
    substitute(&project, "WRONG\n");
    hermetic(&project, "bundle -o ../b.tar").succeeds();
    verify_alone(&project, &["--rebuild"])
        .exits(3)
        .says("not reproduced: main/made")
        .says("WRONG")
        .says("FIRST");
}

#[apply(test!)]
fn pinned_outputs_stand_in_for_a_step_with_a_network() {
    let download = "[step.get]\nnetwork = true\ninputs = []\nrun = 'echo got > file'\noutputs = ['file']";
    let project = unbuilt(&format!("needs = ['get']\nrun = 'cp /in/get/file made'\n{download}"));
    hermetic(&project, "lock").succeeds();
    hermetic(&project, "build get").succeeds();
    hermetic(&project, "bundle -o ../b.tar").succeeds();
    hermetic(&project, "verify --bundle ../b.tar --rebuild").exits(2).says("--allow-network");
    hermetic(&project, "build").succeeds();
    hermetic(&project, "bundle -o ../b.tar").succeeds();
    hermetic(&project, "verify --bundle ../b.tar --rebuild").succeeds().prints("not rebuilt: `get`");
}

#[apply(test!)]
fn conda_packages_are_in_a_full_bundle_and_not_in_a_thin_one() {
    need(&["unshare"]);
    let project = Project::new(&format!("lock = 'shell.lock'\n[step.main]\noutputs = ['made']\n{COPY}"));
    project.write("a.txt", "first\n").write(&format!("{}/é \\\n.txt", "long".repeat(40)), "");
    hermetic(&project, "build").succeeds();
    hermetic(&project, "bundle -o ../b.tar").succeeds();
    verify_alone(&project, &["--rebuild", "--strict", "--allow-copy", "main"]).succeeds();

    hermetic(&project, "bundle --thin -o ../b.tar").succeeds();
    assert!(project.outside("b.tar").metadata().unwrap().len() < 100_000);
    verify_alone(&project, &[]).succeeds();
    verify_alone(&project, &["--rebuild", "--offline"]).exits(4);
}
