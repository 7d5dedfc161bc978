//! The locks that are built into the binary.

use crate::base::{Error, Result};

/// Each lock's name and text.
const SHIPPED: &[(&str, &str)] = &include!(concat!(env!("OUT_DIR"), "/locks.rs"));

/// The text of the shipped lock `name`.
pub fn text(name: &str) -> Result<&'static str> {
    let found = SHIPPED.iter().find(|(shipped, _)| *shipped == name).map(|(_, text)| *text);
    found.ok_or_else(|| {
        let names: Vec<&str> = SHIPPED.iter().map(|(name, _)| *name).collect();
        let error = Error::input(format!("hermetic ships no lock `{name}`")).suggest(name, names.clone());
        error.hint(format!("it has {}", names.join(", ")))
    })
}
