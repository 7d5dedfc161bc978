//! `/proc` and `/sys`, with what belongs to the whole machine read-only or hidden.
//!
//! When root runs hermetic, the step's user is root to the kernel, and many of these files ask for
//! nothing more than that.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::mount::{MountFlags, mount};
use rustix::thread::sched_getcpu;

use super::failure::{Failure, OrDenied};
use super::mounts;
use super::plan::Plan;
use crate::base::{IoContext, Result};

/// Anyone may read these, and they tell of the host's users, processes or hardware.
const HIDDEN: [&str; 10] = [
    "acpi",
    "asound",
    "kallsyms",
    "key-users",
    "keys",
    "latency_stats",
    "sched_debug",
    "scsi",
    "timer_list",
    "tty",
];

/// These tell which GPUs the machine has.
const HIDDEN_WITHOUT_GPU: [&str; 2] = ["bus", "driver"];

pub fn mount_proc(proc: &Path, plan: &Plan) -> Result<(), Failure> {
    mount("proc", proc, "proc", mounts::PLAIN | MountFlags::NOEXEC, None).or_denied("mount /proc")?;
    for entry in fs::read_dir(proc).cannot("list", "/proc")? {
        let entry = entry.cannot("list", "/proc")?;
        let (name, path) = (entry.file_name(), entry.path());
        let name = name.to_string_lossy();
        let found = entry.metadata().cannot("examine", &path)?;
        if found.is_symlink() || name.parse::<u32>().is_ok() {
            continue;
        }
        let hidden = found.permissions().mode() & 0o004 == 0
            || HIDDEN.contains(&&*name)
            || (plan.devices.is_empty() && HIDDEN_WITHOUT_GPU.contains(&&*name));
        match (hidden, found.is_dir()) {
            (true, true) => {
                mount("tmpfs", &path, "tmpfs", MountFlags::RDONLY, c"mode=555").cannot("hide", &path)?;
            }
            (true, false) => mounts::bind_read_only("/dev/null".as_ref(), &path)?,
            (false, _) => mounts::bind_read_only(&path, &path)?,
        }
    }
    Ok(())
}

/// C libraries count cores in `/sys`, and a GPU's driver finds its devices there.
pub fn mount_sys(sys: &Path, stage: &Path, plan: &Plan) -> Result<()> {
    let shown: &[&str] = if plan.devices.is_empty() {
        &["devices/system/cpu"]
    } else {
        &["bus", "class", "dev", "devices", "module"]
    };
    mounts::tmpfs(sys)?;
    for folder in shown {
        let (host, point) = (Path::new("/sys").join(folder), sys.join(folder));
        if host.exists() {
            mounts::make_point(&host, &point)?;
            mounts::bind_read_only(&host, &point)?;
        }
    }
    let online = sys.join("devices/system/cpu/online");
    if plan.variation.one_core && online.exists() {
        // `sysconf` reads this, where `nproc` asks the scheduler.
        let only = stage.join("online");
        fs::write(&only, format!("{}\n", sched_getcpu())).cannot("write", &only)?;
        mounts::bind_read_only(&only, &online)?;
    }
    mounts::make_top_read_only(sys)
}
