//! One download that CMake asks for, as the line that `hook.cmake` reports and looks up.

use crate::base::Digest;
use crate::dependencies::packages::{MIRRORS, SUBMODULES, addresses_of};
use crate::model::dependencies::Package;

/// The detail that is `file` for a `file(DOWNLOAD)`.
const COMMAND: &str = "command";
/// The detail that holds `algorithm=digits`, as the project gives it.
const HASH: &str = "hash";

/// Whether `file(DOWNLOAD)` asked for it, and not FetchContent.
pub fn is_download(package: &Package) -> bool {
    package.detail(COMMAND).is_some()
}

/// `None` unless it is a line that `line` gives.
pub fn parse(text: &str) -> Option<Package> {
    let [way, name, urls, rev, hash, submodules] = Vec::from_iter(text.split('\t'))[..] else { return None };
    let (url, mirrors) = urls.split_once('|').unwrap_or((urls, ""));
    let details = [
        (COMMAND, if way == "file" { way } else { "" }),
        (MIRRORS, &mirrors.replace('|', "\n")),
        (HASH, hash),
        (SUBMODULES, &submodules.trim_start_matches('*').replace('|', "\n")),
    ];
    let details = details.into_iter().filter(|(_, value)| !value.is_empty());
    let package = Package {
        url: Some(url.to_owned()),
        rev: (way == "git").then(|| rev.to_owned()),
        sha256: hash.strip_prefix("sha256=").and_then(|digits| digits.parse().ok()),
        submodules: !submodules.is_empty(),
        details: details.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        ..Package::new(name, "")
    };
    (line(&package) == text).then_some(package)
}

fn line(package: &Package) -> String {
    let way = package.detail(COMMAND).unwrap_or(if package.rev.is_some() { "git" } else { "url" });
    let urls = Vec::from_iter(addresses_of(package)).join("\n");
    let submodules = package.detail(SUBMODULES).unwrap_or(if package.submodules { "*" } else { "" });
    let (rev, hash) = (package.rev.as_deref().unwrap_or_default(), package.detail(HASH).unwrap_or_default());
    [way, &package.name, &urls, rev, hash, submodules].join("\t").replace('\n', "|")
}

/// The name that the hook looks for.
pub fn key(package: &Package) -> String {
    Digest::of(line(package)).hex()
}
