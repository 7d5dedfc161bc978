//! GPUs on an engine, with `/dev/zero` standing in for the device and scripts for NVIDIA's programs.

use super::{on_own_engines, tiny};
use crate::conformance::{Runner, Service};
use crate::fixture::{Output, Project, run};

on_own_engines!(devices_and_driver_files_are_passed);

const STEP: &str = "gpu = true
run = 'echo step$((6*7)) >&2; { ls /dev/nvidia*; cat /.hermetic/gpu/lib/libcuda.so.1; echo $DRIVER; } > made'";

/// As NVIDIA's does, it makes the device if the container's variable names it. It knows one GPU.
const HOOK: &str = r#"#!/bin/sh -e
state=$(cat)
field() { sed -n "s|.*\"$1\": *\"*\([^\",}]*\).*|\1|p"; }
config=$(echo "$state" | field bundle)/config.json
root=$(grep -o '"root": *{[^}]*}' "$config" | field path)
if grep -q NVIDIA_VISIBLE_DEVICES=GPU-known "$config"; then
    mknod -m 666 "/proc/$(echo "$state" | field pid)/root$root/dev/nvidia0" c 1 5
fi
"#;

fn project() -> Project {
    let project = tiny::project(STEP);
    let library = project.outside("driver/libcuda.so.1");
    let edits = serde_json::json!({
        "env": ["DRIVER=stand-in"],
        "deviceNodes": [{ "path": "/dev/nvidia0", "hostPath": "/dev/zero" }],
        "mounts": [{ "hostPath": library, "containerPath": "/usr/lib64/libcuda.so.1" }],
    });
    let devices = [serde_json::json!({ "name": "0", "containerEdits": edits })];
    let spec = serde_json::json!({ "cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices });
    project.write("../driver/gpu.json", spec.to_string()).write("../driver/libcuda.so.1", "library\n");
    project
}

fn build(engine: &Service, project: &Project) -> Output {
    let mut build = Runner::on(engine).command(project, &["build", "--no-cache"]);
    run(build
        .envs(["HERMETIC_CDI_DIRS", "HERMETIC_DRIVER_ROOT"].map(|name| (name, project.outside("driver")))))
}

#[track_caller]
fn assert_arrives(engine: &Service, project: &Project) {
    build(engine, project).succeeds().says("step42");
    assert_eq!(project.read("hermetic-out/main/made"), "/dev/nvidia0\nlibrary\nstand-in\n");
}

fn name_the_gpu(project: &Project, uuid: &str) {
    project.write(
        "../driver/usr/bin/nvidia-smi",
        format!("#!/bin/sh\necho '0, {uuid}, 550.1, 9.0, Stand-in'\n"),
    );
    project.sh("chmod +x ../driver/usr/bin/nvidia-smi");
}

fn devices_and_driver_files_are_passed(engine: &Service) {
    assert_arrives(engine, &project());
}

/// Docker has no hook to answer a request, and Podman would ignore one.
#[apply(test!)]
fn a_cdi_file_is_enough_on_a_machine_with_nvidias_driver() {
    let project = project();
    name_the_gpu(&project, "GPU-known");
    for engine in [Service::podman(), Service::dockerd(&[])] {
        assert_arrives(&engine, &project);
    }
}

#[apply(test!)]
fn a_request_is_proved_from_inside() {
    let hook = [("nvidia-container-runtime-hook", HOOK)];
    let (engine, project) = (
        Service::dockerd(&hook),
        tiny::project("gpu = true\nrun = 'echo step$((6*7)) >&2; ls /dev/nvidia* > made'"),
    );
    let stand_in = crate::fixture::repository("tests/it/gpu/stand-in.sh");
    project.sh(&format!("sh '{}' \"$PWD/../driver\" 550.1; rm ../driver/dev/nvidia1", stand_in.display()));
    name_the_gpu(&project, "GPU-known");
    build(&engine, &project).succeeds();
    assert_eq!(project.read("hermetic-out/main/made"), "/dev/nvidia0\n");

    name_the_gpu(&project, "GPU-other");
    let refused = build(&engine, &project).exits(4).says("without the GPU");
    assert!(!refused.stderr.contains("step42"), "{}", refused.stderr);
}

/// Where NVIDIA's runtime is the default, it reads the variables that this `runc` writes down.
#[apply(test!)]
fn a_variable_brings_no_gpu() {
    let runc = r#"#!/bin/sh
for word; do
    test "$last" = --bundle && grep -o '"env":[^]]*' "$word/config.json" > "$SEEN"
    last=$word
done
PATH=${PATH#*:} exec runc "$@"
"#;
    let seen = tempfile::NamedTempFile::new().unwrap();
    let runc = runc.replace("$SEEN", seen.path().to_str().unwrap());
    let step = "env = { NVIDIA_VISIBLE_DEVICES = 'all' }\nrun = 'echo $NVIDIA_VISIBLE_DEVICES > made'";
    let (engine, project) = (Service::dockerd(&[("runc", &runc)]), tiny::project(step));
    build(&engine, &project).succeeds();
    assert_eq!(project.read("hermetic-out/main/made"), "all\n");
    let seen = std::fs::read_to_string(seen).unwrap();
    assert!(seen.contains("NVIDIA_VISIBLE_DEVICES=void") && !seen.contains("=all"), "{seen}");
}
