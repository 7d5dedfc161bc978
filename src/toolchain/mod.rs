//! Toolchains: resolving a definition to a lock, and assembling a lock into a root file system.

pub mod assemble;
pub mod image;
pub mod local_files;
pub mod resolve;
