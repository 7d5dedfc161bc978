//! GPUs that CDI files describe.

use super::stand_in::{LOOK, Machine};

const YAML: &str = include_str!("nvidia.yaml");

/// It mounts a whole folder of libraries, and its vendor has no `nvidia-smi`.
pub const JSON: &str = r#"{"cdiVersion": "0.6.0", "kind": "example.org/gpu", "devices": [{"name": "one", "containerEdits": {
    "deviceNodes": [{"path": "/dev/nvidia7", "hostPath": "/dev/zero"}], "env": null,
    "mounts": [{"hostPath": "HOST/usr", "containerPath": "/opt/vendor"}],
    "hooks": [{"hookName": "createContainer", "path": "/bin/hook", "args": ["hook", "update-ldcache", "--folder", "/opt/vendor/lib64"]}]
}}]}"#;

#[apply(test!)]
fn devices_mounts_variables_and_hooks_arrive_and_the_toolchain_is_unchanged() {
    let machine = Machine::new(&format!(
        "{LOOK}; echo $NVIDIA_VISIBLE_DEVICES; head -c 3 /dev/nvidia1 | wc -c; cat /firmware/nvidia/blob
         cmp /usr/lib/chained/libcuda.so /usr/lib/x86_64-linux-gnu/libcuda.so.550.1; test -c /dev/char/195:255
         /usr/bin/env nvidia-smi -q >/dev/null
         for path in / /usr/bin /usr/bin/nvidia-smi /firmware /opt/base /dev; do test ! -w $path; done"
    ));
    machine.describe("cdi/nvidia.yaml", YAML);
    assert_eq!(
        machine.seen(&[]),
        "/dev/nvidia0 /dev/nvidia1 /dev/nvidiactl\nstand-in libcuda 550.1\nvoid\n3\n8.6\n"
    );
    machine.project.write("hermetic.toml", crate::native::manifest("echo /firmware* /usr/bin/nvidia*"));
    assert_eq!(machine.seen(&[]), "/firmware* /usr/bin/nvidia*\n");
}

#[apply(test!)]
fn a_device_is_chosen_by_its_name_or_its_full_name() {
    let machine = Machine::new("echo /dev/nvidia[0-9]");
    machine.describe("cdi/nvidia.yaml", &format!("\u{feff}{}", YAML.replace('\n', "\r\n")));
    assert_eq!(machine.seen(&["--gpus", "0"]), "/dev/nvidia1\n");
    assert_eq!(machine.seen(&["--gpus", "nvidia.com/gpu=1"]), "/dev/nvidia0\n");
    machine.refused(&["--gpus", "2"]).says("no GPU `2`").says("nvidia.com/gpu=1");
}

#[apply(test!)]
fn json_works_and_a_later_folder_wins() {
    let machine = Machine::new(LOOK);
    machine.remove("usr/bin/nvidia-smi");
    machine.describe("cdi/vendor.json", &JSON.replace("nvidia7", "nvidia6"));
    machine.describe("cdi-run/vendor.json", JSON);
    assert_eq!(machine.seen(&[]), "/dev/nvidia7\nstand-in libcuda 550.1\n");
}

#[apply(test!)]
fn a_file_left_stale_by_a_driver_upgrade_fails_before_the_step() {
    let machine = Machine::new(":");
    machine.describe("cdi/nvidia.yaml", YAML);
    machine.install("560.2", "usr");
    machine
        .refused(&[])
        .says("nvidia.yaml")
        .says("libcuda.so.550.1 does not exist")
        .says("nvidia-ctk cdi generate");
}

#[apply(test!)]
fn a_file_that_cannot_be_honoured_is_named() {
    let machine = Machine::new(":");
    for (text, cause) in [
        ("kind: [".to_owned(), "is not a CDI file"),
        (YAML.replace("/firmware/nvidia/blob", "/usr/../../blob"), "contains `..`"),
        (YAML.replace("/usr/bin/nvidia-cdi-hook", "/opt/set-up"), "needs the hook /opt/set-up"),
        (YAML.replace("- path: /dev/nvidiactl", "- path: /etc/passwd"), "not under /dev"),
    ] {
        machine.describe("cdi/nvidia.yaml", &text);
        machine.refused(&[]).says("nvidia.yaml").says(cause);
    }
}
