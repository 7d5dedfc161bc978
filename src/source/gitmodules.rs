//! What `.gitmodules` says of each submodule.

use std::collections::BTreeMap;
use std::process::Command;

use super::git;
use crate::base::from_disk;

pub const FILE: &str = ".gitmodules";

pub struct Entry {
    pub url: String,
    /// It has `update = none`, so `git submodule update` leaves it out.
    pub is_optional: bool,
}

/// The entries by path. `location` is `--file` or `--blob` with its value. A file that git cannot read has none.
pub fn read(mut git: Command, location: [&str; 2]) -> BTreeMap<String, Entry> {
    let listed = git::run(git.args(["config", "--no-includes", "-z", "--list"]).args(location));
    let text = from_disk(&listed.unwrap_or_default());
    let settings: BTreeMap<&str, &str> =
        text.split('\0').filter_map(|setting| setting.split_once('\n')).collect();
    let entry = |(key, path): (&&str, &&str)| {
        let section = key.strip_suffix(".path")?;
        let setting = |name: &str| settings.get(format!("{section}.{name}").as_str()).copied();
        let (url, is_optional) = (setting("url")?.to_owned(), setting("update") == Some("none"));
        Some((path.trim_end_matches('/').to_owned(), Entry { url, is_optional }))
    };
    settings.iter().filter_map(entry).collect()
}
