//! The kit of `ci/gpu-check`, as far as a stand-in can take it.

use std::process::Command;

use super::stand_in::Machine;
use crate::fixture::{BINARY, repository, run};
use crate::harness::need;

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn it_works_offline_and_passes_no_gpu_that_computes_nothing() {
    need(&["strip", "unshare"]);
    let Machine { project } = Machine::new(":");
    let mut prepare = Command::new(repository("ci/gpu-check"));
    prepare.args(["prepare", "--binary", BINARY, "kit.tar.gz"]).current_dir(&project.dir);
    run(prepare.env("HERMETIC_CACHE", &project.cache)).succeeds();
    // That leaves a release build its room in the kit's 50 MB.
    project
        .sh("tar -xzf kit.tar.gz; test $(tar -cz --exclude gpu-kit/hermetic gpu-kit | wc -c) -lt 35000000");

    let mut check = Command::new("unshare");
    check.args(["--net", "--map-root-user", "gpu-kit/gpu-check", "run"]).current_dir(&project.dir);
    run(check.env("HERMETIC_CDI_DIRS", "").env("HERMETIC_DRIVER_ROOT", project.outside("host")))
        .exits(1)
        .prints("PASS: a step without gpu sees no device")
        .says("/dev/nvidia0")
        .says("stand-in libcuda 550.1")
        .prints("FAIL: a step with gpu launches the kernel");
}
