//! Putting files of the cache into a root, as hard links where that is safe.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::rootfs;
use crate::base::{IoContext, Result};
use crate::formats::confined::Confined;
use crate::store::{LinkPermit, Store};

/// How a file gets from the cache into a root.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transfer {
    Link,
    /// For a root in which a process will write.
    Copy,
}

/// Places files in one root. While one that links lives, no step starts.
pub struct Placer {
    permit: Option<LinkPermit>,
    /// Where each inode went that was copied in place of being linked, so that its names stay one file.
    copies: RefCell<HashMap<u64, PathBuf>>,
}

impl Placer {
    pub fn new(store: &Store, transfer: Transfer) -> Result<Self> {
        let permit = (transfer == Transfer::Link).then(|| store.link_permit()).transpose()?;
        Ok(Self { permit, copies: RefCell::default() })
    }

    /// Puts the entry `name` of `from` at `path`. A file keeps its mtime, which Python's bytecode depends on.
    pub fn entry(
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
    pub fn tree(&self, from: &Path, to: &Confined, at: &str) -> Result<()> {
        let source = Confined::open(from)?;
        rootfs::walk(from, |name, found| self.entry(&source, name, found, to, &Path::new(at).join(name)))
    }
}
