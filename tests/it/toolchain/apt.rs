//! Debian packages over an image, chosen and installed by the image's own apt.

use super::{LOCK, pins, probe, seen};
use crate::fixture::{Project, repository, run};
use crate::image::registry::Registry;
use crate::image::samples::bullseye;
use crate::image::{listing, root, without_root};

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn bullseye_with_gcc_9_locks_and_builds_without_root_and_outlives_its_registry() {
    let (registry, image) = (Registry::start(), bullseye());
    registry.push(&image, "debian:11");
    let project = Project::empty();
    project.sh(&format!("cp -RT '{}' .; rm -rf hermetic-out", repository("examples/hello").display()));
    let define = |packages: &str| {
        let image = registry.name("debian:11");
        project.write("t.toml", format!("image = '{image}'\napt = [{packages}]\n[env]\nCC = 'gcc-9'\n"));
    };
    let hermetic = |args: &[&str]| run(&mut without_root(&project, &project.command(args)));
    define("'make', 'gcc-99'");
    hermetic(LOCK).exits(2).says("t.toml:2:16").says("gcc-99");
    define("'gcc-9', 'libc6-dev', 'make'");
    hermetic(LOCK).succeeds();
    let pinned = pins(&project, "apt");
    for name in ["gcc-9 9.3.", "libc6-dev 2.31", "make 4.3", "binutils 2.35"] {
        assert!(pinned.iter().any(|pin| pin.starts_with(name)), "no {name} in {pinned:?}");
    }
    assert!(!project.read("t.lock").contains("://"));
    hermetic(&["lock", "--offline", "t.toml"]).succeeds().says("up to date");

    hermetic(&["build", "--lock", "t.lock"]).succeeds();
    project
        .sh("grep -q 'GCC: (Debian 9.3' hermetic-out/hello/hello; cd hermetic-out; sha256sum -c SHA256SUMS");
    let (receipt, tree) = (project.read("hermetic-out/receipt.json"), listing(&root(&project)));

    drop(registry);
    project.sh("rm -r hermetic-out ../cache/v1/roots ../cache/v1/layers");
    hermetic(&["build", "--lock", "t.lock", "--offline", "--no-cache"]).succeeds();
    assert_eq!(project.read("hermetic-out/receipt.json"), receipt);
    project.write("../first", tree).write("../second", listing(&root(&project)));
    project.sh("diff ../first ../second");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn one_more_package_installs_only_itself_and_an_empty_cache_gets_the_same_root() {
    let project = Project::empty();
    let lock = |packages: &str| {
        project.write("t.toml", format!("image = '{}'\napt = [{packages}]\n", bullseye()));
        project.hermetic(LOCK).succeeds()
    };
    lock("'make', 'ed', 'xxd'").says("installing 3 apt packages");
    assert!(!project.read("t.lock").contains("layer"));
    project.sh("rm -r ../cache/v1/roots");
    let added = lock("'make', 'ed', 'xxd', 'patch'").says("installing 1 apt package");
    assert_eq!(added.stderr.matches("installing").count(), 1, "{}", added.stderr);
    project.write("../first", listing(&root(&project)));

    project.sh("rm -r ../cache");
    probe(&project, "command -v make patch | head -1; patch --version | head -1");
    assert_eq!(seen(&project, project.hermetic(&["build"])), "/usr/bin/make\nGNU patch 2.7.6\n");
    project.write("../second", listing(&root(&project))).sh("diff ../first ../second");

    lock("'make', 'patch'").says("- apt ed").says("installing 2 apt packages");
    assert!(!project.read("t.lock").contains("layer"));
}
