//! Limits on memory and processes fail a step that meets them, and change no other.

use super::{REPORT, Runner, Runtime, on_every_runtime, probe};
use crate::harness::need_root;

on_every_runtime!(memory, processes);

/// Holds 100 MB: `tail` keeps a line until it ends.
const HUNGRY: &str = "head -c 100000000 /dev/zero | tail -n 1 >/dev/null";

/// The step's own status is 0, which must not get its result cached.
fn memory(runner: &Runner) {
    need_root("making cgroups");
    let project = probe(&format!("{HUNGRY} && echo fed || echo starved"), "");
    runner
        .hermetic(&project, &["build", "--max-memory", "48M"])
        .exits(1)
        .says("killed for lack of memory")
        .says("48.00 MiB");
    runner.hermetic(&project, &["build", "--max-memory", "1G", "--max-processes", "50"]).succeeds();
    assert_eq!(project.read(REPORT), "fed\n");
    runner.hermetic(&project, &["build", "--max-memory", "48M"]).succeeds().says("cached");

    // Killing frees none of this, so the sandbox's init may be killed too.
    let project = probe("head -c 100000000 /dev/zero >/dev/shm/large", "");
    runner.hermetic(&project, &["build", "--max-memory", "48M"]).exits(1).says("killed for lack of memory");
}

fn processes(runner: &Runner) {
    need_root("making cgroups");
    // Each `timeout` waits for its child, and does not try again as a shell would.
    let nested = |depth: usize| probe(&format!("{} true || true", "timeout 600 ".repeat(depth)), "");
    runner.hermetic(&nested(26), &["build", "--max-processes", "30"]).succeeds();
    runner
        .hermetic(&nested(30), &["build", "--max-processes", "30"])
        .exits(1)
        .says("a limit of 30 processes");
}

#[apply(test!)]
fn without_a_limit_of_its_own_a_step_killed_for_memory_is_told_so() {
    need_root("making cgroups");
    // A limited build beside it stands in for a full machine: the kernel has one count for both.
    let sleep = super::unique_sleep();
    let waiting = probe(&sleep, "");
    let build = waiting.command(&["build"]).stderr(std::process::Stdio::piped()).spawn().unwrap();
    super::eventually("the step runs", || super::is_running(&sleep));
    probe(HUNGRY, "").hermetic(&["build", "--max-memory", "48M"]).exits(1);
    rustix::process::kill_process(super::find_process(&sleep).unwrap(), rustix::process::Signal::KILL)
        .unwrap();
    crate::fixture::Output::from(build.wait_with_output().unwrap()).exits(1).says("for lack of memory");
}

#[apply(test!)]
fn a_machine_without_cgroups_refuses_a_limit() {
    let (project, native) = (probe("", ""), Runtime::Native.runner());
    let build = native.command(&project, &["build", "--max-memory", "1G"]);
    crate::native::wrapped(
        crate::native::OWN_NAMESPACE,
        r#"mount -t tmpfs -o ro none /sys/fs/cgroup; exec "$@""#,
        &build,
    )
    .exits(4)
    .says("does not allow the limits")
    .says("Delegate=yes");
    project.hermetic(&["build", "--max-memory", "1k"]).exits(2).says("the least is 32M");
}
