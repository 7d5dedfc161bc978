//! The ordered list of libraries that a process's programs preload.
//!
//! The list is in a file and not in `LD_PRELOAD`, so that it reaches programs whose environment was cleared.
//! glibc loads a step's own `LD_PRELOAD` first, as sanitizers and fakeroot expect.

use std::io::Read;

use super::Process;
use super::process::append_to_list;
use crate::base::{IoContext, Result};
use crate::formats::confined::Confined;

const LIST_FILE: &str = "/etc/ld.so.preload";
const MUSL_LOADER: &str = "/lib/ld-musl-x86_64.so.1";
/// The most that is read of an image's own list.
const MAX_LIST_BYTES: u64 = 1 << 20;

impl Process {
    /// Adds `library` to the end of the list.
    pub(super) fn preload(&mut self, library: &str) {
        if self.preloaded.is_empty() {
            self.mounts.push(self.own_file(LIST_FILE));
        }
        self.preloaded.push(library.to_owned());
        // musl's loader reads no such file, and expands no `$PLATFORM`.
        let musl = || Confined::open(self.root.dir()).and_then(|root| root.resolve(MUSL_LOADER));
        if !library.contains('$') && matches!(musl(), Ok(Some(_))) {
            append_to_list(&mut self.env, "LD_PRELOAD", library);
        }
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
