//! Running a unit test in a process of its own, under caps on memory and processor time.

use std::path::{Path, PathBuf};
use std::process::Command;

const FOLDER: &str = "HERMETIC_TEST_CAPPED";

/// Runs the calling test again, and there gives `body` an empty folder. The process is root in a
/// user namespace, so it may `chroot`. Processor time, unlike the clock, does not follow the load.
pub fn capped(mebibytes: u32, seconds: u32, body: impl FnOnce(&Path)) {
    if let Some(folder) = std::env::var_os(FOLDER) {
        return body(&PathBuf::from(folder));
    }
    let folder = tempfile::tempdir().unwrap();
    let script = format!("ulimit -d {} && ulimit -t {seconds} && exec unshare -r \"$@\"", mebibytes << 10);
    let mut again = Command::new("sh");
    again.args(["-c", &script, "sh"]).arg(std::env::current_exe().unwrap());
    again.args(["--include-ignored", "--nocapture", "--exact", std::thread::current().name().unwrap()]);
    // Each idle thread's stack counts against the cap.
    let output = again.env(FOLDER, folder.path()).env("RAYON_NUM_THREADS", "2").output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let end = &stderr[stderr.floor_char_boundary(stderr.len().saturating_sub(2000))..];
    assert!(output.status.success() && stdout.contains("1 passed"), "{}\n{end}", output.status);
    println!("{stdout}");
}
