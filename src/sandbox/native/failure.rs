//! What to do about failures that come from the machine or the sandbox, and not from the build.

use std::fs;
use std::path::Path;

use memchr::memmem;
use rustix::fs::{StatVfsMountFlags, statvfs};

use super::mounts::resolve;
use super::plan::Plan;
use crate::base::Error;
use crate::sandbox::{Exit, View};

/// Settings under `/proc/sys`, the value that denies a sandbox, and one that allows it.
const SWITCHES: [(&str, &str, &str); 5] = [
    ("user/max_user_namespaces", "0", "15000"),
    ("user/max_mnt_namespaces", "0", "15000"),
    ("user/max_net_namespaces", "0", "15000"),
    ("kernel/unprivileged_userns_clone", "0", "1"),
    ("kernel/apparmor_restrict_unprivileged_userns", "1", "0"),
];

pub fn denial(reason: &str) -> Error {
    let mut error = Error::machine(format!("this machine denies the native sandbox: {reason}"));
    for (setting, denying, allowing) in SWITCHES {
        if fs::read_to_string(Path::new("/proc/sys").join(setting)).is_ok_and(|value| value.trim() == denying)
        {
            error = error
                .hint(format!("allow it with `sudo sysctl -w {}={allowing}`", setting.replace('/', ".")));
        }
    }
    if error.hints.is_empty() {
        return error.hint(
            "allow user namespaces; a container needs `--security-opt seccomp=unconfined \
             --security-opt apparmor=unconfined --security-opt systempaths=unconfined`",
        );
    }
    error
}

/// What a step's log has shown so far.
#[derive(Default)]
pub struct Symptoms {
    /// The end of the last piece, since a phrase may be split between two.
    tail: Vec<u8>,
    crossed_devices: bool,
    crashed: bool,
}

impl Symptoms {
    pub fn read(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
        let shows = |phrase: &str| memmem::find(&self.tail, phrase.as_bytes()).is_some();
        self.crossed_devices |= shows("ross-device link") || shows("EXDEV");
        self.crashed |= shows("Segmentation fault");
        self.tail.drain(..self.tail.len().saturating_sub(32));
    }

    pub fn hints(&self, exit: Exit, plan: &Plan, view: &View) -> Vec<&'static str> {
        let Exit::Code(code @ 1..) = exit else { return Vec::new() };
        let mut hints = Vec::new();
        if self.crossed_devices && matches!(view, View::Overlay { .. }) {
            hints.push(
                "rename(2) cannot move a folder of the source while /src is an overlay: \
                 use `mv`, which copies, or set HERMETIC_SOURCE_MODE=copy",
            );
        }
        if (self.crashed || code == 128 + libc::SIGSEGV)
            && lacks_vsyscall(plan.root(), &fs::read_to_string("/proc/self/maps").unwrap_or_default())
        {
            hints.push(
                "this toolchain's glibc crashes on a kernel without the vsyscall page: \
                 boot with `vsyscall=emulate`, or use a toolchain with glibc 2.15 or later",
            );
        }
        if code == 126
            && statvfs(plan.root()).is_ok_and(|found| found.f_flag.contains(StatVfsMountFlags::NOEXEC))
        {
            hints.push(
                "the cache folder is on a file system mounted `noexec`: choose another with --cache-dir",
            );
        }
        hints
    }
}

/// Whether `root` has a glibc that needs the vsyscall page, and a process's `maps` show none.
fn lacks_vsyscall(root: &Path, maps: &str) -> bool {
    let needs_it = |name: &str| {
        let minor = name.strip_prefix("libc-2.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
        minor.is_some_and(|minor| minor < 15)
    };
    cfg!(target_arch = "x86_64")
        && !maps.contains("[vsyscall]")
        && ["/lib64", "/lib", "/lib/x86_64-linux-gnu"]
            .iter()
            .filter_map(|folder| fs::read_dir(resolve(root, folder).ok()?).ok())
            .flatten()
            .flatten()
            .any(|entry| needs_it(&entry.file_name().to_string_lossy()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn only_an_old_glibc_on_a_kernel_without_vsyscall_is_blamed() {
        for (library, maps, blamed) in [
            ("libc-2.12.so", "[stack]\n[vdso]\n", true),
            ("libc-2.5.so", "[stack]\n[vdso]\n", true),
            ("libc-2.12.so", "[vdso]\n[vsyscall]\n", false),
            ("libc-2.17.so", "[stack]\n[vdso]\n", false),
        ] {
            let root = tempfile::tempdir().unwrap();
            fs::create_dir(root.path().join("lib64")).unwrap();
            fs::write(root.path().join("lib64").join(library), "").unwrap();
            assert_eq!(lacks_vsyscall(root.path(), maps), blamed, "{library} with {maps:?}");
        }
    }

    #[test]
    fn a_phrase_split_between_pieces_is_seen() {
        let mut symptoms = Symptoms::default();
        symptoms.read(b"OSError: [Errno 18] Invalid cross-dev");
        assert!(!symptoms.crossed_devices);
        symptoms.read(b"ice link: 'a' -> 'b'\n");
        assert!(symptoms.crossed_devices);
    }
}
