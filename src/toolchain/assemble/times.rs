//! Dating a toolchain's files, so that make finds none of them newer than what a step has built.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::rootfs::set_epoch;
use crate::base::{IoContext, Result, walk_sorted};
use crate::formats::confined::Confined;
use crate::model::contract::EPOCH;

/// Dates every later file `EPOCH`, but for a Python source whose bytecode records its time, and would be
/// ignored. `folder` must be newly unpacked, with no hard link from outside it.
pub fn limit_to_epoch(folder: &Confined) -> Result<()> {
    let (mut later, mut compiled) = (HashMap::new(), Vec::new());
    walk_sorted(folder.path(), |path, found| {
        if found.is_file() && found.mtime() > EPOCH as i64 {
            later.insert(path.to_owned(), (found.ino(), found.mtime() as u32));
        }
        if found.is_file() && path.extension().is_some_and(|end| end == "pyc" || end == "pyo") {
            compiled.push(path.to_owned());
        }
        Ok(())
    })?;
    let mut kept = HashSet::new();
    for path in compiled {
        let Some(source) = source_of(&path) else { continue };
        let real = if later.contains_key(&source) { Some(source) } else { folder.resolve(source)? };
        if let Some(&(inode, time)) = real.and_then(|real| later.get(&real))
            && !kept.contains(&inode)
            && records(&folder.path().join(path), time)?
        {
            kept.insert(inode);
        }
    }
    let mut others = later.iter().filter(|(_, (inode, _))| !kept.contains(inode));
    others.try_for_each(|(path, _)| set_epoch(&folder.path().join(path)))
}

/// `a.py` for `a.pyc`, and for `__pycache__/a.cpython-312.pyc`.
pub fn source_of(compiled: &Path) -> Option<PathBuf> {
    let folder = compiled.parent()?;
    if !folder.ends_with("__pycache__") {
        return Some(compiled.with_extension("py"));
    }
    let module = compiled.file_name()?.to_str()?.split('.').next()?;
    Some(folder.with_file_name(format!("{module}.py")))
}

/// The time follows the magic number; from Python 3.7, a word of flags lies between, which is 0 if there is one.
fn records(compiled: &Path, time: u32) -> Result<bool> {
    let mut head = Vec::new();
    File::open(compiled).and_then(|file| file.take(12).read_to_end(&mut head)).cannot("read", compiled)?;
    let rest = head.get(4..).unwrap_or_default();
    Ok(rest.strip_prefix(&[0; 4]).unwrap_or(rest).starts_with(&time.to_le_bytes()))
}
