//! What is kept of a round that fails. A seed repeats the faults but not their timing, so a failure may
//! never be seen again.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::world::World;
use crate::build::gate::Started;
use crate::fixture::{self, Output};

thread_local! {
    /// Every round of this test so far, with all that each command printed.
    static TRANSCRIPT: RefCell<String> = const { RefCell::new(String::new()) };
}

pub fn record(line: &str) {
    TRANSCRIPT.with_borrow_mut(|text| *text += &format!("{:.3} {line}\n", jiff::Timestamp::now()));
}

fn recorded(output: Output) -> Output {
    record(&format!("  ended with {:?}\n{}{}", output.code, output.stdout, output.stderr));
    output
}

pub fn run(command: &mut Command) -> Output {
    record(&format!("  running {:?}", Vec::from_iter(command.get_args())));
    recorded(fixture::run(command))
}

pub fn finish(started: Started) -> Output {
    recorded(started.finish())
}

/// Saves the transcript, the world's files and the machine's state under `target/tmp`, and says where.
pub fn keep(world: &World<'_>, seed: u8) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("faults-{seed}-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    TRANSCRIPT.with_borrow(|text| std::fs::write(folder.join("transcript"), text)).unwrap();
    let script = r#"{ ps -eo pid,ppid,stat,wchan,lstart,args; cat /proc/locks /proc/loadavg; df "$1"; } >machine 2>&1
        find "$1" -printf '%i %n %C+ %p\n' >inodes; cp -a "$1" world"#;
    fixture::run(Command::new("sh").args(["-c", script, "-"]).arg(world.root()).current_dir(&folder));
    folder
}
