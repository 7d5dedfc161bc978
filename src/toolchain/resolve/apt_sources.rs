//! Rewriting the sources of a temporary root, as its definition and the user's mirrors say.

use std::collections::HashMap;

use super::resolver::Resolver;
use crate::base::{Error, Result};
use crate::formats::confined::Confined;
use crate::model::apt_sources::AptSources;
use crate::net::fetch::Fetcher;
use crate::toolchain::assemble::apt::Source;
use crate::toolchain::assemble::rootfs;

/// Passes each file of sources through `change`, with its name.
fn rewrite(root: &Confined, mut change: impl FnMut(&str, &str) -> String) -> Result<()> {
    let parts = rootfs::list(root, "/etc/apt/sources.list.d")?.into_iter().map(|name| format!(".d/{name}"));
    for file in [String::new()].into_iter().chain(parts).map(|rest| format!("/etc/apt/sources.list{rest}")) {
        if let Some(text) = rootfs::read(root, &file)? {
            rootfs::write(root, &file, &change(&file, &text), 0o644)?;
        }
    }
    Ok(())
}

pub fn drop_and_add(resolver: &Resolver<'_>, root: &Confined, asked: &AptSources) -> Result<()> {
    let mut all = String::new();
    rewrite(root, |file, text| {
        all += text;
        let end = if file.ends_with(".sources") { "\n\n" } else { "\n" };
        let is_dropped = |entry: &&str| entry.lines().any(|line| !line.starts_with('#') && asked.drops(line));
        text.split_inclusive(end).filter(|entry| !is_dropped(entry)).collect()
    })?;
    if let Some(text) = asked.drop.iter().find(|text| !all.contains(text.get_ref())) {
        return Err(Error::input("none of the image's sources holds this text").at(resolver.place(text)));
    }
    let mut lines = String::new();
    for (number, source) in asked.add.iter().enumerate() {
        let mut options = String::new();
        if let Some(bytes) = source.keyring() {
            let path = format!("/etc/apt/hermetic-{number}.gpg");
            rootfs::write_bytes(root, &path, &bytes, 0o644)?;
            options = format!("[signed-by={path}] ");
        }
        lines += &format!("deb {options}{}\n", source.words().join(" "));
    }
    rootfs::write(root, "/etc/apt/sources.list.d/zz-hermetic.list", &lines, 0o644)
}

/// Points each source at the first of the user's snapshots, or else mirrors, that has its suite. Says whether any moved.
pub fn redirect(
    resolver: &Resolver<'_>,
    root: &Confined,
    sources: &[Source],
    asked: &AptSources,
) -> Result<bool> {
    let (config, fetcher) = (&resolver.cx.config, Fetcher::new(resolver.cx));
    let mirrors = match asked.snapshot {
        Some(_) => asked.snapshots(&config.apt_snapshots()),
        None => config.apt_mirrors(),
    };
    let mut moves = HashMap::new();
    for source in sources {
        let has_suite = |mirror: &&url::Url| {
            let names = [source.release.clone(), source.release.replace("InRelease", "Release")];
            let mut addresses = names.iter().filter_map(|name| mirror.join(name).ok());
            mirror.scheme() != "file"
                && addresses.any(|url| matches!(fetcher.try_download(&url), Ok(Some(_))))
        };
        let archive = source.archive.as_str().trim_end_matches('/');
        if !moves.contains_key(archive) {
            moves.extend(mirrors.iter().find(has_suite).map(|other| (archive, other)));
        }
    }
    if let Some(text) = &asked.snapshot {
        if moves.is_empty() {
            return Err(Error::input("no snapshot service has any of the image's sources at this time")
                .at(resolver.place(text))
                .hint("list the services under `apt.snapshots` in the configuration file"));
        }
        for source in
            sources.iter().filter(|one| !moves.contains_key(one.archive.as_str().trim_end_matches('/')))
        {
            let archive = crate::net::fetch::redacted(&source.archive);
            resolver
                .cx
                .events
                .warning(format!("{archive} is in none of `apt.snapshots`, so it is read as it is today"));
        }
    }
    let moved = |word: &str| match moves.get(word.trim_end().trim_end_matches('/')) {
        Some(other) => format!("{other}{}", &word[word.trim_end().len()..]),
        None => word.to_owned(),
    };
    rewrite(root, |_, text| text.split_inclusive(char::is_whitespace).map(moved).collect())?;
    Ok(!moves.is_empty())
}
