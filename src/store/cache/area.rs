//! The folders inside the cache. A new kind of cached thing gets a variant here, and gc then knows of it.

use serde::Serialize;

/// The file lock that gc takes to stop other processes from marking or adding entries. Its path is from `v1`.
pub const GATE: &str = "locks/gate";

/// What an area holds, as `cache info` reports it. Of two equally old entries, gc removes the earlier kind first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Category {
    Results,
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
    /// Bytes by SHA-256, as `AB/DIGEST`: downloads, outputs, logs, actions and the folders of trees.
    Blobs = "blobs", Some(Blobs);
    /// Conda packages, unpacked. Roots hold hard links to their files.
    Packages = "packages", Some(Toolchains);
    /// An image, with or without its apt packages; or a compiled locale.
    Layers = "layers", Some(Toolchains);
    /// Root file systems as steps see them.
    Roots = "roots", Some(Toolchains);
    /// The library that makes nvcc deterministic.
    NvccLibrary = "nvcc", Some(Toolchains);
    /// The copies of each checkout that steps run on.
    Sources = "local/sources", Some(Sources);
    /// `/src` as failed steps left it.
    Failed = "local/failed", Some(Sources);
    /// The folders that steps keep with `caches`.
    StepCaches = "local/caches", Some(StepCaches);
    /// The digests of files that have not changed.
    Stamps = "local/stamps", Some(Notes);
    /// The last builds of each checkout.
    History = "local/history", Some(Notes);
    /// The logs of steps that are running, or were interrupted.
    Logs = "local/logs", Some(Notes);
    /// What each derived folder should hold.
    Listings = "local/listings", Some(Notes);
    /// Whether each root has an nvcc.
    NvccSearches = "local/nvcc", Some(Notes);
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
