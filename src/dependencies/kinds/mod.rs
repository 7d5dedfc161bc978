//! The tools whose dependencies hermetic pins.

mod cargo;
mod cmake;
mod go;
mod meson;
mod python;

use super::kind::Kind;
use crate::model::dependencies::Package;

/// They are pinned in this order. Those that run the project's steps come last, since a step may need the others.
pub const KINDS: &[&dyn Kind] = &[&cargo::Cargo, &go::Go, &python::Python, &meson::Meson, &cmake::CMake];

fn named(name: &str) -> Option<&'static dyn Kind> {
    KINDS.iter().copied().find(|kind| kind.name() == name)
}

/// The start of the package URL of a package of the kind `kind`, and its name within that. `None` if it is not listed.
pub fn purl<'a>(kind: &str, package: &'a Package) -> Option<(String, &'a str)> {
    named(kind).filter(|kind| kind.is_listed(package)).map(|kind| kind.purl(package))
}

/// What to tell the user about a failed step whose log has `text`, in a project that pins the `kinds`.
pub fn hints<'a>(kinds: impl Iterator<Item = &'a String>, text: &str) -> Vec<&'static str> {
    let all = kinds.filter_map(|name| named(name)).flat_map(|kind| kind.hints());
    let mut found = Vec::from_iter(all.filter(|(sign, _)| text.contains(sign)).map(|&(_, hint)| hint));
    found.dedup();
    found
}
