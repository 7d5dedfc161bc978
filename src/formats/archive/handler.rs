//! What a format must provide, and what the normaliser provides to it.

use std::io::{self, Read};

use super::container::Container;
use super::members::Siblings;
use super::{ExpansionBudget, Span};
use crate::model::normalized::Change;

pub trait Handler: Sync {
    /// Whether a file is of this format, given its name and up to 512 of its first bytes.
    fn recognizes(&self, name: &[u8], head: &[u8]) -> bool;

    /// The header fields and the members, for `diff` and `check`.
    fn describe(&self, input: &Span) -> io::Result<Container>;

    /// The file in normal form. After `unsupported` or `damaged` the file is kept as it is, with a notice.
    fn normalize(&self, pass: &mut dyn Pass, file: Input) -> io::Result<Span>;

    /// Whether a member that is left as it is would mean something else once its siblings have new times.
    fn must_follow_siblings(&self, _member: Input) -> io::Result<bool> {
        Ok(false)
    }

    /// Calls `visit` with everything in the file that may hold a checksum of another file.
    fn search(&self, input: &Span, budget: &ExpansionBudget, visit: &mut Visit) -> io::Result<()>;
}

/// A file to normalise: an output of a job, or a member of an archive.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub name: &'a [u8],
    pub content: &'a Span,
    pub siblings: &'a Siblings<'a>,
}

/// The normaliser at work on one output. A format hands its members back to it, whatever their formats.
pub trait Pass<'a> {
    fn budget(&self) -> &ExpansionBudget<'a>;

    /// The time that members get, in seconds since 1970.
    fn epoch(&self) -> i64;

    /// Whether the job's source, or a step that it needs, has a file with this content.
    fn was_given(&self, content: &Span) -> io::Result<bool>;

    /// Fails if an output holds a checksum of `part`, which is about to change.
    fn check_unreferenced(&self, part: &Span) -> io::Result<()>;

    /// Adds `change` to the report, if it `happened`.
    fn note(&mut self, change: Change, happened: bool);

    /// The rest of `stream` if it starts like a known format; else `None`, with only its start read.
    fn extract_if_known(&self, name: &[u8], stream: &mut dyn Read) -> io::Result<Option<Span>>;

    /// The normal form of an archive's member, or `None` if it is to be copied as it is.
    fn member(&mut self, member: Input) -> io::Result<Option<Span>>;

    /// The normal form of what a compressed file holds, or of a file's last part. If that cannot be rewritten, neither can the file.
    fn payload(&mut self, content: &Span) -> io::Result<Span>;
}

pub type Visit<'a> = dyn FnMut(Content<'_>) -> io::Result<()> + 'a;

/// A part of a file, for the search for checksums.
pub enum Content<'a> {
    /// Bytes that are searched as they are.
    Raw(&'a Span),
    /// A member's name and bytes.
    Member(&'a [u8], &'a Span),
    /// A member's name and its decompressor.
    CompressedMember(&'a [u8], Box<dyn Read>),
    /// The decompressor of the whole file.
    Payload(Box<dyn Read>),
}
