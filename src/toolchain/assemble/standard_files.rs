//! What programs expect of any Linux machine, and a small image or a set of conda packages lacks.

use super::rootfs;
use super::runner::Runner;
use crate::base::{Error, Result};
use crate::formats::confined::Confined;

const NAME_SERVICES: &str = "\
passwd: files
group: files
hosts: files dns
networks: files
protocols: files
services: files
rpc: files
";
const EN_US: &str = r#"
[ "$(LC_ALL=en_US.UTF-8 locale charmap)" = UTF-8 ] || localedef --no-archive -i en_US -f UTF-8 en_US.UTF-8
"#;

/// A root keeps the files that it has. Call it after apt, which would not replace them with a package's.
pub fn add(root: &Confined) -> Result<()> {
    for (path, text) in [
        // A runtime mounts a step's list on it.
        ("/etc/ld.so.preload", ""),
        ("/etc/nsswitch.conf", NAME_SERVICES),
        ("/etc/protocols", include_str!("protocols.txt")),
        ("/etc/services", include_str!("services.txt")),
    ] {
        if root.resolve(path)?.is_none() {
            rootfs::write(root, path, text, 0o644)?;
        }
    }
    root.remove("/var/tmp")?;
    root.create_dir("/var/tmp", 0o1777)
}

/// Whether an image has what `compile_en_us` takes, as Debian has with its `locales` package.
pub fn has_locale_sources(root: &Confined) -> Result<bool> {
    let sources = ["/usr/share/i18n/locales/en_US", "/usr/share/i18n/charmaps/UTF-8.gz"];
    for path in sources.into_iter().chain(["/usr/bin/locale", "/usr/bin/localedef", "/bin/gzip", "/bin/sh"]) {
        if root.resolve(path)?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Compiles en_US.UTF-8, unless the image has it. `runner` must run in `root`, with write access.
pub fn compile_en_us(runner: &Runner<'_>, root: &Confined) -> Result<()> {
    let failed = |_: &_| Error::machine("the image's localedef cannot compile en_US.UTF-8");
    rootfs::change_in_place(root, |_| false, || runner.script(EN_US)?.run()?.success_or(failed).map(drop))
}
