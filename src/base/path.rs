//! Relative paths that cannot leave the folder they are joined to, and names that are not UTF-8.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

/// One or more names joined by `/`; none is empty, `.` or `..`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RelPath(String);

#[derive(Debug, thiserror::Error)]
#[error("the path {path:?} {flaw}")]
pub struct BadPath {
    path: String,
    flaw: &'static str,
}

impl RelPath {
    /// Drops `.` and doubled or trailing slashes; refuses what could lead outside.
    pub fn new(text: &str) -> Result<Self, BadPath> {
        let names: Vec<&str> = text.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        let flaw = if text.starts_with('/') {
            "is absolute"
        } else if names.contains(&"..") {
            "contains `..`"
        } else if text.contains('\0') {
            "contains a NUL"
        } else if names.is_empty() {
            "names no file"
        } else {
            return Ok(Self(names.join("/")));
        };
        Err(BadPath { path: text.to_owned(), flaw })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn last_name(&self) -> &str {
        self.names().next_back().unwrap_or_default()
    }

    pub fn names(&self) -> std::str::Split<'_, char> {
        self.0.split('/')
    }

    #[must_use]
    pub fn join(&self, rest: &Self) -> Self {
        Self(format!("{self}/{rest}"))
    }
}

impl TryFrom<String> for RelPath {
    type Error = BadPath;

    fn try_from(text: String) -> Result<Self, BadPath> {
        Self::new(&text)
    }
}

impl AsRef<Path> for RelPath {
    fn as_ref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The way from the folder `from` to `target`. Both are absolute, and hold no symlink and no `..`.
pub fn relative(target: &Path, from: &Path) -> PathBuf {
    let shared = target.iter().zip(from).take_while(|(a, b)| a == b).count();
    from.iter().skip(shared).map(|_| OsStr::new("..")).chain(target.iter().skip(shared)).collect()
}

/// `path` as the user would type it: from the current folder, if it lies there.
pub fn from_here(path: &Path) -> &Path {
    path.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(path)
}

/// In a tree, a byte of a name that is not UTF-8 stands as this private-use character plus the byte.
const RAW_BYTES: u32 = 0x10_FF00;

fn raw_byte(c: char) -> Option<u8> {
    u32::from(c)
        .checked_sub(RAW_BYTES)
        .and_then(|byte| u8::try_from(byte).ok())
        .filter(|byte| !byte.is_ascii())
}

/// Any name or link target, as a tree holds it. `to_disk` gives the same bytes back.
pub fn from_disk(bytes: &[u8]) -> String {
    let stand_in =
        |&byte: &u8| char::from_u32(RAW_BYTES + u32::from(byte)).expect("it is a private-use character");
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match raw_byte(c) {
                Some(_) => text.extend(c.encode_utf8(&mut [0; 4]).as_bytes().iter().map(stand_in)),
                None => text.push(c),
            }
        }
        text.extend(chunk.invalid().iter().map(stand_in));
    }
    text
}

/// A name, path or link target of a tree, as it is on disk.
pub fn to_disk(text: &str) -> Cow<'_, OsStr> {
    if text.is_ascii() {
        return OsStr::new(text).into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    for c in text.chars() {
        match raw_byte(c) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(c.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    OsString::from_vec(bytes).into()
}

/// `path`, which starts from the folder `from`, as it is from `to`. Both must be canonical.
pub fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    if path.is_absolute() {
        return path.to_owned();
    }
    let mut target = from.to_owned();
    let mut rest = path.components().filter(|part| *part != Component::CurDir).peekable();
    while rest.next_if_eq(&Component::ParentDir).is_some() {
        target.pop();
    }
    target.extend(rest);
    Some(relative(&target, to)).filter(|path| !path.as_os_str().is_empty()).unwrap_or_else(|| ".".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_comes_back_from_a_tree_as_it_was() {
        assert_eq!(from_disk("café".as_bytes()), "café");
        for name in [&b"caf\xe9/\xff\xf4"[..], "café".as_bytes(), "\u{10ffe9}\u{10ff41}".as_bytes()] {
            assert_eq!(to_disk(&from_disk(name)).as_encoded_bytes(), name);
        }
    }
}
