//! The driver and the compute capability decide a cache hit, and stay out of the receipt.

use super::stand_in::Machine;

/// It prints something new each time that it really runs.
const NONCE: &str = "cat /proc/sys/kernel/random/uuid";

#[apply(test!)]
fn another_driver_or_compute_capability_is_a_miss() {
    let machine = Machine::new(NONCE);
    let first = machine.seen(&[]);
    assert_eq!(machine.seen(&[]), first);
    machine.project.write("../host/capability", "9.0\n");
    assert_ne!(machine.seen(&[]), first);
    machine.install("560.2", "usr");
    assert_ne!(machine.seen(&[]), first);
    machine.install("550.1", "usr");
    assert_eq!(machine.seen(&[]), first);
    assert_ne!(machine.seen(&["--gpus", "0"]), machine.seen(&["--gpus", "1"]));
}

#[apply(test!)]
fn the_facts_are_observed_and_the_receipt_is_the_same_without_them() {
    let machine = Machine::new("echo same");
    machine.seen(&[]);
    let receipt = machine.project.read("hermetic-out/receipt.json");
    machine.install("560.2", "usr");
    machine.seen(&[]);
    assert_eq!(machine.project.read("hermetic-out/receipt.json"), receipt);
    let observed = machine.project.read("hermetic-out/observations.json");
    assert!(observed.contains("560.2") && observed.contains("8.6,7.5"), "{observed}");
}

#[apply(test!)]
fn a_driver_too_old_to_tell_the_capability_is_keyed_by_model() {
    let machine = Machine::new(NONCE);
    machine.remove("capability");
    assert_ne!(machine.seen(&["--gpus", "0"]), machine.seen(&["--gpus", "1"]));
    machine.hermetic(&["doctor"]).prints("driver 550.1; model Stand-in A,Stand-in B");
}

#[apply(test!)]
fn with_no_driver_to_ask_a_changed_description_is_a_miss() {
    let machine = Machine::new(NONCE);
    machine.remove("usr/bin/nvidia-smi");
    machine.describe("cdi/vendor.json", super::cdi::JSON);
    let first = machine.seen(&[]);
    assert_eq!(machine.seen(&[]), first);
    machine.describe("cdi/vendor.json", &super::cdi::JSON.replace("/dev/zero", "/dev/null"));
    assert_ne!(machine.seen(&[]), first);
}
