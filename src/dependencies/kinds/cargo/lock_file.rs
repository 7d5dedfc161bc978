//! Cargo.lock, in versions 1 to 4.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::origin::Origin;
use crate::base::{Digest, Document, Result};
use crate::model::dependencies::Package;

const NEWEST: u32 = 4;

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    version: Option<Spanned<u32>>,
    package: Vec<Entry>,
    /// Version 1 has `"checksum NAME VERSION (SOURCE)" = "HASH"` here.
    metadata: BTreeMap<String, Spanned<String>>,
    patch: Patches,
}

/// Cargo opens the source of a patch even if nothing uses it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Patches {
    unused: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    name: Spanned<String>,
    version: Spanned<String>,
    source: Option<Spanned<String>>,
    checksum: Option<Spanned<String>>,
}

/// Whether a crate's name or version can be part of a file's name and of an address.
pub fn is_plain(word: &str) -> bool {
    word.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && word.chars().all(|c| c.is_alphanumeric() || "-_.+".contains(c))
}

/// The crates that are not the project's own.
pub fn packages(document: &Document) -> Result<Vec<Package>> {
    let file: File = document.parse()?;
    if let Some(version) = file.version.as_ref().filter(|version| *version.get_ref() > NEWEST) {
        let message = format!("this hermetic cannot read version {version} of Cargo.lock");
        return Err(document.error(version.span(), message).hint("upgrade hermetic"));
    }
    let mut packages = Vec::new();
    for Entry { name, version, source, checksum } in file.package.iter().chain(&file.patch.unused) {
        let Some(source) = source else { continue };
        if let Some(word) = [name, version].into_iter().find(|word| !is_plain(word.get_ref())) {
            return Err(document.error(word.span(), format!("a crate cannot have {:?} here", word.get_ref())));
        }
        let (id, commit) = source.get_ref().split_once('#').unwrap_or((source.get_ref(), ""));
        let origin = Origin::parse(id).ok_or_else(|| {
            document.error(source.span(), "this is neither a registry nor a git repository")
        })?;
        let is_git = matches!(origin, Origin::Git { .. });
        let mut package = origin.package(name.get_ref(), version.get_ref());
        if is_git {
            if !matches!(commit.len(), 40 | 64) || !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                return Err(document.error(source.span(), "this git source does not end in `#COMMIT`"));
            }
            package.commit = Some(commit.to_ascii_lowercase());
        } else {
            let checksum =
                checksum.as_ref().or(file.metadata.get(&format!("checksum {name} {version} ({id})")));
            let parse = |text: &Spanned<String>| {
                text.get_ref()
                    .parse::<Digest>()
                    .map_err(|cause| document.error(text.span(), cause.to_string()))
            };
            package.sha256 = checksum.filter(|text| text.get_ref() != "<none>").map(parse).transpose()?;
        }
        packages.push(package);
    }
    Ok(packages)
}

/// The entry of a Cargo.lock that makes cargo prefer this crate.
pub fn entry(package: &Package) -> String {
    let commit = package.commit.as_ref().map(|commit| format!("#{commit}")).unwrap_or_default();
    let (name, version, source) =
        (package.name.clone(), package.version.clone(), Origin::of(package).id() + &commit);
    format!("[[package]]\n{}", toml::toml! { name = name version = version source = source })
}
