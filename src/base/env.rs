//! The environment variables of this process.

use std::ffi::OsString;
use std::path::PathBuf;

/// An empty value counts as unset: a CI service sets a secret that it withholds to the empty string.
pub fn get(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub fn text(name: &str) -> Option<String> {
    get(name).map(|value| value.to_string_lossy().into_owned())
}

pub fn path(name: &str) -> Option<PathBuf> {
    get(name).map(PathBuf::from)
}

/// The folder that an XDG variable names, or else `default` in the home folder.
pub fn xdg_folder(name: &str, default: &str) -> Option<PathBuf> {
    path(name).filter(|folder| folder.is_absolute()).or_else(|| Some(std::env::home_dir()?.join(default)))
}
