//! Failures that come from the machine or the sandbox, and not from the build, and the hints for them.

use std::fmt::Display;
use std::path::Path;
use std::{fs, io};

use rustix::fs::{StatVfsMountFlags, statvfs};

use super::mounts::resolve;
use crate::base::Error;
use crate::base::search::StreamSearch;
use crate::sandbox::Exit;

/// Settings under `/proc/sys`, the value that denies a sandbox, and one that allows it.
const SYSCTLS: [(&str, &str, &str); 5] = [
    ("user/max_user_namespaces", "0", "15000"),
    ("user/max_mnt_namespaces", "0", "15000"),
    ("user/max_net_namespaces", "0", "15000"),
    ("kernel/unprivileged_userns_clone", "0", "1"),
    ("kernel/apparmor_restrict_unprivileged_userns", "1", "0"),
];

#[derive(Clone)]
pub enum Failure {
    /// This machine does not let this user make a sandbox.
    Denied(String),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Failure {
    pub fn into_error(self) -> Error {
        match self {
            Self::Denied(reason) => denial(&reason),
            Self::Other(error) => error,
        }
    }
}

/// For the calls that fail only if the machine's policy forbids them.
pub trait OrDenied<T> {
    fn or_denied(self, action: impl Display) -> Result<T, Failure>;
}

impl<T, E: Into<io::Error>> OrDenied<T> for Result<T, E> {
    fn or_denied(self, action: impl Display) -> Result<T, Failure> {
        self.map_err(|cause| Failure::Denied(format!("cannot {action}: {}", cause.into())))
    }
}

fn denial(reason: &str) -> Error {
    let mut error = Error::machine(format!("this machine denies the native sandbox: {reason}"));
    for (setting, denying, allowing) in SYSCTLS {
        if fs::read_to_string(Path::new("/proc/sys").join(setting)).is_ok_and(|value| value.trim() == denying)
        {
            error = error
                .hint(format!("allow it with `sudo sysctl -w {}={allowing}`", setting.replace('/', ".")));
        }
    }
    let label = ["apparmor/current", "current"]
        .map(|name| fs::read_to_string(Path::new("/proc/self/attr").join(name)));
    error.hints.extend(label.iter().flatten().find_map(|label| apparmor_hint(label)));
    if error.hints.is_empty() {
        return error.hint(
            "allow user namespaces; a container needs `--security-opt seccomp=unconfined \
             --security-opt apparmor=unconfined --security-opt systempaths=unconfined`",
        );
    }
    error
}

/// `label` is the kernel's, such as `docker-default (enforce)`.
fn apparmor_hint(label: &str) -> Option<String> {
    let profile = label.trim_end_matches(['\n', '\0']).strip_suffix(" (enforce)")?;
    Some(format!(
        "AppArmor confines hermetic with the profile `{profile}`, which must allow `userns`, `mount` and `pivot_root`; \
         a container needs `--security-opt apparmor=unconfined`"
    ))
}

/// What in a step's log suggests that the sandbox or the machine made it fail.
pub struct Symptoms {
    crossed_devices: StreamSearch<'static>,
    crashed: StreamSearch<'static>,
}

impl Symptoms {
    pub fn new() -> Self {
        let crossed_devices = StreamSearch::new(["ross-device link", "EXDEV"]);
        Self { crossed_devices, crashed: StreamSearch::new(["Segmentation fault"]) }
    }

    pub fn read(&mut self, piece: &[u8]) {
        self.crossed_devices.read(piece);
        self.crashed.read(piece);
    }

    pub fn hints(&self, exit: Exit, root: &Path, on_overlay: bool) -> Vec<&'static str> {
        let Exit::Code(code @ 1..) = exit else { return Vec::new() };
        let mut hints = Vec::new();
        if self.crossed_devices.found && on_overlay {
            hints.push(
                "rename(2) cannot move a folder of the source while /src is an overlay: \
                 use `mv`, which copies, or set HERMETIC_SOURCE_MODE=copy",
            );
        }
        if (self.crashed.found || code == 128 + libc::SIGSEGV)
            && lacks_vsyscall(root, &fs::read_to_string("/proc/self/maps").unwrap_or_default())
        {
            hints.push(
                "this toolchain's glibc crashes on a kernel without the vsyscall page: \
                 boot with `vsyscall=emulate`, or use a toolchain with glibc 2.15 or later",
            );
        }
        if code == 126 && statvfs(root).is_ok_and(|found| found.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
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
    fn only_a_profile_that_is_enforced_is_blamed() {
        assert!(apparmor_hint("docker-default (enforce)\n").unwrap().contains("`docker-default`"));
        for label in ["unconfined\n", "mine (complain)\n", "system_u:system_r:container_t:s0\0"] {
            assert_eq!(apparmor_hint(label), None);
        }
    }

    #[test]
    fn a_phrase_split_between_pieces_is_seen() {
        let mut symptoms = Symptoms::new();
        symptoms.read(b"OSError: [Errno 18] Invalid cross-dev");
        assert!(!symptoms.crossed_devices.found);
        symptoms.read(b"ice link: 'a' -> 'b'\n");
        assert!(symptoms.crossed_devices.found);
    }
}
