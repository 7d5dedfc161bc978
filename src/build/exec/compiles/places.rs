//! Which paths of a step are its toolchain's, whatever the step does.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use regex::bytes::Regex;

use crate::model::definition::MOUNT_POINTS;
use crate::sandbox::Process;

/// The kernel's limit.
const MAX_LINKS: usize = 40;
/// Runtimes mount these too.
const OTHER_MOUNTS: [&str; 4] = ["/var/tmp", "/run", "/etc/hosts", "/etc/resolv.conf"];

/// What compilers and shells open that holds no input: hermetic's own libraries, whose version and settings are in the key;
/// and facts by which they size their threads and caches.
static INCIDENTAL: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x)^(?: /dev(?:/|/null|/zero|/tty|/u?random)? | /etc/ld\.so\.preload | /tmp/\.hermetic-nvcc
        | /\.hermetic/(?:settings|(?:cures|stabilize|host)(?:/[\w.-]*\w)*) | /(?:var/)?run/nscd/socket
        | /proc(?:/(?:self|\d+)(?:/(?:exe|maps|stat|statm|status|cgroup|mounts|mountinfo|auxv|fd))?)?
        | /proc/(?:meminfo|stat|filesystems|mounts|sys/(?:vm|kernel|crypto)/\w+)
        | /sys/(?:devices/system/cpu(?:/online|/possible)?|fs/selinux|kernel/mm/[\w/]+) )$";
    Regex::new(pattern).expect("it is valid")
});

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    /// In the toolchain, at this path with no symlink.
    Fixed(Arc<Path>),
    /// It leads to nothing, and only through the toolchain.
    Absent,
    Incidental,
    Changing,
}

pub struct Places {
    root: PathBuf,
    mounts: Vec<PathBuf>,
    known: Mutex<HashMap<Vec<u8>, Place>>,
}

impl Places {
    pub fn new(process: &Process) -> Self {
        let gpus = process.gpus.iter().flat_map(|gpus| &gpus.mounts).map(|mount| &mount.at[..]);
        let caches = process.caches.iter().map(|cache| &cache.at[..]);
        let mounts = MOUNT_POINTS.into_iter().chain(OTHER_MOUNTS).chain(gpus).chain(caches);
        Self {
            root: process.root.dir().to_owned(),
            mounts: mounts.map(PathBuf::from).collect(),
            known: Mutex::default(),
        }
    }

    pub fn of(&self, path: &[u8]) -> Place {
        if path.starts_with(b"/src/") || path.starts_with(b"/in/") {
            return Place::Changing;
        }
        match self.follow(&mut self.known.lock(), path, 0) {
            Place::Changing if INCIDENTAL.is_match(path) => Place::Incidental,
            place => place,
        }
    }

    fn follow(&self, known: &mut HashMap<Vec<u8>, Place>, path: &[u8], links: usize) -> Place {
        let Some(slash) = memchr::memrchr(b'/', path) else { return Place::Fixed(Path::new("/").into()) };
        if let Some(place) = known.get(path) {
            return place.clone();
        }
        let place = match (self.follow(known, &path[..slash], links), &path[slash + 1..]) {
            (Place::Fixed(folder), b"..") => Place::Fixed(folder.parent().unwrap_or(&folder).into()),
            (Place::Fixed(folder), name) if !matches!(name, b"" | b".") => {
                let inner = folder.join(OsStr::from_bytes(name));
                match std::fs::read_link(self.root.join(inner.strip_prefix("/").unwrap_or(&inner))) {
                    _ if self.mounts.contains(&inner) || links == MAX_LINKS => Place::Changing,
                    Ok(target) => {
                        self.follow(known, &folder.join(target).into_os_string().into_vec(), links + 1)
                    }
                    Err(cause) if cause.kind() == std::io::ErrorKind::InvalidInput => {
                        Place::Fixed(inner.into())
                    }
                    // A mount may lie where the root has nothing.
                    Err(_) if self.mounts.iter().any(|mount| mount.starts_with(&inner)) => Place::Changing,
                    Err(_) => Place::Absent,
                }
            }
            (place, _) => place,
        };
        if place != Place::Changing {
            known.insert(path.to_vec(), place.clone());
        }
        place
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_changes_if_it_passes_through_a_mount_by_any_way() {
        let temp = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(temp.path().join("opt/include")).unwrap();
        for (link, target) in [("usr", "opt"), ("opt/mine", "../tmp/x"), ("opt/loop", "/opt/loop")] {
            std::os::unix::fs::symlink(target, temp.path().join(link)).unwrap();
        }
        let mounts = ["/tmp", "/src", "/proc", "/kept/cache"].map(PathBuf::from).into();
        let places = Places { root: temp.path().to_owned(), mounts, known: Mutex::default() };
        for (path, place) in [
            ("/usr//include/.", Place::Fixed(Path::new("/opt/include").into())),
            ("/usr/include/absent/a.h", Place::Absent),
            ("/usr/mine/a.h", Place::Changing),
            ("/usr/include/../../src/a.h", Place::Changing),
            ("/tmp/../opt/include", Place::Changing),
            ("/opt/loop", Place::Changing),
            ("/kept/cache/a.h", Place::Changing),
            ("/proc/self/exe", Place::Incidental),
            ("/proc/cpuinfo", Place::Changing),
        ] {
            assert_eq!(places.of(path.as_bytes()), place, "{path}");
        }
    }
}
