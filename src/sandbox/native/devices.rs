//! A `/dev` with nothing in it but what every program expects, and the GPUs that were asked for.

use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::mount::MountFlags;

use super::failure::{Failure, OrDenied};
use super::mounts;
use super::plan::Bind;
use crate::base::IoContext;

const NODES: [&str; 6] = ["/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero"];

const LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("ptmx", "pts/ptmx"),
    ("stderr", "/proc/self/fd/2"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
];

pub fn mount(dev: &Path, gpus: &[Bind]) -> Result<(), Failure> {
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
