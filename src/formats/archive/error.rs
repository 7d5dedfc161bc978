//! The limits on one file, and the ways in which work on a file stops.
//!
//! Errors must pass through decompressors, so they are all `io::Error`s. After an ordinary one the caller
//! treats the file as plain bytes. It must not do so after one that carries an `Abort`, or a full disk
//! would put an archive in the cache that was not normalised.

use std::io;

use crate::base::Error;

/// How many formats may lie inside one another; a compressed tar counts as two.
pub const MAX_DEPTH: usize = 16;
pub const MAX_MEMBERS: usize = 1_000_000;
/// Limits one file's index: the names and other headers, which are held in memory.
pub const MAX_INDEX_BYTES: u64 = 256 << 20;

/// An error that ends the work on more than the file in which it was met.
#[derive(Debug, thiserror::Error)]
pub enum Abort {
    /// The whole command fails.
    #[error(transparent)]
    Fatal(Error),
    /// The `ExpansionBudget` is used up. That ends the work on the outermost file.
    #[error("it expands to more than {0} bytes")]
    OverBudget(u64),
}

impl Abort {
    pub fn of(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

pub fn fatal(error: Error) -> io::Error {
    io::Error::other(Abort::Fatal(error))
}

/// For a file that may be valid, but cannot be handled. `reason` ends "it was left as it is, because ...".
pub fn unsupported(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, reason.into())
}

pub fn damaged(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

pub fn check_index(members: usize, bytes: u64) -> io::Result<()> {
    if members > MAX_MEMBERS || bytes > MAX_INDEX_BYTES {
        let mib = MAX_INDEX_BYTES >> 20;
        return Err(unsupported(format!("it has more than {MAX_MEMBERS} members or {mib} MiB of headers")));
    }
    Ok(())
}
