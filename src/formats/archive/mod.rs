//! Taking apart archives, compressed files and programs that anyone may have made, within limits.
//!
//! The readers copy no content: a member is a `Span` of the file that holds it.

pub mod ar;
mod budget;
mod codec;
#[path = "registry.rs"]
mod format;
#[path = "error.rs"]
pub mod halt;
mod program;
mod span;
#[path = "tar/read.rs"]
pub mod tar;
#[path = "zip/read.rs"]
pub mod zip;

use std::io;

pub use budget::{ExpansionBudget, Spool};
pub use codec::Codec;
pub use format::{Format, pyc_layout};
pub use program::Program;
pub use span::{CHUNK, Span};

/// Formats inside one another; a compressed tar counts as two.
pub const MAX_DEPTH: usize = 16;
pub const MAX_MEMBERS: usize = 1_000_000;
/// For one file's names and other headers, which are held in memory.
pub const MAX_INDEX_BYTES: u64 = 256 << 20;

pub fn check_index(members: usize, bytes: u64) -> io::Result<()> {
    if members > MAX_MEMBERS || bytes > MAX_INDEX_BYTES {
        let megabytes = MAX_INDEX_BYTES >> 20;
        return halt::leave(format!("it has more than {MAX_MEMBERS} members or {megabytes} MiB of headers"));
    }
    Ok(())
}
