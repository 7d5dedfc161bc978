//! The program that is process 1 in every container (`init.c`): its arguments, and its verdict,
//! the word that it writes to a file to say how the command ended.

use std::collections::BTreeSet;

use crate::base::{Error, RelPath, Result};
use crate::sandbox::terminal::Streams;
use crate::sandbox::{Limits, Process};

pub const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/engine-init"));
pub const PATH: &str = "/.hermetic/init";
pub const VERDICT_PATH: &str = "/.hermetic/verdict";
pub const SECRETS_PATH: &str = "/.hermetic/secrets";

/// After a success, `paths` are moved into the folder `/src/FOLDER`. One archive then brings them
/// all back, and no engine gets to resolve a symlink on the way to them.
pub struct Gather<'a> {
    pub folder: String,
    pub paths: &'a [RelPath],
}

/// Whether init starts as root, to give the container's own loopback device `contract::EXTRA_ADDRESSES`.
pub fn adds_addresses(process: &Process) -> bool {
    !process.network && !process.root.is_draft()
}

/// Init opens each of `devices` before it starts the command.
pub fn arguments(
    process: &Process,
    streams: Streams,
    devices: Vec<String>,
    gather: Option<&Gather<'_>>,
) -> Vec<String> {
    let modes = [
        ('c', streams == Streams::Captured),
        ('d', process.root.is_draft()),
        ('a', adds_addresses(process)),
        ('j', process.share.is_some()),
        ('r', process.compilers.is_some()),
        ('1', process.variation.one_core),
        ('p', process.variation.shift_pids),
        ('k', process.variation.other_kernel),
    ];
    let (rows, columns) = if streams == Streams::Terminal { console::Term::stdout().size() } else { (0, 0) };
    let mut arguments = vec![
        modes.iter().map(|&(letter, on)| if on { letter } else { '-' }).collect(),
        rows.to_string(),
        columns.to_string(),
        gather.map_or("-", |gather| &gather.folder).to_owned(),
        process.limits.memory.unwrap_or_default().to_string(),
        task_limit(process).unwrap_or_default().to_string(),
    ];
    let variables = process.full_env().into_iter().map(|(name, value)| format!("{name}={value}"));
    for list in [
        devices,
        gather.map(|gather| outermost(gather.paths)).unwrap_or_default(),
        // An engine stores these arguments. A name alone stands for the next of `secrets`.
        variables.chain(process.secrets.keys().cloned()).collect(),
        programs(process),
        process.argv.clone(),
    ] {
        arguments.push(list.len().to_string());
        arguments.extend(list);
    }
    arguments
}

/// What init finds at `SECRETS_PATH`.
pub fn secrets(process: &Process) -> String {
    process.secrets.iter().map(|(name, value)| format!("{name}={value}\0")).collect()
}

/// The limit on the container's processes, of which init is one.
pub fn task_limit(process: &Process) -> Option<u32> {
    process.limits.processes.map(|count| count + 1)
}

/// For a container that failed: an error, unless init's `verdict` says that the command itself did.
pub fn check_verdict(verdict: &str, status: i32, limits: Limits) -> Result<()> {
    match verdict {
        "ran" => Ok(()),
        "memory" => Err(limits.out_of_memory()),
        "processes" => Err(limits.out_of_processes()),
        "disk" => Err(Error::machine("the step ran out of space on the engine: the disk is full")
            .hint("free some space where the engine keeps its volumes")),
        "no-limit" => Err(Error::machine("the engine started the container without the limits that were asked for")
            .hint("a rootless engine needs cgroups version 2, with the memory and pids controllers delegated")),
        "no-gpu" => Err(Error::machine("the engine started the container without the GPU that was asked for")
            .hint("the engine must run on the machine that has the GPU, and Docker needs the NVIDIA Container Toolkit")
            .hint("or use `--runtime native`")),
        "" => Err(Error::machine(format!("the container was ended from outside, with status {status}"))
            .hint("was the engine stopped, or the container removed? Run the command again")),
        cause => Err(Error::machine(format!("the container failed: {cause}"))),
    }
}

/// Those of `paths` that lie in no other.
fn outermost(paths: &[RelPath]) -> Vec<String> {
    let all: BTreeSet<&str> = paths.iter().map(RelPath::as_str).collect();
    let inner = |path: &str| path.match_indices('/').any(|(end, _)| all.contains(&path[..end]));
    all.iter().filter(|path| !inner(path)).map(|&path| path.to_owned()).collect()
}

/// The paths at which init looks for the command, in order.
fn programs(process: &Process) -> Vec<String> {
    let name = process.argv.first().map_or("", String::as_str);
    if name.contains('/') {
        return vec![name.to_owned()];
    }
    let folders = process.env.get("PATH").into_iter().flat_map(|path| path.split(':'));
    folders.map(|folder| format!("{}/{name}", if folder.is_empty() { "." } else { folder })).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_inside_another_is_not_gathered_twice() {
        let paths = ["a/b/c", "a-b", "a/b", "a/bc", "a/b"].map(|path| RelPath::new(path).unwrap());
        assert_eq!(outermost(&paths), ["a-b", "a/b", "a/bc"]);
    }
}
