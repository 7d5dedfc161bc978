//! The layout of the cache folder, and telling such a folder from somebody else's.
//! A new kind of cached thing gets a variant of `Area`, and gc then knows of it.

use std::fs;
use std::path::Path;

use serde::Serialize;

use crate::base::{Digest, Error, IoContext, Result};

/// The file lock that gc takes to stop other processes from marking or adding entries. Its path is from `v1`.
pub const GATE: &str = "locks/gate";

/// What an area holds, as `cache info` reports it. Of two equally old entries, gc removes the earlier kind first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Category {
    Results,
    Compiles,
    Blobs,
    Toolchains,
    Sources,
    StepCaches,
    Notes,
    /// What a later release keeps in a folder that this one does not know.
    Other,
}

macro_rules! areas {
    ($($(#[$doc:meta])* $name:ident = $folder:literal, $category:expr;)*) => {
        /// Those under `local` hold only on this machine, so a CI service's cache need not keep them.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Area { $($(#[$doc])* $name),* }

        impl Area {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// Its path from `v1`.
            pub fn folder(self) -> &'static str {
                match self { $(Self::$name => $folder),* }
            }

            /// `None` for an area that holds no cached thing, and from which gc removes nothing.
            pub fn category(self) -> Option<Category> {
                use Category::*;
                match self { $(Self::$name => $category),* }
            }
        }
    };
}

areas! {
    /// What an action made, written after the blobs that it names; or which tree a pinned source gave.
    Results = "results", Some(Results);
    /// What the calls of compilers saw and made, by the call; see `store::compiles`.
    Compiles = "compiles", Some(Compiles);
    /// Bytes by SHA-256, as `AB/DIGEST`: downloads, outputs, logs, actions and the folders of trees.
    Blobs = "blobs", Some(Blobs);
    /// Conda packages, unpacked. Roots hold hard links to their files.
    Packages = "packages", Some(Toolchains);
    /// Wheels, each installed by one pip. Roots hold hard links to their files.
    Wheels = "wheels", Some(Toolchains);
    /// An image, with or without its apt packages; or a compiled locale.
    Layers = "layers", Some(Toolchains);
    /// The library behind `stabilize`, with a step's settings.
    Stabilize = "stabilize", Some(Toolchains);
    /// Root file systems as steps see them.
    Roots = "roots", Some(Toolchains);
    /// The library that every step preloads, for nvcc and other tools.
    Cures = "nvcc", Some(Toolchains);
    /// The copies of each checkout that steps run on.
    Sources = "local/sources", Some(Sources);
    /// The files that failed steps left, in `/src` and the temporary folders.
    Failed = "local/failed", Some(Sources);
    /// The folders that steps keep with `caches`.
    StepCaches = "local/caches", Some(StepCaches);
    /// The digests of files that have not changed.
    Stamps = "local/stamps", Some(Notes);
    /// For each result of a step with `secrets` and no network: slow hashes of the values that it had.
    Secrets = "local/secrets", Some(Notes);
    /// The last builds of each checkout.
    History = "local/history", Some(Notes);
    /// The logs of steps that are running, or were interrupted.
    Logs = "local/logs", Some(Notes);
    /// What each derived folder should hold.
    Listings = "local/listings", Some(Notes);
    /// The digest of each root as an engine's layer.
    EngineLayers = "local/engine-layers", Some(Notes);
    /// The containers that must still be removed.
    EngineLeases = "local/engine-leases", None;
    /// The parent of the areas above, and of the note of the cache's size.
    Local = "local", None;
    /// Empty files to take file locks on.
    FileLocks = "locks", None;
    /// A folder for each process that has the cache open.
    Users = "users", None;
    /// Work in progress. A folder here is alive while its owner holds a file lock on it.
    Temporary = "tmp", None;
    /// The same, for folders that may hold hard links; see `links`.
    Discarded = "discarded", None;
}

pub const VERSIONED: &str = "v1";
pub const TAG_FILE: &str = "CACHEDIR.TAG";
pub const TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n# This folder is a hermetic cache.\n";

/// The tag inside `v1` says that the folder is ours. The tag beside `v1` tells backup programs to pass
/// over everything, so it is written only where there is nothing else.
pub fn adopt(root: &Path) -> Result<()> {
    let own = root.join(VERSIONED);
    if fs::read(own.join(TAG_FILE)).is_ok_and(|tag| tag == TAG.as_bytes()) {
        return Ok(());
    }
    if let Some(found) = foreign_entry(&own) {
        let message = format!("{} is not a hermetic cache: it holds {VERSIONED}/{found}", root.display());
        return Err(Error::input(message).hint("give --cache-dir or HERMETIC_CACHE a folder of its own"));
    }
    fs::create_dir_all(&own).cannot("create the cache folder", root)?;
    // A cache that is read-only or full opens without its tags.
    drop(fs::write(own.join(TAG_FILE), TAG));
    if names(root).iter().all(|name| name == VERSIONED || name == "lost+found") {
        drop(fs::write(root.join(TAG_FILE), TAG));
    }
    Ok(())
}

/// An archive or a cleaner may have left the tag out, so a cache is also known by what it holds.
fn foreign_entry(own: &Path) -> Option<String> {
    let areas = names(own);
    let is_known = |name: &str| name == TAG_FILE || Area::ALL.iter().any(|area| area.folder() == name);
    if let Some(unknown) = areas.iter().find(|name| !is_known(name)) {
        return Some(unknown.clone());
    }
    let has_digest = |folder: &Path| names(folder).iter().any(|name| is_digest(name));
    let blobs = own.join(Area::Blobs.folder());
    let is_cache = own.join(GATE).exists()
        || areas.iter().any(|area| has_digest(&own.join(area)))
        || names(&blobs).iter().any(|folder| has_digest(&blobs.join(folder)));
    let holds_files = |area: &&String| {
        let entries = walkdir::WalkDir::new(own.join(area)).follow_root_links(false).min_depth(1).into_iter();
        entries.flatten().any(|entry| entry.file_type().is_file())
    };
    // Another process may be making this cache at this moment; it writes the tag first.
    let is_tagged = || fs::read(own.join(TAG_FILE)).is_ok_and(|tag| tag == TAG.as_bytes());
    if is_cache { None } else { areas.iter().find(holds_files).filter(|_| !is_tagged()).cloned() }
}

/// Whether `name` is one that the cache gives to what it keeps.
pub fn is_digest(name: &str) -> bool {
    name.parse::<Digest>().is_ok()
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}
