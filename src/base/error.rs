//! The error that reaches a user: whose fault it is, the cause, where, and what to do.

use std::fmt::{self, Display};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::escape::printable;
use super::secret::{Secrets, mask};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The exit code that an error leads to. Only the command line may act on it; other callers match a `Cause`.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// A step failed, timed out or left an output unmade.
    Step = 1,
    /// Bad usage, or a bad manifest, lock or input file.
    Input = 2,
    /// A hash, signature or comparison did not match.
    Mismatch = 3,
    /// The machine or the network cannot do it.
    Machine = 4,
}

/// What went wrong, where a caller some layers up must act on it. A caller nearby gets an enum of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The work was stopped on request; whoever stopped it reports why.
    Cancelled,
    /// A blob or a folder of the cache was lost or changed. It has been removed, so another try can succeed.
    CacheDamage,
    /// No server had a file or could be reached, or `--offline` forbids asking.
    Unavailable,
    /// Bytes from outside do not have the hash that they should.
    WrongHash,
    /// A server takes no file of that size.
    TooLarge,
    /// A step met its limit on memory or processes.
    OverLimit,
    /// A step ran, and failed or made outputs that cannot be accepted.
    StepFailed,
    /// A receipt's artifacts, inputs or signatures did not pass a check.
    NotVerified,
    /// An attestation is in a form that this release cannot read.
    Unreadable,
    Other,
}

/// A stretch of a text file that the user wrote.
#[derive(Clone, Debug)]
pub struct Place {
    pub file: Arc<str>,
    pub text: Arc<str>,
    pub span: Range<usize>,
}

/// Logins and keys in its text are masked as it is made.
#[derive(Clone, Debug)]
pub struct Error {
    fault: Fault,
    pub cause: Cause,
    /// One line in lower case with no full stop; further lines hold detail.
    pub message: String,
    pub place: Option<Box<Place>>,
    pub hints: Vec<String>,
}

impl Error {
    fn new(fault: Fault, message: impl Into<String>) -> Self {
        Self {
            fault,
            cause: Cause::Other,
            message: mask(&message.into()).into_owned(),
            place: None,
            hints: Vec::new(),
        }
    }

    pub fn step(message: impl Into<String>) -> Self {
        Self::new(Fault::Step, message)
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::new(Fault::Input, message)
    }

    pub fn mismatch(message: impl Into<String>) -> Self {
        Self::new(Fault::Mismatch, message)
    }

    pub fn machine(message: impl Into<String>) -> Self {
        Self::new(Fault::Machine, message)
    }

    pub fn cancelled() -> Self {
        Self::step("cancelled").because(Cause::Cancelled)
    }

    pub fn exit_code(&self) -> u8 {
        self.fault as u8
    }

    #[must_use]
    pub fn because(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    /// The same error with another exit code, for a caller that knows better whose fault it is.
    #[must_use]
    pub fn blame(self, fault: Fault) -> Self {
        Self { fault, ..self }
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(mask(&hint.into()).into_owned());
        self
    }

    #[must_use]
    pub fn at(mut self, place: Place) -> Self {
        self.place = Some(Box::new(place));
        self
    }

    /// For a message that may name what a step wrote.
    #[must_use]
    pub fn masked(self, secrets: &Secrets) -> Self {
        Self { message: secrets.mask(&self.message), ..self }
    }

    /// Says what was being worked on, in front of the cause.
    #[must_use]
    pub fn within(mut self, subject: impl Display) -> Self {
        self.message = format!("{}: {}", printable(&mask(&subject.to_string())), self.message);
        self
    }

    /// Adds "did you mean" if one of `known` is a near miss for `typed`.
    #[must_use]
    pub fn suggest<'a>(self, typed: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let nearest = known.into_iter().map(|name| (strsim::damerau_levenshtein(typed, name), name)).min();
        match nearest {
            Some((distance, name)) if distance <= typed.len().div_ceil(3) => {
                self.hint(format!("did you mean `{name}`?"))
            }
            _ => self,
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns an I/O error into "cannot VERB PATH: cause".
pub trait IoContext<T>: Sized {
    /// For files of the machine or the cache.
    fn cannot(self, verb: &str, path: impl AsRef<Path>) -> Result<T>;

    /// For a file that the user named: its absence or bad shape is bad input.
    fn cannot_input(self, verb: &str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn cannot(self, verb: &str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| from_io(Fault::Machine, verb, path.as_ref(), &cause.into()))
    }

    fn cannot_input(self, verb: &str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| from_io(Fault::Input, verb, path.as_ref(), &cause.into()))
    }
}

fn from_io(fault: Fault, verb: &str, path: &Path, cause: &io::Error) -> Error {
    let path = printable(&mask(&path.to_string_lossy()));
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            Error::machine(format!("cannot {verb} {path}: the disk is full"))
                .hint("free some space and run the command again")
        }
        _ => Error::new(fault, format!("cannot {verb} {path}: {cause}")),
    }
}
