//! GPUs on a machine with no CDI file.

use super::stand_in::{LOOK, Machine};

#[apply(test!)]
fn the_driver_is_found_under_usr_and_under_usr_local_nvidia() {
    let machine = Machine::new(&format!("{LOOK}; command -v nvidia-smi"));
    let expected = |version| {
        format!(
            "/dev/nvidia-uvm /dev/nvidia0 /dev/nvidia1 /dev/nvidiactl\nstand-in libcuda {version}\n/.hermetic/gpu/bin/nvidia-smi\n"
        )
    };
    assert_eq!(machine.seen(&[]), expected("550.1"));
    // The older driver's library stays behind, with the link that `ldconfig` made for it.
    machine.project.sh("ln -s libcuda.so.550.1 ../host/usr/lib64/libcuda.so.1");
    machine.install("560.2", "usr/local/nvidia");
    assert_eq!(machine.seen(&[]), expected("560.2"));
    machine.hermetic(&["doctor"]).prints("compute capability 8.6,7.5; driver 560.2");
}

#[apply(test!)]
fn an_index_or_a_uuid_gives_that_cards_node_alone() {
    let machine = Machine::new("echo /dev/nvidia[0-9]");
    assert_eq!(machine.seen(&["--gpus", "0"]), "/dev/nvidia1\n");
    assert_eq!(machine.seen(&["--gpus", "GPU-bbbb"]), "/dev/nvidia0\n");
    machine.refused(&["--gpus", "5"]).says("no GPU `5`").says("GPU-aaaa");
}

#[apply(test!)]
fn each_missing_part_is_an_error_before_anything_runs() {
    let machine = Machine::new(":");
    machine.remove("usr/lib64/libcuda.so.550.1");
    machine.refused(&[]).says("libcuda.so.1 was not found");
    machine.remove("dev/nvidia-uvm");
    machine.refused(&[]).says("nvidia-modprobe");
    machine
        .project
        .write("../host/usr/bin/nvidia-smi", "#!/bin/sh\necho Driver/library version mismatch; exit 18\n");
    machine.refused(&[]).says("version mismatch");
    machine.remove("usr/bin/nvidia-smi");
    machine.refused(&[]).says("no `nvidia-smi`");
    machine.remove("dev/nvidia0");
    machine.remove("dev/nvidia1");
    machine.refused(&[]).says("no GPU was found");
}

#[apply(test!)]
fn a_step_that_does_not_ask_gets_no_gpu_whatever_its_variables_say() {
    let machine = Machine::new(":");
    let script = "echo /dev/nvidia* /.hermetic/gpu* /sys/bus* /proc/driver/* \"[$LD_LIBRARY_PATH]\"";
    machine
        .project
        .write("hermetic.toml", crate::native::manifest(script) + "env.NVIDIA_VISIBLE_DEVICES = 'all'\n");
    assert_eq!(
        machine.seen(&["--gpus", "all"]),
        "/dev/nvidia* /.hermetic/gpu* /sys/bus* /proc/driver/* []\n"
    );
}
