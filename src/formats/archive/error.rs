//! Why work on a file stopped.
//!
//! Everything here returns `io::Error`, since errors must pass through decompressors. A plain one
//! is a reason to treat a file as plain bytes. One that carries a `Halt` is never taken for that, or
//! a full disk would put an archive in the cache that was not normalised.

use std::fmt::Display;
use std::io;

use crate::base::Error;

#[derive(Debug, thiserror::Error)]
pub enum Halt {
    /// The command fails.
    #[error(transparent)]
    Fault(Error),
    /// The limit is for the outermost file, however deep in it the limit was reached.
    #[error("it expands to more than {0} bytes")]
    Expansion(u64),
}

impl Halt {
    pub fn of(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

pub fn fault(error: Error) -> io::Error {
    io::Error::other(Halt::Fault(error))
}

/// `reason` ends the sentence "it was left as it is, because ...".
pub fn leave<T>(reason: impl Into<String>) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, reason.into()))
}

pub fn damaged<T>(flaw: impl Display) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::InvalidData, flaw.to_string()))
}

/// The end of that sentence, for an error met in a file taken for `format`.
pub fn reason(error: &io::Error, format: impl Display) -> String {
    if error.kind() == io::ErrorKind::Unsupported || Halt::of(error).is_some() {
        error.to_string()
    } else {
        format!("it is not a valid {format} file: {error}")
    }
}
