//! The faults.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use super::evidence::{finish, record, run};
use super::world::World;
use crate::build::gate::Started;
use crate::dice::Dice;
use crate::fixture::Output;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    /// At a moment by the clock, which favours the long stages.
    Signal,
    /// At a system call that changes a folder, which also finds the short ones.
    KillAtCall,
    FullDisk,
    CutConnections,
    Corruption,
    /// Files anywhere in the cache, before a build and beside one.
    Deletion,
}

/// What may be called at the edges of a stage. `?` lets strace pass over one that a CPU lacks.
const CALLS: [&str; 6] =
    ["?rename,?renameat", "renameat2", "?mkdir,mkdirat", "?unlink,unlinkat", "flock", "?link,linkat,write"];

impl Harm {
    pub const ALL: [Self; 8] = [
        Self::Signal,
        Self::KillAtCall,
        Self::FullDisk,
        Self::Signal,
        Self::CutConnections,
        Self::KillAtCall,
        Self::Corruption,
        Self::Deletion,
    ];

    /// Whether the fault came in time to matter.
    pub fn strike(self, world: &World<'_>, dice: &mut Dice) -> bool {
        match self {
            Self::Signal => in_company(world, dice, signal),
            Self::KillAtCall => in_company(world, dice, kill_at_call),
            Self::FullDisk => fill_disk(world, dice),
            Self::CutConnections => cut_connections(world, dice),
            Self::Corruption => corrupt(world, dice),
            Self::Deletion => delete(world, dice),
        }
    }
}

fn victim(world: &World<'_>, dice: &mut Dice) -> Command {
    let command = match dice.below(10) {
        0 => world.command(&["lock", "box.toml", "-o", "box.lock", "--update"]),
        1 => world.command(&["lock", "--update"]),
        2 => world.command(&["cache", "gc", "--max-size", "0"]),
        3 => world.command(&["build", "--no-cache"]),
        _ => world.pushing_build(),
    };
    record(&format!("  {:?}", command.get_args().collect::<Vec<_>>()));
    command
}

/// Another checkout's build and a `cache gc` may run beside the fault, and must not feel it.
fn in_company(world: &World<'_>, dice: &mut Dice, fault: fn(&World<'_>, &mut Dice) -> bool) -> bool {
    let twin = dice.one_in(2).then(|| Started::new(world.pushing_build().current_dir(&world.twin.dir)));
    let size = dice.pick(&["0", "1M", "3M"]);
    let gc = dice.one_in(2).then(|| Started::new(&mut world.command(&["cache", "gc", "--max-size", size])));
    let struck = fault(world, dice);
    if let Some(twin) = twin {
        finish(twin).succeeds();
        world.twin.is_new();
    }
    gc.map(|gc| finish(gc).succeeds());
    struck
}

fn signal(world: &World<'_>, dice: &mut Dice) -> bool {
    let signal = *dice.pick(&[Signal::KILL, Signal::KILL, Signal::INT, Signal::TERM]);
    let started = Started::new(&mut victim(world, dice));
    std::thread::sleep(world.pace.mul_f64(dice.below(700) as f64 / 1000.0));
    record(&format!("  {signal:?}"));
    started.send(signal);
    ended_early(finish(started), 128 + signal.as_raw())
}

fn kill_at_call(world: &World<'_>, dice: &mut Dice) -> bool {
    let (calls, most) = (*dice.pick(&CALLS), 1 << dice.below(5));
    let inject = format!("inject={calls}:signal=KILL:when={}", 1 + dice.below(most));
    record(&format!("  {inject}"));
    // It follows hermetic's threads, and lets go of the programs that they start.
    let strace =
        ["strace", "-f", "-b", "execve", "-o", "/dev/null", "-e", &format!("trace={calls}"), "-e", &inject];
    let output = run(&mut under(&strace, &victim(world, dice)));
    // What was killed may have been a child on its way to becoming the sandbox.
    ended_early(output, 4)
}

