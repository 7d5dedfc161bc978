//! Debian packages: found through the image's own sources, and installed offline by its own apt.
//!
//! Only options that apt 1.2 (Ubuntu 16.04) has are used.

use std::path::Path;

use url::Url;

use super::rootfs;
use super::runner::Runner;
use crate::base::{Cause, Error, Result};
use crate::formats::confined::Confined;
use crate::model::apt_sources::{AddedSource, AptSources};
use crate::model::{AptPin, Pin};
use crate::net::fetch::{Download, Fetcher};

/// With no sources and no lists, apt can only put the given files in order and hand them to dpkg.
const INSTALL: &str = r#"
mkdir -p /tmp/lists/partial /tmp/none /tmp/archives/partial
: >/tmp/sources.list
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends --allow-downgrades --allow-change-held-packages \
    -o Dir::Etc::SourceList=/tmp/sources.list -o Dir::Etc::SourceParts=/tmp/none \
    -o Dir::State::Lists=/tmp/lists -o Dir::Cache=/tmp -o APT::Sandbox::User=root -o Dpkg::Use-Pty=0 \
    -o Dpkg::Options::=--force-unsafe-io -o Dpkg::Options::=--force-confold /in/files/*.deb
"#;

/// One entry of the image's sources.list.
pub struct Source {
    /// The address to which packages' file names are relative.
    pub archive: Url,
    /// The path of the signed index, relative to `archive`.
    pub release: String,
}

/// The image's sources. Its own apt lists them, since it knows every format that they are written in.
pub fn sources(runner: &Runner<'_>) -> Result<Vec<Source>> {
    let script =
        "mkdir -p /tmp/lists/partial; apt-get update --print-uris -o Dir::State::Lists=/tmp/lists >uris";
    let output = runner.script(script)?.run()?.success_or(|_| {
        Error::input("the image's apt cannot list its sources")
            .hint("`apt` needs an image of Debian or Ubuntu")
    })?;
    Ok(output.read("uris")?.lines().filter_map(parse_source).collect())
}

/// A `file:` source is skipped: it lies in the image, and must never be read as a path on the host.
fn parse_source(line: &str) -> Option<Source> {
    let address = line.split('\'').nth(1).filter(|address| address.ends_with("/InRelease"))?;
    let end = address.rfind("/dists/").or_else(|| address.rfind('/'))?;
    let (archive, release) = address.split_at(end + 1);
    let archive = Url::parse(archive).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    Some(Source { archive, release: release.to_owned() })
}

/// Looks for each file at the user's mirrors and snapshots, and then in each of `sources` as the definition has changed them.
pub fn fetch(runner: &Runner<'_>, sources: &[Source], asked: &AptSources, pins: &[AptPin]) -> Result<()> {
    let kept =
        sources.iter().map(|source| source.archive.clone()).filter(|archive| !asked.drops(archive.as_str()));
    let mut archives = runner.cx.config.apt_mirrors();
    archives.extend(asked.snapshots(&runner.cx.config.apt_snapshots()));
    for archive in kept.chain(asked.add.iter().filter_map(AddedSource::archive)) {
        if !archives.contains(&archive) {
            archives.push(archive);
        }
    }
    let download = |pin: &AptPin| {
        // Some servers read a bare `+` as a space.
        let file = format!("./{}", pin.file.as_str().replace('%', "%25").replace('+', "%2B"));
        let urls = archives.iter().filter_map(|archive| archive.join(&file).ok()).collect();
        Download { label: pin.file_name().to_owned(), urls, digest: pin.sha256, size: pin.size }
    };
    Fetcher::new(runner.cx).get(&pins.iter().map(download).collect::<Vec<_>>()).map_err(|error| {
        if error.cause != Cause::Unavailable || runner.cx.offline {
            return error;
        }
        error
            .hint("archives drop superseded packages: to keep this one, add a snapshot of the archive to `apt.mirrors` in the configuration file")
            .hint("or move to today's packages with `hermetic lock --update LOCK`")
    })
}

/// `runner` must run in `root`, with write access.
pub(super) fn install(
    runner: &Runner<'_>,
    root: &Confined,
    asked: &AptSources,
    pins: &[AptPin],
) -> Result<()> {
    rootfs::change_in_place(root, is_volatile, || {
        // apt is asked even if the store has every file, so that the root does not depend on the cache.
        fetch(runner, &sources(runner)?, asked, pins)?;
        let plural = if pins.len() == 1 { "" } else { "s" };
        let _task = runner.cx.events.task(format!("installing {} apt package{plural}", pins.len()), None);
        let output = runner.script(INSTALL)?.with_files(pins)?.run()?;
        output.success_or(|_| Error::step("the image's apt cannot install the pinned packages")).map(drop)
    })
}

/// Logs, caches and backups hold the time, inode numbers or random bytes.
pub(super) fn is_volatile(path: &Path) -> bool {
    let under = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
    let is_backup = under(&["var"]) && path.as_os_str().as_encoded_bytes().ends_with(b"-old");
    is_backup
        || under(&["run", "var/log", "var/tmp", "var/backups", "etc/machine-id", "var/lib/dbus/machine-id"])
        || under(&["var/cache"]) && !under(&["var/cache/debconf"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn archives_come_from_apts_list_of_addresses() {
        let parsed = |address: &str| {
            let source = parse_source(&format!("'{address}' name 0 "))?;
            Some(format!("{} {}", source.archive, source.release))
        };
        assert_eq!(
            parsed("http://a.test/x/dists/b/c/InRelease").unwrap(),
            "http://a.test/x/ dists/b/c/InRelease"
        );
        assert_eq!(parsed("https://a.test/flat/./InRelease").unwrap(), "https://a.test/flat/ InRelease");
        assert_eq!(parsed("http://a.test/x/dists/b/main/binary-amd64/Packages.xz"), None);
        assert_eq!(parsed("file:/var/repo/InRelease"), None);
    }
}
