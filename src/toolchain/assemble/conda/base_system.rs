//! The base system of a root with no image: `/lib64`, `/usr/bin` and the like, as links into the prefixes.

use rattler_conda_types::Version;

use crate::base::{Error, Result};
use crate::formats::confined::Confined;
use crate::model::lock::Content;
use crate::model::{CondaPin, definition};
use crate::toolchain::assemble::rootfs;

/// The package whose glibc runs every program.
pub const SYSROOT_PACKAGE: &str = "sysroot_linux-64";
/// Where that package's files are, relative to its prefix.
pub const SYSROOT: &str = "x86_64-conda-linux-gnu/sysroot";
/// What the names of native compilers, as opposed to cross compilers, start with.
pub const NATIVE_TRIPLETS: [&str; 3] =
    ["x86_64-conda-linux-gnu", "x86_64-conda_cos6-linux-gnu", "x86_64-conda_cos7-linux-gnu"];

const LINKS: [(&str, &str); 5] = [
    ("/bin", "usr/bin"),
    ("/etc/mtab", "/proc/mounts"),
    ("/lib", "usr/lib"),
    ("/sbin", "usr/sbin"),
    ("/var/run", "../run"),
];
const FOLDERS: [&str; 4] = ["/root", "/run", "/usr/local/bin", "/usr/sbin"];
const FILES: [(&str, &str); 4] = [
    ("/etc/group", "root:x:0:\nnogroup:x:65534:\n"),
    ("/etc/os-release", "NAME=hermetic\nID=hermetic\nPRETTY_NAME=\"hermetic, from conda packages\"\n"),
    ("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"),
    ("/etc/shells", "/bin/sh\n/bin/bash\n/usr/bin/sh\n/usr/bin/bash\n"),
];
/// Where glibc and its programs look for their own files.
const FROM_SYSROOT: [&str; 4] = ["/etc/rpc", "/usr/lib64/gconv", "/usr/libexec/getconf", "/usr/share/i18n"];
const LOCALE_ARCHIVE: &str = "/usr/lib/locale/locale-archive";
/// A name that a distribution gives to whichever of several programs it has.
const GENERIC_NAMES: [(&str, &str); 7] = [
    ("awk", "gawk"),
    ("awk", "mawk"),
    ("c++", "g++"),
    ("c++", "clang++"),
    ("cc", "gcc"),
    ("cc", "clang"),
    ("pkg-config", "pkgconf"),
];

/// The key of the prefix with the newest glibc, which can run the others' programs too, and its pin.
pub fn choose_libc(content: &Content) -> Result<(&str, &CondaPin)> {
    let find = |name: &'static str| {
        let all = content.prefixes().flat_map(|(key, pins)| pins.iter().map(move |pin| (key, pin)));
        let newest = all
            .filter(|(_, pin)| pin.name == name)
            .max_by_key(|(_, pin)| pin.version.parse::<Version>().ok());
        newest.ok_or_else(|| {
            Error::input(format!("a toolchain with no `image` needs the conda package `{name}`"))
                .hint(format!("start from [\"{SYSROOT_PACKAGE}=2.17\", \"bash\", \"coreutils\"]"))
        })
    };
    find("bash")?;
    find("coreutils")?;
    find(SYSROOT_PACKAGE)
}

/// `libc` is the prefix that `choose_libc` chose.
pub fn install(root: &Confined, content: &Content, libc: &str) -> Result<()> {
    let sysroot = format!("{libc}/{SYSROOT}");
    for (path, target) in LINKS {
        root.symlink(path, target)?;
    }
    for (path, text) in FILES {
        rootfs::write(root, path, text, 0o644)?;
    }
    FOLDERS.iter().try_for_each(|folder| root.create_dir_all(folder))?;
    root.symlink("/lib64", format!("{sysroot}/lib64"))?;
    for path in FROM_SYSROOT {
        link_if_there(root, path, &format!("{sysroot}{path}"))?;
    }
    // The sysroot has every locale compiled; before 2.34, as a template from which an installer picks some.
    for suffix in ["", ".tmpl"] {
        link_if_there(root, LOCALE_ARCHIVE, &format!("{sysroot}{LOCALE_ARCHIVE}{suffix}"))?;
    }

    let prefixes = content.prefixes().map(|(key, _)| definition::prefix(key));
    for prefix in [sysroot.clone(), format!("{sysroot}/usr")].into_iter().chain(prefixes) {
        for folder in ["bin", "sbin"] {
            for name in rootfs::list(root, format!("{prefix}/{folder}"))? {
                let (path, program) = (format!("/usr/{folder}/{name}"), format!("{prefix}/{folder}/{name}"));
                // nvcc looks for its parts beside the path that started it, and follows no link.
                if name == "nvcc" {
                    rootfs::write(root, path, &format!("#!/bin/sh\nexec {program} \"$@\"\n"), 0o755)?;
                } else {
                    root.symlink(path, program)?;
                }
            }
        }
        if root.resolve(format!("{prefix}/share/zoneinfo/UTC"))?.is_some() {
            root.symlink("/usr/share/zoneinfo", format!("{prefix}/share/zoneinfo"))?;
        }
        link_if_there(root, "/usr/share/terminfo", &format!("{prefix}/share/terminfo"))?;
    }
    link_if_there(root, "/etc/localtime", "/usr/share/zoneinfo/UTC")?;
    for (name, program) in GENERIC_NAMES {
        if root.resolve(format!("/usr/bin/{name}"))?.is_none() {
            link_if_there(root, &format!("/usr/bin/{name}"), &format!("/usr/bin/{program}"))?;
        }
    }
    root.symlink("/usr/bin/sh", "bash")
}

fn link_if_there(root: &Confined, path: &str, target: &str) -> Result<()> {
    if root.resolve(target)?.is_some() { root.symlink(path, target) } else { Ok(()) }
}
