//! Limits on memory and processes: a cgroup for each sandbox, below hermetic's own, so that the
//! limits which hermetic is under still hold.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::base::{Error, IoContext, Result};
use crate::sandbox::Limits;

const HIERARCHIES: &str = "/sys/fs/cgroup";
const PREFIX: &str = "hermetic-step-";
/// Version 2 gives controllers only to the children of a cgroup that holds no process, so hermetic moves here.
const OWN_LEAF: &str = "hermetic";

/// Dropping it removes the cgroups, which must hold no process by then.
pub struct Cgroups {
    limits: Limits,
    memory: Option<Group>,
    pids: Option<Group>,
}

/// Under a file lock while in use, so that one which `kill -9` left can be recognised and removed.
struct Group {
    dir: PathBuf,
    unified: bool,
    _file_lock: Option<File>,
}

impl Cgroups {
    /// `own` is how many of the processes and threads will be the sandbox's and not the step's.
    pub fn new(limits: Limits, own: u32) -> Result<Self> {
        let make = || {
            let mut made = Self { limits, memory: None, pids: None };
            if let Some(bytes) = limits.memory {
                let group = made.memory.insert(Group::new("memory")?);
                let (limit, swap, swap_limit) = if group.unified {
                    ("memory.max", "memory.swap.max", 0)
                } else {
                    ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", bytes)
                };
                write(&group.dir, limit, bytes)?;
                // A kernel that does not count swap has no such file.
                if group.dir.join(swap).exists() {
                    write(&group.dir, swap, swap_limit)?;
                }
            }
            if let Some(count) = limits.processes {
                let group = match &made.memory {
                    Some(group) if group.unified => {
                        parent("pids")?;
                        Group { dir: group.dir.clone(), unified: true, _file_lock: None }
                    }
                    _ => Group::new("pids")?,
                };
                write(&made.pids.insert(group).dir, "pids.max", count + own)?;
            }
            Ok(made)
        };
        make().map_err(|error: Error| {
            error.within("this machine does not allow the limits").hint(
                "start hermetic in a cgroup of its own, with `systemd-run --user --scope -p Delegate=yes hermetic …`, \
                 or use `--runtime docker`",
            )
        })
    }

    /// Moves the process into the cgroups. It must not have started another yet.
    pub fn add_process(&self, pid: u32) -> Result<()> {
        self.memory.iter().chain(&self.pids).try_for_each(|group| write(&group.dir, "cgroup.procs", pid))
    }

    /// Fails if a limit has stopped anything, beyond so many `excused` kills.
    pub fn check(&self, excused: u64) -> Result<()> {
        let events = |group: &Group| if group.unified { "memory.events" } else { "memory.oom_control" };
        match (&self.memory, &self.pids) {
            (Some(group), _) if group.counted(events(group), "oom_kill")? > excused => {
                Err(self.limits.out_of_memory())
            }
            (_, Some(group)) if group.counted("pids.events", "max")? > 0 => {
                Err(self.limits.out_of_processes())
            }
            _ => Ok(()),
        }
    }
}

impl Group {
    fn new(controller: &str) -> Result<Self> {
        let (parent, unified) = parent(controller)?;
        let locked =
            |dir: &Path| File::open(dir).and_then(|file| file.lock().map(|()| file)).cannot("lock", dir);
        // Keeps another process from removing our new cgroup as unused, before it is locked.
        let _parent_lock = locked(&parent)?;
        for entry in fs::read_dir(&parent).cannot("list", &parent)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(PREFIX)
                && File::open(entry.path()).is_ok_and(|dir| dir.try_lock().is_ok())
            {
                drop(fs::remove_dir(entry.path()));
            }
        }
        let made = tempfile::Builder::new().prefix(PREFIX).tempdir_in(&parent);
        let dir = made.cannot("create a cgroup in", &parent)?.keep();
        Ok(Self { _file_lock: Some(locked(&dir)?), dir, unified })
    }

    fn counted(&self, file: &str, event: &str) -> Result<u64> {
        let path = self.dir.join(file);
        let text = fs::read_to_string(&path).cannot("read", &path)?;
        let count = text.lines().find_map(|line| line.strip_prefix(event)?.strip_prefix(' '));
        let count = count.and_then(|count| count.parse().ok());
        count.ok_or_else(|| Error::machine(format!("{} does not count {event}", path.display())))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // If this fails, a later run removes it.
        drop(fs::remove_dir(&self.dir));
    }
}

/// The folder in which to make a cgroup that has `controller`, and whether it is of version 2.
fn parent(controller: &str) -> Result<(PathBuf, bool)> {
    const OWN: &str = "/proc/self/cgroup";
    let own = fs::read_to_string(OWN).cannot("read", OWN)?;
    let (dir, unified) = locate(&own, controller)
        .ok_or_else(|| Error::machine(format!("the kernel has no `{controller}` controller")))?;
    if unified {
        let (offered, leaf) = (dir.join("cgroup.controllers"), dir.join(OWN_LEAF));
        let offered = fs::read_to_string(&offered).cannot("read", &offered)?;
        if !offered.split_whitespace().any(|name| name == controller) {
            let dir = dir.display();
            return Err(Error::machine(format!("{dir} is not given the `{controller}` controller")));
        }
        fs::create_dir_all(&leaf).cannot("create", &leaf)?;
        write(&leaf, "cgroup.procs", 0)?;
        write(&dir, "cgroup.subtree_control", format!("+{controller}"))?;
    }
    Ok((dir, unified))
}

/// `own` has lines of `ID:CONTROLLERS:PATH`; that of version 2 names no controller.
fn locate(own: &str, controller: &str) -> Option<(PathBuf, bool)> {
    let lines = || own.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    let top = Path::new(HIERARCHIES);
    if let Some((names, path)) = lines().find(|(names, _)| names.split(',').any(|name| name == controller)) {
        return Some((top.join(names).join(path), false));
    }
    let mut dir = top.join(lines().find(|(names, _)| names.is_empty())?.1);
    if dir.ends_with(OWN_LEAF) {
        dir.pop();
    }
    Some((dir, true))
}

fn write(dir: &Path, file: &str, value: impl ToString) -> Result<()> {
    fs::write(dir.join(file), value.to_string()).cannot("write", dir.join(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_own_cgroup_is_found_in_either_version() {
        for (own, dir, unified) in [
            ("8:pids:/\n4:memory:/jobs/a:b\n0::/x\n", "/sys/fs/cgroup/memory/jobs/a:b", false),
            ("0::/user.slice/run.scope\n", "/sys/fs/cgroup/user.slice/run.scope", true),
            ("0::/user.slice/run.scope/hermetic\n", "/sys/fs/cgroup/user.slice/run.scope", true),
        ] {
            assert_eq!(locate(own, "memory"), Some((dir.into(), unified)));
        }
        assert_eq!(locate("8:pids:/\n", "memory"), None);
    }
}
