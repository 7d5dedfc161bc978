//! The names of hermetic's own files in an output folder.

pub const DEFAULT_FOLDER: &str = "hermetic-out";
pub const RECEIPT: &str = "receipt.json";
pub const CHECKSUMS: &str = "SHA256SUMS";
pub const SOURCES: &str = "sources.json";
pub const OBSERVATIONS: &str = "observations.json";
/// The receipt of a publication that has begun in place and not ended.
pub const PENDING: &str = ".pending.json";
/// What the names of unfinished publications start with, in the folder and beside it.
pub const STAGING: &str = ".hermetic-staging-";
/// The content of the folder's `.gitignore`, which also marks it as hermetic's.
pub const GITIGNORE: &str = "# This is a hermetic output folder.\n*\n";
/// How that file starts in a folder that also holds the user's files. A line for each of hermetic's follows.
pub const SHARED_GITIGNORE: &str = "# What hermetic wrote in this folder.\n";

/// Every name above that stands directly in the folder.
pub const OWN_FILES: [&str; 6] = [RECEIPT, CHECKSUMS, SOURCES, OBSERVATIONS, PENDING, ".gitignore"];