fn fill_disk(world: &World<'_>, dice: &mut Dice) -> bool {
    // The world moves onto a small disk under its own path, and back again as it was left.
    let script = r#"root=$1 room=$2 side=$3; shift 3
        mount --bind "$root" "$side"; mount -t tmpfs none "$root"; cp -a "$side/." "$root"
        mount -o remount,size=$(($(df -k --output=used "$root" | tail -1) + room))k none "$root"
        status=0; (cd "$root/project"; "$@") || status=$?
        cd /; find "$side" -mindepth 2 -delete; cp -a "$root/." "$side"; exit $status"#;
    let side = tempfile::tempdir().unwrap();
    let most = 8 << dice.below(11);
    let room = dice.below(most).to_string();
    record(&format!("  {room} KiB are free"));
    let (root, side) = (world.root().to_str().unwrap(), side.path().to_str().unwrap());
    let wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "-", root, &room, side];
    let output = run(&mut under(&wrapper, &victim(world, dice)));
    // A step that cannot write fails as any other does.
    let step_failed = output.code == Some(1) && output.stderr.contains("No space left");
    step_failed || output.code != Some(0) && output.exits(4).says("the disk is full").code.is_some()
}

fn cut_connections(world: &World<'_>, dice: &mut Dice) -> bool {
    world.empty_cache();
    let cuts = 1 + dice.below(4);
    *world.cuts.lock().unwrap() = (0..cuts).map(|_| dice.below(100)).collect();
    ended_early(run(&mut victim(world, dice)), 4);
    std::mem::take(&mut *world.cuts.lock().unwrap()).len() < cuts
}

fn corrupt(world: &World<'_>, dice: &mut Dice) -> bool {
    run(world.pushing_build().args(["--out", "../elsewhere"])).succeeds();
    world.project.sh("rm -r ../elsewhere");
    let folders = ["cache/v1/blobs", "cache/v1/results", "shared"].map(|name| world.project.outside(name));
    let entries = folders.iter().flat_map(|folder| walkdir::WalkDir::new(folder).sort_by_file_name());
    let share = 1 + dice.below(4);
    let mut struck = false;
    for file in entries.flatten().filter(|entry| entry.file_type().is_file()) {
        let mut bytes = fs::read(file.path()).unwrap();
        if bytes.is_empty() || !dice.one_in(share) {
            continue;
        }
        struck = true;
        fs::remove_file(file.path()).unwrap();
        let place = dice.below(bytes.len());
        match dice.below(4) {
            0 => continue,
            1 => bytes.truncate(place),
            _ => bytes[place] ^= 1,
        }
        fs::write(file.path(), bytes).unwrap();
    }
    struck
}

fn delete(world: &World<'_>, dice: &mut Dice) -> bool {
    let elsewhere = || {
        let mut build = world.pushing_build();
        build.args(["--no-cache", "--out", "../elsewhere"]);
        build
    };
    run(&mut elsewhere()).succeeds();
    let entries = walkdir::WalkDir::new(&world.project.cache).sort_by_file_name().into_iter().flatten();
    let mut files: Vec<_> =
        entries.filter(|entry| !entry.file_type().is_dir()).map(|entry| entry.into_path()).collect();
    // Most are the toolchain's links, so the others get more than their share.
    let share = 2 << dice.below(4);
    files.retain(|file| dice.one_in(if file.is_symlink() { share * 20 } else { share }));
    record(&format!("  deleting {files:?}"));
    let beside = dice.one_in(2).then(|| Started::new(&mut elsewhere()));
    std::thread::sleep(world.pace.mul_f64(dice.below(200) as f64 / 1000.0));
    files.iter().for_each(|file| drop(fs::remove_file(file)));
    // It may fail over a file that it has just written, but it may not be wrong.
    if beside.is_some_and(|build| finish(build).code == Some(0)) {
        assert_eq!(world.project.read("../elsewhere/whole/all"), world.checkout.expected()["whole/all"]);
    }
    // The step runs on what is left of the toolchain and the source's copy.
    run(&mut elsewhere()).succeeds();
    assert_eq!(world.project.read("../elsewhere/whole/all"), world.checkout.expected()["whole/all"]);
    world.project.sh("rm -r ../elsewhere");
    !files.is_empty()
}

/// `command`, as the last arguments of `wrapper`.
fn under(wrapper: &[&str], command: &Command) -> Command {
    let mut wrapped = Command::new(wrapper[0]);
    wrapped.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    wrapped.current_dir(command.get_current_dir().unwrap());
    wrapped
}

/// Whether a command did not succeed. Then it must have died of a signal, or exited with `code`.
fn ended_early(output: Output, code: i32) -> bool {
    match output.code {
        Some(0) => false,
        None => true,
        // Only `build` starts over by itself when it meets damage that an earlier round did.
        Some(3) if output.stderr.contains("run the command again") => true,
        Some(_) => output.exits(code).code.is_some(),
    }
}
