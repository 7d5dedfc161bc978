//! The ordered list of libraries that a process's programs preload, and the folder that each comes in.
//!
//! The list is in a file and not in `LD_PRELOAD`, so that it reaches programs whose environment was cleared.
//! glibc loads a step's own `LD_PRELOAD` first, as sanitizers and fakeroot expect.

mod stub;

use std::io::Read;
use std::path::{Path, PathBuf};

use super::Process;
use super::process::append_to_list;
use crate::base::{Digest, IoContext, Result};
use crate::formats::confined::Confined;
use crate::store::{Area, Depth, Derived, Store};

const LIST_FILE: &str = "/etc/ld.so.preload";
/// It reads no such list, and expands no `$PLATFORM`.
const MUSL_LOADER: &str = "/lib/ld-musl-x86_64.so.1";
/// The most that is read of an image's own list.
const MAX_LIST_BYTES: u64 = 1 << 20;

/// What glibc's loader may put for `$PLATFORM` in a program that can use our libraries. Any other program gets an
/// empty library of its own kind, and so prints no warning.
const PLATFORMS: [&str; 3] = ["x86_64", "haswell", "xeon_phi"];

/// A library's name in the folder of each platform.
///
/// A shared AddressSanitizer stops unless the first library's path contains `libasan.so`, for fear that another
/// replaces `malloc`; ours do not. A static one stops if a mapped file has such a path. So this name is a link, to
/// a file with another name.
const LINK: &str = "harmless-to-libasan.so";

/// A folder with a library for each platform, and the files that the library reads.
pub(super) struct LibraryFolder {
    files: Vec<(String, Vec<u8>)>,
    links: Vec<(String, &'static str)>,
}

impl LibraryFolder {
    pub fn new(name: &'static str, library: &[u8]) -> Self {
        let (mut files, mut links) = (Vec::new(), Vec::new());
        for (platforms, bytes) in stub::empty_libraries().chain([(&PLATFORMS[..], library.to_vec())]) {
            let first = platforms[0];
            files.push((format!("{first}/{name}"), bytes));
            links.push((format!("{first}/{LINK}"), name));
            links.extend(platforms[1..].iter().map(|&other| (other.to_owned(), first)));
        }
        Self { files, links }
    }

    pub fn with(mut self, path: &str, bytes: impl Into<Vec<u8>>) -> Self {
        self.files.push((path.to_owned(), bytes.into()));
        self
    }

    /// Writes it in `parent`, and says where.
    pub fn write(&self, parent: &Path) -> Result<PathBuf> {
        let (dir, top) = (Confined::open(parent)?, Path::new(FILES));
        self.files.iter().try_for_each(|(path, bytes)| dir.write(top.join(path), bytes, 0o755))?;
        self.links.iter().try_for_each(|(path, target)| dir.symlink(top.join(path), target))?;
        Ok(parent.join(FILES))
    }

    /// Its entry in the cache, and where it is in that. The whole entry is not mounted, since each use changes its times.
    pub fn cached(&self, store: &Store, area: Area) -> Result<(Derived, PathBuf)> {
        let digests = Vec::from_iter(self.files.iter().map(|(path, bytes)| (path, Digest::of(bytes))));
        let key = Digest::of_json(&(FILES, digests, &self.links));
        let entry = store.derive(area, key, Depth::Files, |dir| self.write(dir).map(drop))?;
        let folder = entry.path.join(FILES);
        Ok((entry, folder))
    }
}

const FILES: &str = "files";

impl Process {
    /// Adds the library of the `LibraryFolder` that is mounted `at` to the end of the list.
    pub(super) fn preload(&mut self, at: &str) {
        self.add_to_list(format!("{at}/$PLATFORM/{LINK}"));
    }

    /// The same for a library that also works under musl.
    pub(super) fn preload_also_under_musl(&mut self, at: &str) -> Result<()> {
        if Confined::open(self.root.dir())?.resolve(MUSL_LOADER)?.is_none() {
            self.preload(at);
            return Ok(());
        }
        let library = format!("{at}/{}/{LINK}", PLATFORMS[0]);
        append_to_list(&mut self.env, "LD_PRELOAD", &library);
        self.add_to_list(library);
        Ok(())
    }

    fn add_to_list(&mut self, library: String) {
        if self.preloaded.is_empty() {
            self.mounts.push(self.own_file(LIST_FILE));
        }
        self.preloaded.push(library);
    }

    /// Writes the file, with the root's own list first. A runtime does this before it mounts anything.
    pub(super) fn write_preload_list(&self) -> Result<()> {
        if self.preloaded.is_empty() {
            return Ok(());
        }
        let (root, mut own) = (Confined::open(self.root.dir())?, String::new());
        if root.resolve(LIST_FILE)?.is_some() {
            let mut file = root.open_file(LIST_FILE)?.take(MAX_LIST_BYTES);
            file.read_to_string(&mut own).cannot("read the toolchain's", LIST_FILE)?;
        }
        let lines = own.lines().chain(self.preloaded.iter().map(String::as_str));
        self.write_own_file(LIST_FILE, &String::from_iter(lines.flat_map(|line| [line, "\n"])))
    }
}
