//! What a step gets at `/src`: the project's checkout and its pinned sources.

pub mod definition_file;
pub mod git;
mod gitmodules;
pub mod lfs;
mod objects;
pub mod outdated_lock;
pub mod pinned;
pub mod project;
pub mod repository;
pub mod requirements;
pub mod snapshot;
pub mod sniff;
pub mod stamps;
pub mod work_tree;

pub use project::Project;
pub use snapshot::TreeCopy;
pub use work_tree::WorkTree;
