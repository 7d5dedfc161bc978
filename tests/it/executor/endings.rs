//! A job that fails or is interrupted.

use rustix::process::{Pid, Signal, kill_process};

use super::{Gate, NONCE, build, client, cluster, eventually, spawn};
use crate::fixture::Output;
use crate::native::manifest;

#[apply(test!)]
fn failures_read_as_local_ones_and_every_try_runs() {
    let casd = cluster(&[]);
    let steps = format!(
        "lock = 'shell.lock'
         [step.exits]
         retries = 1
         outputs = ['x']
         run = 'echo to stderr >&2; {NONCE}; exit 7'
         [step.hangs]
         timeout = '1s'
         outputs = ['x']
         run = 'sleep 600'
         [step.misnames]
         outputs = ['x']
         run = 'touch y'"
    );
    let project = client(&casd, &steps);
    let failed = build(&project, &casd, &["--keep-going"])
        .exits(1)
        .says("step `exits` failed with exit code 7; its log ends:\n  | to stderr")
        .says("`hermetic log exits`")
        .says("step `hangs` timed out after 1s")
        .says("step `misnames` made no file that matches `x`")
        .says("hint: it wrote y");
    assert!(!failed.stderr.contains("--failed"), "the files stayed on the worker");
    let [first, second] =
        ["1", "2"].map(|n| project.hermetic(&["log", "exits", "--try", n]).succeeds().prints("to stderr"));
    assert_ne!(first.stdout, second.stdout);
}

#[apply(test!)]
fn ctrl_c_ends_the_job_on_the_worker() {
    let casd = cluster(&[]);
    let gate = Gate::new();
    let project = client(&casd, &manifest(&gate.script()));
    let mut running = spawn(&project, &casd);
    gate.reached(&mut running);
    kill_process(Pid::from_child(&running), Signal::INT).unwrap();
    let ended = Output::from(running.wait_with_output().unwrap()).exits(130);
    assert!(!ended.stderr.contains("may still be running"), "{}", ended.stderr);
    eventually("the step is gone", || gate.waiter().is_none().then_some(()));
    assert!(!project.path("hermetic-out").exists());
}
