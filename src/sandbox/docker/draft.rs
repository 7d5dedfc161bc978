//! Taking back a root that a process has changed.

use std::fs;
use std::path::Path;

use super::{Engine, archive};
use crate::base::{IoContext, Result, remove_tree};
use crate::formats::confined::Watcher;
use crate::model::contract::{HOME_DIR, NEEDS_DIR, SOURCE_DIR};
use crate::store::Context;

/// What the process saw at these paths was mounted or made by the engine, so the root keeps what it had.
const NOT_THE_ROOTS: [&str; 15] = [
    SOURCE_DIR,
    NEEDS_DIR,
    HOME_DIR,
    "/.hermetic",
    "/tmp",
    "/proc",
    "/dev",
    "/sys",
    "/.dockerenv",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/mtab",
    "/run/.containerenv",
    "/run/secrets",
];

fn kept() -> impl Iterator<Item = &'static Path> {
    NOT_THE_ROOTS.into_iter().map(|path| Path::new(&path[1..]))
}

struct Changes;

impl Watcher for Changes {
    fn admit(&mut self, path: &Path) -> Result<bool> {
        Ok(!kept().any(|kept| path.starts_with(kept)))
    }
}

impl Engine {
    /// Makes `dir` what the ended container `id` has as its root.
    pub(super) fn apply_draft(&self, cx: &Context, id: &str, dir: &Path) -> Result<()> {
        let _task = cx.events.task(format!("taking the root back from {}", self.product), None);
        let run = dir.join("run");
        let had_run = run.symlink_metadata().is_ok();
        empty(dir, Path::new("")).cannot("empty", dir)?;
        let reply = self.api.export_container(id);
        self.download(&cx.cancel, "hand over the root", reply, |root| {
            archive::unpack(root, dir, &mut Changes)
        })?;
        if self.is_podman() && !had_run {
            // Podman made it, unless the process has put something there.
            drop(fs::remove_dir(run));
        }
        Ok(())
    }
}

fn empty(root: &Path, folder: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(root.join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if kept().any(|kept| kept == path) {
            continue;
        }
        if entry.file_type()?.is_dir() && kept().any(|kept| kept.starts_with(&path)) {
            empty(root, &path)?;
        } else {
            remove_tree(&entry.path())?;
        }
    }
    Ok(())
}
