//! Machines as they come: a plain user, MIG, Slurm, an older driver and a fresh boot.

use super::stand_in::{LOOK, Machine};
use crate::fixture::{Output, run};
use crate::image::without_root;
use crate::native::manifest;

const YAML: &str = include_str!("nvidia.yaml");
const NODES: &str = "echo /dev/nvidia[0-9]";

/// With more nodes, which all devices share.
fn with_nodes(names: &[&str]) -> String {
    let nodes = names.iter().map(|name| format!("    - {{path: /dev/{name}, hostPath: HOST/dev/{name}}}\n"));
    YAML.replace("    - path: /dev/nvidiactl\n", &(String::from_iter(nodes) + "    - path: /dev/nvidiactl\n"))
}

#[apply(test!)]
fn a_plain_user_needs_no_display_and_only_reads_migs_capabilities() {
    let machine = Machine::new(":");
    let names = ["dri/card0", "dri/renderD128", "nvidia-caps/nvidia-cap12", "nvidia-uvm"];
    machine.describe("cdi/nvidia.yaml", &with_nodes(&names));
    machine.project.sh("rm -r ../cache; cd ../host/dev; mkdir dri nvidia-caps
        touch dri/card0 dri/renderD128 nvidia-caps/nvidia-cap12; chmod 0 dri/*; chmod 444 nvidia-caps/*");
    let doctor = || run(&mut without_root(&machine.project, &machine.command(&["doctor"])));
    doctor().prints("compute capability 8.6,7.5");
    machine.project.sh("cd ../host/dev; rm nvidia-uvm; touch nvidia-uvm; chmod 444 nvidia-uvm");
    doctor().prints("cannot use the GPU device").prints("nvidia-uvm");
}

#[apply(test!)]
fn all_means_the_gpus_that_the_scheduler_gave() {
    let machine = Machine::new(NODES);
    let build = |visible: &str, flags: &[&str]| -> Output {
        let mut command = machine.command(&["build", "--no-cache", "--runtime", "native"]);
        run(command.args(flags).env("CUDA_VISIBLE_DEVICES", visible))
    };
    let seen = |visible: &str, flags: &[&str]| {
        build(visible, flags).succeeds();
        machine.project.read("hermetic-out/it/seen")
    };
    assert_eq!(seen("0", &[]), "/dev/nvidia1\n");
    assert_eq!(seen("GPU-bb,-1,0", &[]), "/dev/nvidia0\n");
    assert_eq!(seen("0", &["--gpus", "1"]), "/dev/nvidia0\n");
    build("", &[]).exits(4).says("CUDA_VISIBLE_DEVICES");

    // Under `ConstrainDevices`, the driver lists only the job's cards.
    machine.project.sh("sed -i '/\"1, GPU-bbbb/s/echo/:/' ../host/usr/bin/nvidia-smi");
    assert_eq!(machine.seen(&["--no-cache"]), "/dev/nvidia1\n");
    machine.describe("cdi/nvidia.yaml", &YAML.replace("name: \"1\"", "name: MIG-cccc"));
    assert_eq!(machine.seen(&["--no-cache"]), "/dev/nvidia1\n");
    assert_eq!(seen("MIG-cccc", &[]), "/dev/nvidia0\n");
}

#[apply(test!)]
fn the_toolchains_libcuda_goes_first_only_on_an_older_driver() {
    let machine = Machine::new(":");
    machine.project.write(
        "t.toml",
        format!(
            "image = '{}'\nlinks.'/usr/local/cuda' = '/usr/local/cuda-13'\nfiles.'/usr/local/cuda-13/compat/libcuda.so.580.65.06' = ''",
            crate::image::samples::busybox()
        ),
    );
    machine.project.hermetic(&["lock", "t.toml"]).succeeds();
    machine.project.write("hermetic.toml", manifest("echo $LD_LIBRARY_PATH") + "gpu = true\n");
    assert_eq!(machine.seen(&["--lock", "t.lock"]), "/usr/local/cuda/compat:/.hermetic/gpu/lib\n");
    machine.install("580.1", "usr");
    assert_eq!(machine.seen(&["--lock", "t.lock"]), "/.hermetic/gpu/lib\n");
}

#[apply(test!)]
fn after_a_boot_the_nodes_are_made_and_no_service_need_run() {
    let machine = Machine::new(LOOK);
    let socket = "    - {hostPath: HOST/socket, containerPath: /run/nvidia-persistenced/socket}\n";
    let described =
        with_nodes(&["nvidia-uvm", "nvidia-modeset"]).replace("  hooks:\n", &format!("{socket}  hooks:\n"));
    machine.describe("cdi/nvidia.yaml", &described);
    machine.project.sh(r#"cd ../host; mkdir later; mv dev/* later
        printf '#!/bin/sh\nmv %s/later/nvidia-uvm %s/dev\n' "$PWD" "$PWD" > usr/bin/nvidia-modprobe; chmod +x usr/bin/*
        sed -i "1a cp -Pn $PWD/later/nvidia[0-9c]* $PWD/dev || :" usr/bin/nvidia-smi"#);
    assert_eq!(
        machine.seen(&[]),
        "/dev/nvidia-uvm /dev/nvidia0 /dev/nvidia1 /dev/nvidiactl\nstand-in libcuda 550.1\n"
    );
}
