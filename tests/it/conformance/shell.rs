//! `hermetic shell` carries the caller's streams, terminal and exit status.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use super::{Runner, on_every_runtime, probe};
use crate::fixture::BINARY;
use crate::harness::need;

on_every_runtime!(streams_and_status, terminal);

fn streams_and_status(runner: &Runner) {
    let project = probe("", "");
    let bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    std::fs::write(project.outside("input"), &bytes).unwrap();
    let mut shell = runner.command(&project, &["shell", "--", "sh", "-c", "cat; echo aside >&2; exit 7"]);
    let output = shell.stdin(std::fs::File::open(project.outside("input")).unwrap()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(7), "{stderr}");
    assert!(output.stdout == bytes && stderr.contains("aside\n"), "{} bytes, {stderr}", output.stdout.len());

    runner.hermetic(&project, &["shell", "--", "sh", "-c", "kill -KILL $$"]).exits(137);
    runner.hermetic(&project, &["shell", "--", "no-such-program"]).exits(127).says("no-such-program");
}

fn terminal(runner: &Runner) {
    need(&["script"]);
    let project = probe("", "");
    // The first byte printed is one that an engine's client could take for the start of a frame.
    let inside = r#"trap 'echo interrupted; exit 9' INT; printf '\1'; echo size $(stty size </dev/tty)
        read -r line; echo "got $line"; while :; do sleep 0.1; done"#;
    let shell = runner.command(&project, &["shell", "--", "sh", "-c", inside]);
    let words = [BINARY].into_iter().chain(shell.get_args().map(|word| word.to_str().unwrap()));
    let line = format!("stty rows 31 cols 97; exec {}", shlex::try_join(words).unwrap());
    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--command", &line, "/dev/null"]).current_dir(&project.dir);
    script.envs(shell.get_envs().filter_map(|(name, value)| Some((name, value?)))).env("SHELL", "/bin/sh");
    let mut script = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();

    let (mut keys, mut screen) =
        (script.stdin.take().unwrap(), BufReader::new(script.stdout.take().unwrap()).lines());
    let mut next_with =
        |word: &str| screen.by_ref().map(Result::unwrap).find(|line| line.contains(word)).expect(word);
    assert!(next_with("size").ends_with("\u{1}size 31 97"));
    keys.write_all(b"typed\n").unwrap();
    assert!(next_with("got").ends_with("got typed"));
    keys.write_all(b"\x03").unwrap();
    next_with("interrupted");
    assert_eq!(script.wait().unwrap().code(), Some(9));
}
