//! The manifest's `dependencies`: what a project's own files ask cargo, go, Meson, CMake or pip to download.
//!
//! Each tool is a `Kind`: one file or folder in `kinds`, listed in `kinds/mod.rs`. A kind gets a `Scope`, which
//! has its entries of the list, the project's files, downloads and the steps' toolchains.
//!
//! ```text
//!                       hermetic lock            hermetic build
//! Kind::request         what the files ask for   the same; if that differs, the lock is stale
//! Kind::resolve         chooses the packages
//! Kind::fetch                                    gets those that the cache lacks
//! Kind::lay_out         the tool's offline folder, made from the pins alone and kept in the cache
//! Kind::set_up                                   the variables and small files that lead the tool there
//! ```
//!
//! The folder and the files become `Action::mounts`, and the variables join `Action::env`, for each job that
//! has no network. So caches, executors and receipts know nothing of dependencies.
//!
//! A kind that must run the step's toolchain has `Scope::job_with` and `Scope::runner`, for a script of its own,
//! and `Locking::steps`, for a command on the project's source.

mod files;
mod kind;
mod kinds;
mod lock;
mod packages;
mod pinned;
mod scope;

pub use kind::{Steps, Trial, TrialResult};
pub use kinds::{hints, purl};
pub use lock::pin;
pub use packages::settled_name;
pub use pinned::{Dependencies, entries_by_kind};
