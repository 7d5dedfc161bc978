//! Rules that the normalisers of all formats share: for members' names and order.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};

/// Longer names are cut short in messages.
const LONGEST_SHOWN: usize = 1024;

pub const SIGNATURE_ENDINGS: [&str; 10] = [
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

/// The first members of formats whose readers take the members as they come.
const STREAM_STARTS: [&[&str]; 10] = [
    // `pg_dump`.
    &["toc.dat"],
    // Xen's XVA.
    &["ova.xml"],
    // The packages of opkg, FreeBSD and pkgsrc.
    &["debian-binary"],
    &["./debian-binary"],
    &["+COMPACT_MANIFEST"],
    &["+MANIFEST"],
    &["+CONTENTS"],
    // The updates of Mender, with their headers, and of SWUpdate.
    &["version", "manifest"],
    &["header-info"],
    &["sw-description"],
];

/// Whether a tar or cpio with these members has a reader that depends on their order.
pub fn is_read_in_order<'a>(names: impl Iterator<Item = &'a [u8]> + Clone) -> bool {
    let first = Vec::from_iter(names.clone().take(2));
    if first.first().is_some_and(|name| name == b".PKGINFO") {
        // Arch and Alpine need only their dot files to come first, and sorting mostly leaves them there.
        let mut rest = names.skip_while(|name| name.starts_with(b".") && !name.contains(&b'/'));
        return rest.any(|name| name.first().is_some_and(|&byte| byte <= b'/'));
    }
    let starts_with = |start: &&[&str]| {
        start.len() <= first.len()
            && start.iter().zip(&first).all(|(wanted, name)| wanted.as_bytes() == *name)
    };
    // A virtual machine's OVA, and a package of Gentoo's.
    STREAM_STARTS.iter().any(starts_with)
        || first.first().is_some_and(|name| ends_in(name, &[".ovf", "/gpkg-1"]))
}

pub fn ends_in(name: &[u8], endings: &[&str]) -> bool {
    endings.iter().any(|ending| name.ends_with(ending.as_bytes()))
}

/// A name for a message, which stays one line of text whatever it holds.
pub fn shown(name: &[u8]) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    String::from_utf8_lossy(&name[..name.len().min(LONGEST_SHOWN)]).chars().map(escape).collect()
}

pub fn components(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b"."))
}

/// The same bytes for every spelling of a path, such as `./a//b/` and `a/b`.
pub fn path_key(name: &[u8]) -> Vec<u8> {
    components(name).collect::<Vec<_>>().join(&b'/')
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

/// Whether some file system takes two of the names for one, so that the later member wins.
pub fn has_namesakes<'a>(mut names: impl Iterator<Item = &'a [u8]>) -> bool {
    let mut seen = HashSet::new();
    !names.all(|name| seen.insert(String::from_utf8_lossy(&path_key(name)).to_lowercase().replace('\\', "/")))
}

/// When a file was last modified, in seconds since 1970.
#[derive(Clone, Copy)]
pub enum Mtime {
    Exact(i64),
    /// Rounded up or down to an even second, as in a zip.
    Rounded(i64),
    /// Of an output. The step saw another time if it was the clock's and `check` had moved the clock.
    OnDisk(i64),
}

impl Mtime {
    pub fn seconds(self) -> i64 {
        let (Self::Exact(seconds) | Self::Rounded(seconds) | Self::OnDisk(seconds)) = self;
        seconds
    }
}

/// The files of one archive, or the outputs of one job, with their times where those are known.
pub struct Siblings<'a> {
    /// The time that they will have, which a zip rounds down.
    pub epoch: i64,
    times: HashMap<&'a [u8], Option<Mtime>>,
}

impl<'a> Siblings<'a> {
    pub fn new(epoch: i64, members: impl Iterator<Item = (&'a [u8], Option<Mtime>)>) -> Self {
        Self { epoch, times: members.collect() }
    }

    pub fn has(&self, name: &[u8]) -> bool {
        self.times.contains_key(name)
    }

    pub fn time_of(&self, name: &[u8]) -> Option<Mtime> {
        *self.times.get(name)?
    }

    /// The name of a detached signature of `name`, or of the tar that it is a compressed form of.
    pub fn signature_of(&self, name: &[u8]) -> Option<Vec<u8>> {
        let tar = memchr::memmem::rfind(name, b".tar.").map(|at| &name[..at + ".tar".len()]);
        [name]
            .into_iter()
            .chain(tar)
            .flat_map(|signed| SIGNATURE_ENDINGS.map(|ending| [signed, ending.as_bytes()].concat()))
            .find(|signature| self.has(signature))
    }
}
