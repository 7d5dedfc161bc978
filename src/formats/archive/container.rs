//! Seeing every format the same way: header fields, and members that may hold further formats.

#[path = "../diff/format/archive.rs"]
mod archive;
#[path = "../diff/executable.rs"]
mod binary;
#[path = "../diff/format/wrapper.rs"]
mod wrapper;

use std::collections::HashMap;
use std::io;

pub use binary::{Symbol, library_paths, symbols};

use super::difference::{Kind, text};
use super::expand::Codec;
use crate::formats::archive::{Format as Archive, Span};

const MAX_NAME: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Archive(Archive),
    Elf,
    Pe,
}

#[derive(Default)]
pub struct Container {
    pub fields: Vec<Field>,
    pub members: Vec<Member>,
}

pub struct Member {
    /// Empty for the only member of a compressed file.
    pub name: String,
    pub fields: Vec<Field>,
    pub raw: Span,
    pub codec: Codec,
    /// It holds machine code, where text and times appear only by chance.
    pub code: bool,
}

pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub value: String,
}

/// Why a file cannot be read as the format that it looks like.
type Unreadable = Box<dyn std::error::Error + Send + Sync>;

impl Format {
    pub fn of(span: &Span, name: &str) -> io::Result<Option<Self>> {
        let head = span.read(0, 512)?;
        Ok(Archive::of_head(name.as_bytes(), &head).map(Self::Archive).or(match head.as_slice() {
            [0x7f, b'E', b'L', b'F', ..] => Some(Self::Elf),
            [b'M', b'Z', ..] if head.contains(&0) => Some(Self::Pe),
            _ => None,
        }))
    }

    pub fn is_program(self) -> bool {
        matches!(self, Self::Elf | Self::Pe)
    }

    pub fn open(self, span: &Span) -> Result<Container, String> {
        let opened = match self {
            Self::Archive(Archive::Zip) => archive::zip(span),
            Self::Archive(Archive::Tar) => archive::tar(span),
            Self::Archive(Archive::Ar) => archive::ar(span),
            Self::Archive(Archive::Compressed(codec)) => wrapper::compressed(span, codec),
            Self::Archive(Archive::Pyc) => wrapper::pyc(span),
            Self::Elf | Self::Pe => binary::open(span),
        };
        let container = opened.map_err(|cause| cause.to_string())?;
        // Members that share their bytes would multiply the work without expanding anything.
        if container.members.iter().map(|member| member.raw.len()).sum::<u64>() > span.len() {
            return Err("its members overlap".into());
        }
        Ok(container)
    }
}

impl Container {
    /// Each member under its name and the number of earlier members with that name.
    pub fn keyed(&self) -> indexmap::IndexMap<(&str, usize), &Member> {
        let mut seen = HashMap::new();
        let keyed = self.members.iter().map(|member| {
            let count = seen.entry(member.name.as_str()).and_modify(|count| *count += 1).or_insert(0);
            ((member.name.as_str(), *count), member)
        });
        keyed.collect()
    }
}

impl Member {
    fn new(name: &[u8], raw: Span, codec: Codec, fields: Vec<Field>) -> Self {
        Self { name: bounded_name(name), fields, raw, codec, code: false }
    }
}

impl Field {
    fn new(name: &'static str, kind: Kind, value: impl ToString) -> Self {
        Self { name, kind, value: value.to_string() }
    }

    fn time(name: &'static str, seconds: u64) -> Self {
        Self::new(name, Kind::Timestamp, calendar(seconds))
    }

    fn mode(mode: impl std::fmt::Octal) -> Self {
        Self::new("mode", Kind::Permissions, format!("{mode:04o}"))
    }
}

fn bounded_name(name: &[u8]) -> String {
    text(&name[..name.len().min(MAX_NAME)])
}

/// Seconds since 1970 as a date and time.
pub fn calendar(seconds: u64) -> String {
    let time = i64::try_from(seconds).ok().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
    time.map_or_else(|| seconds.to_string(), |time| time.strftime("%F %T UTC").to_string())
}

/// The little-endian number of `len` bytes at `at`.
pub fn number(bytes: &[u8], at: usize, len: usize) -> Option<u64> {
    Some(bytes.get(at..at + len)?.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
}
