//! Putting files of the cache into a root, as hard links where that is safe.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::base::{IoContext, Result, walk_sorted};
use crate::formats::confined::Confined;
use crate::store::{LinkPermit, Store};

/// How a file gets from the cache into a root.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkMode {
    HardLink,
    /// For a root in which a process will write.
    Copy,
}

/// Puts files in one root. No step starts while a `Linker` that makes hard links exists.
pub struct Linker {
    /// Without it, files are copied.
    permit: Option<LinkPermit>,
    /// For each inode that could not be linked, the path of its copy. Its other names link to that copy.
    copies: RefCell<HashMap<u64, PathBuf>>,
}

impl Linker {
    pub fn new(store: &Store, mode: LinkMode) -> Result<Self> {
        let permit = (mode == LinkMode::HardLink).then(|| store.link_permit()).transpose()?;
        Ok(Self { permit, copies: RefCell::default() })
    }

    /// Puts the entry `name` of `from` at `path`. A file keeps its mtime, which Python's bytecode depends on.
    pub fn link(
        &self,
        from: &Confined,
        name: &Path,
        found: &Metadata,
        to: &Confined,
        path: &Path,
    ) -> Result<()> {
        if found.is_dir() {
            return to.create_dir(path, found.mode() & 0o7777);
        }
        if found.is_symlink() {
            return to.symlink(path, fs::read_link(from.path().join(name)).cannot("read", name)?);
        }
        if let Some(permit) = &self.permit {
            let mut copies = self.copies.borrow_mut();
            let linked = match copies.get(&found.ino()) {
                Some(copy) => to.hard_link(path, to, copy).is_ok(),
                // Some file systems have no hard links, and all have a limit on them.
                None => permit.allows(found) && to.hard_link(path, from, name).is_ok(),
            };
            if linked {
                return Ok(());
            }
            copies.insert(found.ino(), path.to_owned());
        }
        let (mut source, mut copy) = (from.open_file(name)?, to.create_file(path, found.mode() & 0o777)?);
        io::copy(&mut source, &mut copy)
            .and_then(|_| copy.set_modified(found.modified()?))
            .cannot("write", path)
    }

    /// Puts all that is in `from` under the folder `at`.
    pub fn link_tree(&self, from: &Path, to: &Confined, at: &str) -> Result<()> {
        let source = Confined::open(from)?;
        walk_sorted(from, |name, found| self.link(&source, name, found, to, &Path::new(at).join(name)))
    }
}

/// Copies all that is in `from` under the folder `at`.
pub fn copy_tree(from: &Path, to: &Confined, at: &str) -> Result<()> {
    Linker { permit: None, copies: RefCell::default() }.link_tree(from, to, at)
}
