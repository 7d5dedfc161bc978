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
    root.symlink("/lib64", format!("{sysroot}/lib64"))?;
    root.symlink("/usr/lib64/gconv", format!("{sysroot}/usr/lib64/gconv"))?;
    root.symlink("/bin", "usr/bin")?;
    root.symlink("/var/tmp", "../tmp")?;
    rootfs::write(root, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n", 0o644)?;
    let prefixes = content.prefixes().map(|(key, _)| definition::prefix(key));
    for prefix in [format!("{sysroot}/usr")].into_iter().chain(prefixes) {
        for name in rootfs::list(root, format!("{prefix}/bin"))? {
            root.symlink(format!("/usr/bin/{name}"), format!("{prefix}/bin/{name}"))?;
        }
        if root.resolve(format!("{prefix}/share/zoneinfo/UTC"))?.is_some() {
            root.symlink("/usr/share/zoneinfo", format!("{prefix}/share/zoneinfo"))?;
        }
    }
    root.symlink("/usr/bin/sh", "bash")
}
