//! A connection that drops, and a service that restarts or loses files.

use super::{Gate, NONCE, client, cluster, eventually, spawn};
use crate::fixture::Output;
use crate::native::manifest;

#[apply(test!)]
fn a_lost_connection_resumes_the_upload_the_wait_and_the_download() {
    let casd = cluster(&[]);
    let gate = Gate::new();
    let script = format!("{}; {NONCE}; head -c 40000000 /dev/zero", gate.script());
    // A service may not merge such a job with one that runs, so a second submission would show.
    let project = client(&casd, &(manifest(&script) + "host-specific = true\n"));
    casd.relay.cut_at([10_000_000, 30_000_000]);
    let mut running = spawn(&project, &casd);
    let waiter = gate.reached(&mut running);
    casd.relay.take_bytes();
    casd.relay.cut();
    eventually("the client is back", || (casd.relay.take_bytes()[1] > 0).then_some(()));
    assert_eq!(gate.waiter(), Some(waiter));
    gate.open();
    let ended = Output::from(running.wait_with_output().unwrap()).succeeds();
    assert!(!ended.stderr.contains("again"), "{}", ended.stderr);
    assert_eq!(project.path("hermetic-out/it/seen").metadata().unwrap().len(), 40_000_037);
    assert!(casd.relay.take_bytes()[1] < 60_000_000, "the download started over");
}

#[apply(test!)]
fn a_lost_blob_is_sent_again_and_a_forgotten_job_is_submitted_again() {
    let mut casd = cluster(&[]);
    let gates = [Gate::new(), Gate::new()];
    let steps = format!(
        "lock = 'shell.lock'
         [step.first]
         outputs = ['made']
         run = '{}; cp input made'
         [step.second]
         needs = ['first']
         outputs = ['made']
         run = '{}; cat input /in/first/made >made'",
        gates[0].script(),
        gates[1].script(),
    );
    let project = client(&casd, &steps);
    project.write("input", "text\n").write("unchanged", "lost\n");
    let mut running = spawn(&project, &casd);
    gates[0].reached(&mut running);
    std::fs::remove_file(casd.blob(&project.sh("sha256sum unchanged").stdout[..64])).unwrap();
    gates[0].open();

    let before = gates[1].reached(&mut running);
    casd.restart();
    eventually("the job runs anew", || Some(gates[1].reached(&mut running)).filter(|now| *now != before));
    gates[1].open();
    let ended = Output::from(running.wait_with_output().unwrap()).succeeds();
    assert_eq!(ended.stderr.matches("submitting `second` again").count(), 2, "{}", ended.stderr);
    assert_eq!(project.read("hermetic-out/second/made"), "text\ntext\n");
}
