//! One view of every format, for comparing and searching: header fields, and members.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::io::{self, Read};

use serde::Serialize;

use super::error::Abort;
use super::{Codec, ExpansionBudget, Span};

/// Longer names are cut short.
const MAX_NAME: usize = 4096;

#[derive(Default)]
pub struct Container {
    pub fields: Vec<Field>,
    pub members: Vec<Member>,
}

pub struct Member {
    /// Empty for the only member of a compressed file.
    pub name: String,
    pub fields: Vec<Field>,
    /// The bytes as they are in the file, before decompression.
    pub raw: Span,
    pub compression: Compression,
    /// Whether it is machine code, where text and times appear only by chance.
    pub code: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Stored,
    Deflate,
    Zlib,
    /// A stream that starts with a header of its own.
    Framed(Codec),
    Unknown,
}

pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub value: String,
}

/// What a header field holds, or what differs between two files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Timestamp,
    Path,
    Order,
    ProcessId,
    BuildId,
    Permissions,
    Content,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Timestamp,
        Self::Path,
        Self::Order,
        Self::ProcessId,
        Self::BuildId,
        Self::Permissions,
        Self::Content,
    ];
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Timestamp => "timestamp",
            Self::Path => "path",
            Self::Order => "order",
            Self::ProcessId => "process id",
            Self::BuildId => "build id",
            Self::Permissions => "permissions",
            Self::Content => "content",
        })
    }
}

impl Container {
    /// The members, each keyed by its name and by how many earlier members have that name.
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
    pub fn new(name: &[u8], raw: Span, compression: Compression, fields: Vec<Field>) -> Self {
        Self { name: bounded_name(name), fields, raw, compression, code: false }
    }

    /// The decompressed bytes, or the reason why there are none. Only a failure of the machine is an error.
    pub fn decompress(&self, budget: &ExpansionBudget) -> io::Result<Result<Span, String>> {
        let input = || self.raw.buffered();
        let reader: Box<dyn Read> = match self.compression {
            Compression::Stored => return Ok(Ok(self.raw.clone())),
            Compression::Unknown => {
                return Ok(Err("it is encrypted, or compressed in an unknown way".into()));
            }
            Compression::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(input())),
            Compression::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(input())),
            Compression::Framed(codec) => codec.decoder(input())?,
        };
        budget.read_all(budget.metered(reader)).map(Ok).or_else(|cause| match Abort::of(&cause) {
            Some(Abort::Fatal(_)) => Err(cause),
            Some(Abort::OverBudget(_)) => Ok(Err(cause.to_string())),
            None => Ok(Err(format!("it is damaged: {cause}"))),
        })
    }
}

impl Field {
    pub const MTIME: &str = "modification time";

    pub fn new(name: &'static str, kind: Kind, value: impl ToString) -> Self {
        Self { name, kind, value: value.to_string() }
    }

    pub fn time(name: &'static str, seconds: u64) -> Self {
        Self::new(name, Kind::Timestamp, calendar(seconds))
    }

    pub fn mode(mode: impl fmt::Octal) -> Self {
        Self::new("mode", Kind::Permissions, format!("{mode:04o}"))
    }

    pub fn owner(uid: Option<u64>, gid: Option<u64>) -> Option<Self> {
        Some(Self::new("owner", Kind::Permissions, format!("{}:{}", uid?, gid?)))
    }
}

pub fn bounded_name(name: &[u8]) -> String {
    text(&name[..name.len().min(MAX_NAME)])
}

/// Seconds since 1970 as a date and time.
pub fn calendar(seconds: u64) -> String {
    let time = i64::try_from(seconds).ok().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
    time.map_or_else(|| seconds.to_string(), |time| time.strftime("%F %T UTC").to_string())
}

/// `bytes` as text. Those that are not UTF-8 become `\xNN`, so that two different ones do not look alike.
pub fn text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        write!(text, "{}{}", chunk.valid(), chunk.invalid().escape_ascii()).expect("strings grow");
    }
    text
}
