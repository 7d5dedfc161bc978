//! `hermetic image export` and `push`.

use super::local::EngineImage;
use super::registry::Registry;
use super::samples::{busybox, digest};
use super::server::{Reply, Server};
use super::{command, empty_cache, listing, lock, locked_digest, root, without_root};
use crate::fixture::{Project, repository, run};

const EXPORT: &[&str] = &["image", "export", "t.lock", "-o", "t.tar"];

/// A project whose `t.lock` adds a link and a variable to busybox.
fn toolchain() -> Project {
    let (image, project) = (busybox(), Project::empty());
    project.sh(&format!("cp -r '{}' image", image.trim_start_matches("oci:").trim_end_matches(":latest")));
    project.write("t.toml", "image = 'oci:image'\nenv.ADDED = 'a b'\nlinks.'/opt/tools' = '/bin'\n");
    project.hermetic(&["lock", "t.toml", "-o", "t.lock"]).succeeds();
    project
}

#[apply(test!)]
fn the_archive_is_the_same_from_any_cache_user_and_umask() {
    let project = toolchain();
    let hash = || digest(&std::fs::read(project.path("t.tar")).unwrap());
    let first = (project.hermetic(EXPORT).succeeds().stdout, hash());
    project.sh("rm t.tar; sleep 1");
    empty_cache(&project);
    let printed =
        run(without_root(&project, &project.command(EXPORT)).env("RAYON_NUM_THREADS", "1")).succeeds().stdout;
    assert_eq!((printed, hash()), first);
}

#[apply(test!)]
fn docker_loads_and_runs_the_archive() {
    let (project, name) = (toolchain(), EngineImage::new("export"));
    run(project.command(EXPORT).args(["--name", &name.0])).succeeds();
    let script = "/opt/tools/echo $FROM_IMAGE $ADDED";
    project
        .sh(&format!("docker load -i t.tar; docker run --rm --network none {} sh -c '{script}'", name.0))
        .prints("yes a b");
}

#[apply(test!)]
fn a_pushed_toolchain_locks_again_to_the_same_root() {
    let (project, registry) = (toolchain(), Registry::start());
    let exported = project.hermetic(EXPORT).succeeds().stdout;
    let pushed =
        run(&mut command(&project, &["image", "push", "t.lock", &registry.name("kept:1")])).succeeds().stdout;
    assert_eq!(pushed, format!("{}@{exported}", registry.name("kept:1")));
    project.sh(&format!(
        "skopeo --insecure-policy copy --src-tls-verify=false docker://{} dir:copy",
        registry.name("kept:1")
    ));
    for reference in [pushed.trim(), &format!("oci-archive:{}", project.path("t.tar").display())] {
        let again = Project::empty();
        lock(&again, reference, &[]).succeeds();
        assert_eq!(locked_digest(&again), exported.trim());
        assert_eq!(listing(&root(&again)), listing(&root(&project)));
        assert_eq!(again.hermetic(EXPORT).succeeds().stdout, exported);
    }
}

#[apply(test!)]
fn a_registry_that_refuses_a_layer_unread_and_hangs_up_has_its_status_named() {
    crate::harness::need(&["busybox"]);
    let server = Server::hasty(|request| match request.method.as_str() {
        "HEAD" => Reply::new(404, ""),
        "POST" => Reply::new(202, "").header("Location", "/v2/kept/blobs/uploads/1"),
        "PUT" if request.header("content-length").unwrap().len() > 6 => Reply::new(413, ""),
        _ => Reply::new(201, ""),
    });
    let project = Project::empty();
    project.sh(
        "mkdir -p root/bin; cd root/bin; cp \"$(command -v busybox)\" sh; head -c 20M /dev/urandom >large",
    );
    lock(&project, "rootfs:root", &[]).succeeds();
    let push = ["image", "push", "--base", "t.lock", &format!("{}/kept:1", server.host)];
    for _ in 0..8 {
        run(&mut command(&project, &push)).says("413 Payload Too Large");
    }
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn an_exported_conda_toolchain_builds_the_same_artifacts() {
    let project = Project::example("hello");
    let gcc7 = repository("lockfiles/gcc7.lock");
    let export = ["image", "export", gcc7.to_str().unwrap(), "-o", "../gcc7.tar"];
    let digest = project.hermetic(&export).succeeds().stdout;
    let other = Project::empty();
    other.write("t.lock", std::fs::read(&gcc7).unwrap());
    assert_eq!(run(&mut without_root(&other, &other.command(EXPORT))).succeeds().stdout, digest);

    project.write("../kept.toml", "image = 'oci-archive:gcc7.tar'");
    project.hermetic(&["lock", "../kept.toml", "-o", "../kept.lock"]).succeeds();
    let [original, kept] = ["gcc7.lock", "../kept.lock"].map(|lock| {
        project.hermetic(&["build", "--no-cache", "--lock", lock]).succeeds();
        project
            .read("hermetic-out/SHA256SUMS")
            .lines()
            .filter(|line| !line.ends_with("receipt.json"))
            .collect::<String>()
    });
    assert!(!original.is_empty() && original == kept);
}

#[apply(test!)]
fn a_bad_request_is_refused_and_leaves_the_old_archive() {
    let project = toolchain();
    project.write("t.tar", "old").sh("rm -r image");
    empty_cache(&project);
    project.hermetic(EXPORT).exits(2).says("cannot open");
    assert_eq!(project.read("t.tar"), "old");
    project.hermetic(&["image", "export", "t.lock", "-o", "no/t.tar"]).exits(2).says("no/t.tar");
    project.hermetic(&["image", "push", "t.lock", "127.0.0.1:1/Upper"]).exits(2).says("lower-case");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_toolchain_of_over_4_gib_is_exported_in_several_layers() {
    crate::harness::need(&["busybox", "jq"]);
    let project = Project::empty();
    project.sh("mkdir -p root/bin; cd root/bin; cp \"$(command -v busybox)\" sh; echo a >a; echo b >b; truncate -s 2100M a b");
    project.write("t.toml", "image = 'rootfs:root'").hermetic(&["lock", "t.toml"]).succeeds();
    project.hermetic(EXPORT).succeeds();
    let files = project.sh("for layer in $(tar -xOf t.tar manifest.json | jq -r '.[0].Layers[]'); do
        tar -xOf t.tar $layer | tar -tz | grep -x 'bin/.' | xargs
    done");
    assert_eq!(files.stdout, "bin/a\nbin/b\n");
}
