//! The cache folder: its keys, its size, its soundness, and its travels in archives.

mod archive;
mod damage;
mod gc;
mod key;
mod room;
mod verify;

use std::fs;

use crate::fixture::{Project, repository};
use crate::shared_cache::runner::{MANIFEST, Runner};

/// Its cache shares nothing. It starts with the shell toolchain's downloads.
fn independent(word: &str) -> Runner {
    let (project, lock) = (Project::empty(), fs::read_to_string(repository("lockfiles/shell.lock")).unwrap());
    project.write("hermetic.toml", MANIFEST).write("word", word).write("shell.lock", lock);
    restock(&project);
    Runner::of(project)
}

fn restock(project: &Project) {
    let supplier = Project::new(MANIFEST);
    supplier.write("word", "").hermetic(&["fetch"]).succeeds();
    for hash in project.read("shell.lock").lines().filter_map(|line| line.strip_prefix("sha256 = ")) {
        let blob = blob(hash.trim_matches('"'));
        project.write(&blob, fs::read(supplier.path(&blob)).unwrap());
    }
}

/// From the project's folder.
fn blob(hash: &str) -> String {
    format!("../cache/v1/blobs/{}/{hash}", &hash[..2])
}
