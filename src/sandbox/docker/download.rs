//! Bringing a run's files from its volume into the scratch folder, where the next run there finds them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bollard::query_parameters::DownloadFromContainerOptions;

use super::archive;
use super::engine::Engine;
use super::lease::Lease;
use crate::base::{Error, IoContext, Result, remove_tree};
use crate::model::contract::NEEDS_DIR;
use crate::sandbox::process::FetchRest;
use crate::store::Context;

/// Where its container has the volume. Every root has this folder, and it is empty.
pub const MOUNTED_AT: &str = NEEDS_DIR;
/// In the scratch folder: what came back from `/src`, when that was all of it or only a part.
pub const WHOLE: &str = "whole";
pub const PART: &str = "part";
/// The temporary folders, which have the same names in the volume and in the scratch folder.
pub const TEMPORARY: [&str; 3] = ["tmp", "var-tmp", "home"];

#[derive(Clone)]
pub struct Downloads {
    pub engine: Engine,
    /// The id of the container that owns the volume.
    pub container: String,
    pub scratch: PathBuf,
}

impl Downloads {
    /// Where files arrive, before they are whole.
    pub fn folder(&self) -> PathBuf {
        self.scratch.join("arrivals")
    }

    /// Fetches `path` of the volume into `folder`, and says where it is.
    pub fn fetch(&self, cx: &Context, path: &str) -> Result<PathBuf> {
        let (engine, into) = (&self.engine, &self.folder());
        let options = DownloadFromContainerOptions { path: format!("{MOUNTED_AT}/{path}") };
        let reply = engine.api.download_from_container(&self.container, Some(options));
        let unpack = |archive: &mut dyn std::io::Read| archive::unpack_with_modes(archive, into);
        engine.download(&cx.cancel, "hand over the step's files", reply, unpack)?;
        let fetched = into.join(path.rsplit('/').next().unwrap_or(path));
        if fs::symlink_metadata(&fetched).cannot("find", &fetched)?.is_symlink() {
            return Err(Error::machine(format!("{} sent a symlink for `{path}`", engine.describe())));
        }
        // It is about to be moved, for which a folder must be writable.
        if fetched.is_dir() {
            fs::set_permissions(&fetched, fs::Permissions::from_mode(0o755)).cannot("move", &fetched)?;
        }
        Ok(fetched)
    }

    /// Moves what was fetched to `name` in the scratch folder.
    pub fn keep(&self, fetched: &Path, name: &str) -> Result<PathBuf> {
        let kept = self.scratch.join(name);
        remove_tree(&kept).and_then(|()| fs::rename(fetched, &kept)).cannot("create", &kept)?;
        Ok(kept)
    }

    pub fn keep_temporary(&self, cx: &Context) -> Result<()> {
        TEMPORARY.into_iter().try_for_each(|name| self.keep(&self.fetch(cx, name)?, name).map(drop))
    }

    /// For a run of which only `/src` has come back, or only its folder `gathered`. The volume lasts until the
    /// result is called or dropped.
    pub fn rest(self, lease: Lease, gathered: Option<String>) -> FetchRest {
        let held = Held(Some(lease));
        Box::new(move |cx| {
            let _held = held;
            if let Some(gathered) = gathered {
                let twice = self.keep(&self.fetch(cx, "src")?, WHOLE)?.join(gathered);
                remove_tree(&twice).cannot("remove", &twice)?;
            }
            self.keep_temporary(cx)
        })
    }
}

struct Held(Option<Lease>);

impl Drop for Held {
    fn drop(&mut self) {
        // What cannot be removed now is left to a later run.
        drop(self.0.take().map(Lease::release));
    }
}
