//! `/proc`, `/sys` and `/dev`. What belongs to the whole machine is read-only or hidden, and the only
//! devices are those that every program expects and the GPUs that were asked for.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rustix::mount::{MountFlags, mount};
use rustix::thread::sched_getcpu;

use super::failure::{Failure, OrDenied};
use super::mounts;
use super::plan::{Bind, Plan};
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

/// What Linux says of the loopback device. MPI's libraries look for devices here.
const LOOPBACK: [(&str, &str); 6] = [
    ("address", "00:00:00:00:00:00"),
    ("flags", "0x9"),
    ("ifindex", "1"),
    ("mtu", "65536"),
    ("operstate", "unknown"),
    ("type", "772"),
];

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
    if !sys.join("class").exists() {
        let device = sys.join("class/net/lo");
        mounts::make_folder(&device, 0o755)?;
        for (name, value) in LOOPBACK {
            fs::write(device.join(name), format!("{value}\n")).cannot("write", device.join(name))?;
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

const NODES: [&str; 6] = ["/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero"];

const LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("ptmx", "pts/ptmx"),
    ("stderr", "/proc/self/fd/2"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
];

pub fn mount_dev(dev: &Path, gpus: &[Bind]) -> Result<(), Failure> {
    mounts::tmpfs(dev)?;
    let usual = NODES.into_iter().map(|node| (Path::new(node), node));
    for (host, at) in usual.chain(gpus.iter().map(|gpu| (gpu.host(), gpu.at.as_str()))) {
        let point = mounts::resolve(dev, at.strip_prefix("/dev").unwrap_or(at))?;
        mounts::make_point(host, &point)?;
        // A device can still be written. What this stops is `chmod` of the host's node by its owner, root.
        mounts::bind_read_only(host, &point)?;
    }
    for (name, target) in LINKS {
        symlink(target, dev.join(name)).cannot("create", dev.join(name))?;
    }
    let (pts, shm) = (dev.join("pts"), dev.join("shm"));
    mounts::make_folder(&pts, 0o755)?;
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    rustix::mount::mount("devpts", &pts, "devpts", flags, c"newinstance,ptmxmode=666,mode=620")
        .or_denied("mount /dev/pts")?;
    mounts::make_folder(&shm, 0o755)?;
    mounts::tmpfs(&shm)?;
    mounts::make_folder(&shm, 0o1777)?;
    Ok(mounts::make_top_read_only(dev)?)
}
