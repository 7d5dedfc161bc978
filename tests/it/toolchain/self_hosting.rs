//! This repository's own manifest. `ci/release` runs the whole build.

use std::process::Command;

use crate::fixture::{Project, repository, run};
use crate::harness::need;

fn copy(project: &Project, names: &[&str]) {
    let sources = names.iter().copied().map(repository);
    run(Command::new("cp").arg("-R").args(sources).arg(&project.dir)).succeeds();
}

#[apply(test!)]
fn the_crates_are_pinned_for_todays_cargo_files() {
    let project = Project::empty();
    copy(&project, &["hermetic.toml", "hermetic.lock", "Cargo.toml", "Cargo.lock", "lockfiles"]);
    // A stale pin is refused before the network is missed.
    let build = project.hermetic(&["build", "--offline"]);
    assert!(!build.stderr.contains("stale"), "run `cargo run -- lock`, and commit hermetic.lock");
    build.exits(4).says("--offline forbids");
    assert!(!project.read("hermetic.lock").contains("://"));
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn the_manifest_links_a_small_crate_and_the_embedded_c_for_glibc_2_17() {
    need(&["objdump", "ci-python", "twine", "auditwheel"]);
    let project = Project::new("");
    copy(
        &project,
        &["hermetic.toml", "Cargo.lock", "build.rs", "src", "lockfiles", "ci", "README.md", "LICENSE-MIT"],
    );
    let package = "[package]\nname = 'hermetic'\nversion = '1.0.0'\ndescription = 'A test'\nlicense = 'MIT'\n\
        edition = '2024'\n[build-dependencies]\ncc = '1'\n";
    project.write("Cargo.toml", package).write("src/lib.rs", "");
    project
        .write("src/main.rs", "fn main() { std::thread::spawn(|| println!(\"it runs\")).join().unwrap() }");
    run(Command::new(env!("CARGO")).args(["update", "--workspace", "--offline"]).current_dir(&project.dir))
        .succeeds();
    project.hermetic(&["lock"]).succeeds();
    project.hermetic(&["build", "--offline"]).succeeds();
    project.hermetic(&["build", "wheel"]).succeeds();
    project.sh("twine check --strict hermetic-out/wheel/*; auditwheel show hermetic-out/wheel/*");
    project
        .sh("ci-python -m pip install --no-index --target ../site hermetic-out/wheel/*; ../site/bin/hermetic")
        .prints("it runs");

    let headers =
        project.sh("cd hermetic-out/hermetic; ./hermetic; objdump -p hermetic").prints("it runs").stdout;
    assert!(!headers.contains("PATH"), "{headers}");
    let minor = |rest: &str| rest.split(['.', '\n']).next().unwrap().parse::<u32>().unwrap();
    assert!(headers.split("GLIBC_2.").skip(1).map(minor).max().unwrap() <= 17, "{headers}");
}
