//! `pylock.toml`, of PEP 751.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::graph::{Edge, Graph, LockedFile, Origin, Package, Part};
use super::line::Address;
use crate::base::{Document, Result};
use crate::model::definition::{Text, pypi_name};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Lock {
    lock_version: Text,
    #[serde(default)]
    default_groups: Vec<String>,
    #[serde(default)]
    packages: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    name: Text,
    version: Option<String>,
    marker: Option<String>,
    directory: Option<Directory>,
    archive: Option<File>,
    sdist: Option<File>,
    #[serde(default)]
    wheels: Vec<File>,
}

#[derive(Deserialize)]
struct Directory {
    path: String,
}

#[derive(Deserialize)]
struct File {
    url: Option<Text>,
    path: Option<Text>,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
}

/// `pylock.toml` or `pylock.NAME.toml`.
pub fn is_pylock(name: &str) -> bool {
    name.starts_with("pylock.") && name.ends_with(".toml")
}

pub fn parse(document: &Document, dir: &Path) -> Result<Graph> {
    let Lock { lock_version, default_groups, packages: entries } = document.parse()?;
    if lock_version.get_ref().split('.').next() != Some("1") {
        let message = format!("this hermetic cannot read version {lock_version} of this file");
        return Err(document.error(lock_version.span(), message).hint("upgrade hermetic"));
    }
    let (mut packages, mut roots) = (Vec::new(), Vec::new());
    for entry in entries {
        let origin = origin(&entry, document, dir)?;
        roots.push(Edge {
            to: packages.len(),
            extras: Vec::new(),
            marker: entry.marker,
            part_of: Part::Always,
        });
        packages.push(Package {
            name: pypi_name(entry.name.get_ref()),
            version: entry.version.filter(|_| !matches!(origin, Origin::Local(_))).unwrap_or_default(),
            origin,
            edges: Vec::new(),
            place: document.place(entry.name.span()),
        });
    }
    Ok(Graph { packages, roots, default_groups: default_groups.iter().map(|name| pypi_name(name)).collect() })
}

fn origin(entry: &Entry, document: &Document, dir: &Path) -> Result<Origin> {
    let file = |file: &File| {
        let nameless = || document.error(entry.name.span(), "a file of this package has no `url` or `path`");
        let text = file.path.as_ref().or(file.url.as_ref()).ok_or_else(nameless)?;
        let hashes = file.hashes.iter().map(|(kind, digits)| format!("{kind}:{digits}")).collect();
        LockedFile::new(Address::new(text.get_ref(), dir, document.place(text.span())), hashes)
    };
    Ok(if let Some(directory) = &entry.directory {
        Origin::Local(Some(dir.join(&directory.path)))
    } else if entry.archive.as_ref().is_some_and(|archive| archive.path.is_some()) {
        Origin::Local(None)
    } else if entry.wheels.is_empty() && entry.sdist.is_none() {
        Origin::Elsewhere
    } else {
        let wheels = entry.wheels.iter().map(file).collect::<Result<_>>()?;
        Origin::Index { wheels, sdist: entry.sdist.as_ref().map(file).transpose()? }
    })
}
