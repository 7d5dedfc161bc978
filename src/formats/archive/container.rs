//! One view of every format, for comparing and searching: header fields, and members.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::io::{self, BufRead, Read};

use serde::Serialize;

use super::error::{Abort, damaged, unsupported};
use super::{Codec, ExpansionBudget, Span};
use crate::base::Digest;

/// Longer names are cut short.
const MAX_NAME: usize = 4096;
/// A block of LZ4 is expanded in memory.
const MAX_LZ4_BYTES: u64 = 256 << 20;

/// All that a reader of the file can get from it is in a field or a member.
#[derive(Default)]
pub struct Container {
    pub fields: Vec<Field>,
    pub members: Vec<Member>,
    /// The members would mean the same in any order.
    pub is_unordered: bool,
}

pub struct Member {
    /// Empty for the only member of a compressed file.
    pub name: String,
    pub fields: Vec<Field>,
    /// The bytes as they are in the file, before decompression.
    pub raw: Span,
    pub compression: Compression,
    pub role: Role,
    /// The CRC-32 and the size that the archive states for the content.
    pub checksum: Option<(u32, u64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Data,
    /// Machine code, where text and times appear only by chance.
    Code,
    /// Whatever differs in it is of this kind, whatever it looks like.
    Values(Kind),
    /// An index or checksums of the other members.
    Derived,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Stored,
    Deflate,
    Zlib,
    /// A stream that starts with a header of its own.
    Framed(Codec),
    /// One block, and its size when expanded.
    Lz4(u64),
    Unknown,
}

pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub value: String,
}

/// What a header field holds, or what differs between two files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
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
    pub fn new(fields: Vec<Field>, members: Vec<Member>) -> Self {
        Self { fields, members, is_unordered: false }
    }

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
        Self { name: bounded_name(name), fields, raw, compression, role: Role::Data, checksum: None }
    }

    /// A part of the file that is none of its own members, such as data after their end.
    pub fn part(name: &str, raw: Span, role: Role) -> Self {
        Self { role, ..Self::new(name.as_bytes(), raw, Compression::Stored, Vec::new()) }
    }

    /// The decompressed bytes, or the reason why there are none. Only a failure of the machine is an error.
    pub fn decompress(&self, budget: &ExpansionBudget) -> io::Result<Result<Span, String>> {
        let mut input = self.raw.buffered();
        let expand = |reader: &mut dyn Read| budget.read_all(budget.metered(reader));
        let expanded = match self.compression {
            Compression::Stored => return Ok(Ok(self.raw.clone())),
            Compression::Unknown => {
                return Ok(Err("it is encrypted, or compressed in an unknown way".into()));
            }
            Compression::Deflate => expand(&mut flate2::bufread::DeflateDecoder::new(&mut input)),
            Compression::Zlib => expand(&mut flate2::bufread::ZlibDecoder::new(&mut input)),
            Compression::Framed(codec) => expand(&mut codec.decoder(&mut input)?),
            Compression::Lz4(size) => {
                lz4(&mut input, self.raw.len(), size).and_then(|bytes| expand(&mut &bytes[..]))
            }
        };
        let whole = expanded.and_then(|content| match input.fill_buf()? {
            [] => Ok(content),
            _ => Err(damaged("other data follows its compressed stream")),
        });
        whole.map(Ok).or_else(|cause| match Abort::of(&cause) {
            Some(Abort::Fatal(_)) => Err(cause),
            Some(Abort::OverBudget(_)) => Ok(Err(cause.to_string())),
            None if cause.kind() == io::ErrorKind::Unsupported => Ok(Err(cause.to_string())),
            None => Ok(Err(format!("it is damaged: {cause}"))),
        })
    }

    /// Whether `content` is what the archive states, if it states anything.
    pub fn matches_checksum(&self, content: &Span) -> io::Result<bool> {
        self.checksum.map_or(Ok(true), |stated| Ok(stated == (content.crc32()?, content.len())))
    }
}

fn lz4(input: &mut impl Read, packed: u64, size: u64) -> io::Result<Vec<u8>> {
    if size.max(packed) > MAX_LZ4_BYTES {
        return Err(unsupported(format!("it is past the limit of {} MiB for LZ4", MAX_LZ4_BYTES >> 20)));
    }
    // No byte of the format stands for more.
    if size > packed * 255 {
        return Err(damaged("its size is misstated"));
    }
    let (mut block, mut bytes) = (Vec::new(), vec![0; size as usize]);
    input.read_to_end(&mut block)?;
    let len = lz4_flex::block::decompress_into(&block, &mut bytes).map_err(io::Error::other)?;
    bytes.truncate(len);
    Ok(bytes)
}

impl Field {
    pub const MTIME: &str = "modification time";
    pub const MODE: &str = "mode";
    pub const OWNER: &str = "owner";
    pub const OWNER_NAME: &str = "owner's name";

    pub fn new(name: &'static str, kind: Kind, value: impl ToString) -> Self {
        Self { name, kind, value: value.to_string() }
    }

    /// `None` if there are no `bytes`.
    pub fn unless_empty(name: &'static str, kind: Kind, bytes: &[u8]) -> Option<Self> {
        (!bytes.is_empty()).then(|| Self::new(name, kind, bounded_name(bytes)))
    }

    pub fn time(name: &'static str, seconds: u64) -> Self {
        Self::new(name, Kind::Timestamp, calendar(seconds))
    }

    pub fn mode(mode: impl fmt::Octal) -> Self {
        Self::new(Self::MODE, Kind::Permissions, format!("{mode:04o}"))
    }

    pub fn owner(uid: Option<u64>, gid: Option<u64>) -> Option<Self> {
        Some(Self::new(Self::OWNER, Kind::Permissions, format!("{}:{}", uid?, gid?)))
    }
}

/// A name as text of limited length. No two names give the same text.
pub fn bounded_name(name: &[u8]) -> String {
    let (start, mut shown) = (&name[..name.len().min(MAX_NAME)], String::new());
    for chunk in start.utf8_chunks() {
        shown += &(chunk.valid().replace(r"\x", r"\x5cx") + &text(chunk.invalid()));
    }
    if name.len() > MAX_NAME { format!("{shown}… ({})", Digest::of(name)) } else { shown }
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
