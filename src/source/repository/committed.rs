//! The files of a commit.

use crate::base::{Error, Result};
use crate::source::WorkTree;

pub const SUBMODULE: u32 = 0o160_000;

/// A file, link or submodule of the commit.
pub struct Committed {
    /// From the project's folder.
    pub path: Vec<u8>,
    pub mode: u32,
    pub id: String,
    pub size: u64,
}

/// What is in the git tree `id`, and the ids of its folders.
pub fn list(work_tree: &WorkTree, id: &str) -> Result<(Vec<Committed>, Vec<String>)> {
    let (mut committed, mut folders) = (Vec::new(), Vec::new());
    for line in work_tree.history(&["ls-tree", "-r", "-t", "-l", "-z", id])?.split(|&byte| byte == 0) {
        let Some(tab) = memchr::memchr(b'\t', line) else { continue };
        let about = String::from_utf8_lossy(&line[..tab]);
        match about.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "tree", id, _] => folders.push(id.to_owned()),
            [mode, _, id, size] => committed.push(Committed {
                path: line[tab + 1..].to_vec(),
                mode: u32::from_str_radix(mode, 8).unwrap_or_default(),
                id: id.to_owned(),
                size: size.parse().unwrap_or_default(),
            }),
            _ => return Err(Error::machine(format!("git listed {about:?}, which is no entry of a tree"))),
        }
    }
    Ok((committed, folders))
}
