//! Which results the service's cache and the local one may give.

use std::fs;

use super::{NONCE, build, client, cluster, configure};
use crate::fixture::Project;
use crate::harness::need;
use crate::native::manifest;

fn seen(project: &Project) -> String {
    project.read("hermetic-out/it/seen")
}

#[apply(test!)]
fn the_services_result_is_taken_unless_this_machine_must_vouch_for_it() {
    need(&["ssh-keygen"]);
    let casd = cluster(&[]);
    let [first, second] = [(); 2].map(|()| client(&casd, &manifest(NONCE)));
    build(&first, &casd, &[]).succeeds();
    assert_eq!(build(&second, &casd, &["--json"]).succeeds().json()["jobs"][0]["status"], "cached");
    assert_eq!(seen(&second), seen(&first));

    // Anyone who can use the service may have written its entry, and nobody has signed it.
    second.sh("ssh-keygen -q -t ed25519 -N '' -f ../key; echo ci $(cat ../key.pub) >../signers");
    build(&second, &casd, &["--signers", "../signers"]).succeeds();
    assert_ne!(seen(&second), seen(&first));

    let (third, shared) = (client(&casd, &manifest(NONCE)), first.outside("shared"));
    let shared = format!("file://{}", shared.display());
    build(&third, &casd, &["--remote-cache", &shared, "--push"]).succeeds().says("built, pushed");
    assert_ne!(seen(&third), seen(&second));

    let before = seen(&third);
    build(&third, &casd, &["--no-cache"]).succeeds();
    assert_ne!(seen(&third), before);

    // The service has the toolchain by now, so a new machine does not fetch it.
    build(&third, &casd, &["--no-cache", "--cache-dir", "../empty"]).succeeds();
    assert!(third.sh("find ../empty -size +1000k").stdout.is_empty());
}

/// The runner mounts a CDI file only for jobs with the property `inject=gpu`, which makes a pool of them.
#[apply(test!)]
fn gpu_jobs_go_to_their_pool_and_no_host_bound_job_is_cached() {
    let project = Project::new(&format!(
        "lock = 'shell.lock'
         [step.gpu]
         gpu = true
         outputs = ['seen']
         run = 'test -c /dev/nvidia7; {NONCE} >seen'
         [step.cpu]
         host-specific = true
         outputs = ['seen']
         run = 'test ! -e /dev/nvidia7; {NONCE} >seen'"
    ));
    project.write(
        "../cdi/card.json",
        r#"{"cdiVersion": "0.6.0", "kind": "example.org/gpu", "devices": [{"name": "one", "containerEdits":
            {"deviceNodes": [{"path": "/dev/nvidia7", "hostPath": "/dev/zero"}]}}]}"#,
    );
    let pool = format!("--runner-arg=--ro-bind-mount=gpu:{}:/etc/cdi", project.outside("cdi").display());
    let casd = cluster(&[&pool]);
    configure(&project, &casd.url, "worker-cache = '/cache'");
    build(&project, &casd, &["gpu"]).exits(4).says("the step needs a GPU").says("--gpu-platform");

    let shared = format!("file://{}", project.outside("shared").display());
    let made = || {
        build(&project, &casd, &["--gpu-platform", "inject=gpu", "--remote-cache", &shared, "--push"])
            .succeeds();
        ["gpu", "cpu"].map(|step| project.read(&format!("hermetic-out/{step}/seen")))
    };
    let (first, second) = (made(), made());
    assert!(first[0] != second[0] && first[1] != second[1]);
    assert!(!project.outside("shared/ac").exists());
    assert_eq!(fs::read_dir(project.cache.join("v1/results")).map_or(0, Iterator::count), 0);
}

#[apply(test!)]
fn a_worker_gets_the_dependencies_and_a_changed_pin_misses() {
    let (casd, (project, _server)) = (cluster(&[]), crate::dependencies::cmake::locked());
    configure(&project, &casd.url, "worker-cache = '/cache'");
    build(&project, &casd, &[]).succeeds();
    assert_eq!(project.read("hermetic-out/a/out"), "file v1 ");

    project.sh("git -C ../repo tag -f v1 v2");
    project.hermetic(&["lock", "--update"]).succeeds();
    build(&project, &casd, &[]).succeeds();
    assert_eq!(project.read("hermetic-out/a/out"), "file v2 ");
}
