//! Rules that the normalisers of all formats share: for members' names, modes and order.

use std::cmp::Ordering;
use std::collections::HashMap;

/// Longer names are cut short in messages.
const LONGEST_SHOWN: usize = 1024;

const SIGNATURE_ENDINGS: [&str; 10] = [
    ".asc",
    ".sig",
    ".sign",
    ".gpg",
    ".minisig",
    ".p7s",
    ".idsig",
    ".sigstore",
    ".sigstore.json",
    ".cosign.bundle",
];

/// `mode` as it would be had the file been made under the umask 022. The owner's bits say whether
/// it is writable and executable. Links, devices and set-id or sticky modes are returned unchanged.
pub fn without_umask(mode: u32) -> u32 {
    const SPECIAL: u32 = 0o7000;
    if mode & SPECIAL != 0 || !matches!(mode >> 12, 0 | 0o04 | 0o10) {
        return mode;
    }
    let shared = mode >> 6 & 0o5;
    mode & !0o077 | shared << 3 | shared
}

/// Whether the mode has a set-id bit. Such a program keeps its owner: if it were given to root, it
/// would run with root's rights.
pub fn runs_as_owner(mode: u32) -> bool {
    mode & 0o6000 != 0
}

/// A name for a message, which stays one line of text whatever it holds.
pub fn shown(name: &[u8]) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    String::from_utf8_lossy(&name[..name.len().min(LONGEST_SHOWN)]).chars().map(escape).collect()
}

pub fn components(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b"."))
}

/// Orders names so that a folder comes right before its content, where extractors expect it.
pub fn by_path(one: &[u8], other: &[u8]) -> Ordering {
    components(one).cmp(components(other))
}

/// Whether a member's path leads through `..` or through a member that is not a folder. If so, the
/// order of the members decides what ends up where. Takes each name with whether it is a folder.
pub fn paths_interfere<'a>(members: impl Iterator<Item = (&'a [u8], bool)>) -> bool {
    let mut members: Vec<_> = members.collect();
    // Of equal names the folders come first, so that a file is next to any path that leads through it.
    members.sort_by(|one, other| by_path(one.0, other.0).then(other.1.cmp(&one.1)));
    let inside = |outer, inner| {
        let mut inner = components(inner);
        components(outer).all(|part| inner.next() == Some(part)) && inner.next().is_some()
    };
    members.iter().any(|(name, _)| components(name).any(|part| part == b".."))
        || members.windows(2).any(|pair| !pair[0].1 && inside(pair[0].0, pair[1].0))
}

/// The files of one archive, or the outputs of one job, with their times where those are known.
#[derive(Default)]
pub struct Siblings<'a>(HashMap<&'a [u8], Option<i64>>);

impl<'a> Siblings<'a> {
    pub fn new(members: impl Iterator<Item = (&'a [u8], Option<i64>)>) -> Self {
        Self(members.collect())
    }

    pub fn time_of(&self, name: &[u8]) -> Option<i64> {
        *self.0.get(name)?
    }

    /// The name of a detached signature of `name`, or of the tar that it is a compressed form of.
    pub fn signature_of(&self, name: &[u8]) -> Option<Vec<u8>> {
        let tar = memchr::memmem::rfind(name, b".tar.").map(|at| &name[..at + ".tar".len()]);
        [name]
            .into_iter()
            .chain(tar)
            .flat_map(|signed| SIGNATURE_ENDINGS.map(|ending| [signed, ending.as_bytes()].concat()))
            .find(|signature| self.0.contains_key(signature.as_slice()))
    }
}
