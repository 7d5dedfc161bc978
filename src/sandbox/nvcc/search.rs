//! Telling from file names whether a step has an nvcc within reach.

use std::fs;
use std::path::Path;

use walkdir::WalkDir;

use crate::base::{Digest, IoContext, Result};
use crate::model::{Node, Tree};
use crate::sandbox::{Process, Root};
use crate::store::{Area, Store};

const PACKAGE_ENDINGS: [&str; 11] =
    [".whl", ".conda", ".deb", ".rpm", ".run", ".zip", ".tar", ".gz", ".bz2", ".xz", ".zst"];

/// Looks in the root, the mounts and the source.
pub fn finds_nvcc(store: &Store, process: &Process, source: &Tree) -> Result<bool> {
    if root_holds_nvcc(store, &process.root)? || tree_holds_nvcc(source) {
        return Ok(true);
    }
    for folder in process.mounts.iter().map(|mount| &mount.host) {
        if holds_nvcc(folder)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A fixed root is searched once.
fn root_holds_nvcc(store: &Store, root: &Root) -> Result<bool> {
    let (id, dir) = match root {
        Root::Fixed { id, dir } => (id, dir),
        Root::Draft { dir } => return holds_nvcc(dir),
    };
    let answer = store.entry(Area::NvccSearches, *id);
    if let Some(known) = fs::read_to_string(&answer).ok().and_then(|text| text.parse().ok()) {
        return Ok(known);
    }
    let found = holds_nvcc(dir)?;
    store.write(&answer, found.to_string().as_bytes())?;
    Ok(found)
}

/// For a root that was damaged, perhaps before it was searched.
pub fn forget(store: &Store, root: Digest) {
    drop(fs::remove_file(store.entry(Area::NvccSearches, root)));
}

fn tree_holds_nvcc(tree: &Tree) -> bool {
    tree.entries().iter().any(|(name, node)| match node {
        Node::Folder(inner) => tree_holds_nvcc(inner),
        Node::Leaf(_) => suggests_nvcc(name),
    })
}

fn holds_nvcc(folder: &Path) -> Result<bool> {
    for entry in WalkDir::new(folder) {
        let entry = entry.cannot("list", folder)?;
        if suggests_nvcc(&entry.file_name().to_string_lossy()) && !entry.file_type().is_dir() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The program, its front end, or a package that a step could unpack them from.
fn suggests_nvcc(name: &str) -> bool {
    matches!(name, "nvcc" | "cudafe++")
        || (PACKAGE_ENDINGS.iter().any(|ending| name.ends_with(ending))
            && (name.contains("nvcc") || name.starts_with("cuda") || name.starts_with("nvidia")))
}

#[cfg(test)]
mod tests {
    use super::suggests_nvcc;

    #[test]
    fn programs_and_packages_count_but_mentions_do_not() {
        for name in ["nvcc", "cudafe++", "nvidia_cuda_nvcc-13.0-py3-none-any.whl", "cuda_10.0_linux.run"] {
            assert!(suggests_nvcc(name), "{name}");
        }
        for name in ["run_nvcc.cmake", "nvcc.py", "cuda.h", "barracuda.tar.gz"] {
            assert!(!suggests_nvcc(name), "{name}");
        }
    }
}
