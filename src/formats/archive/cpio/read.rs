//! Reading cpio archives that follow one another, as in an initramfs.

use std::io;

use super::header::{Dialect, Header, MAGIC_LEN};
use crate::formats::archive::access::{FILE_TYPE, TYPE_BITS};
use crate::formats::archive::error::{check_index, damaged};
use crate::formats::archive::padding::Padding;
use crate::formats::archive::{CHUNK, Span};

/// The name of the member that ends an archive.
pub const TRAILER: &[u8] = b"TRAILER!!!";
/// What cpio pads to by default.
const BLOCK: u64 = 512;

pub struct Archive {
    pub dialect: Dialect,
    pub entries: Vec<Entry>,
    pub padding: Padding,
}

pub struct Entry {
    pub header: Header,
    pub name: Vec<u8>,
    pub content: Span,
}

impl Entry {
    pub fn file_type(&self) -> u32 {
        self.header.mode as u32 & TYPE_BITS
    }

    pub fn is_file(&self) -> bool {
        self.file_type() == FILE_TYPE
    }
}

/// The archives at the start of `input`, and all that follows their padding.
pub fn read(input: &Span) -> io::Result<(Vec<Archive>, Span)> {
    let (mut archives, mut rest) = (Vec::new(), input.clone());
    let (mut count, mut index_bytes) = (0, 0);
    while let Some(dialect) = Dialect::of(&rest.read(0, MAGIC_LEN as u64)?) {
        let (mut entries, mut at) = (Vec::new(), 0);
        loop {
            let header = dialect.parse(&rest.bytes(at, dialect.header_len())?)?;
            (count, index_bytes) = (count + 1, index_bytes + header.name_len);
            check_index(count, index_bytes)?;
            let mut name = rest.bytes(at + dialect.header_len(), header.name_len)?;
            // Some writers align a member's content by adding NULs to its name.
            let len = memchr::memchr(0, &name).ok_or_else(|| damaged("a name has no end"))?;
            if name.drain(len..).any(|byte| byte != 0) {
                return Err(damaged("a name holds a NUL"));
            }
            at = (at + dialect.header_len() + header.name_len).next_multiple_of(dialect.alignment());
            let content = rest.slice(at, header.size)?;
            at = (at + header.size).next_multiple_of(dialect.alignment());
            if name == TRAILER && header.size == 0 {
                break;
            }
            entries.push(Entry { header, name, content });
        }
        let len = at + rest.from(at)?.leading_zeros()?;
        archives.push(Archive { dialect, entries, padding: Padding::of(at, len, BLOCK) });
        rest = rest.from(len)?;
    }
    Ok((archives, rest))
}

/// The checksum of `Dialect::Crc`.
pub fn sum(content: &Span) -> io::Result<u64> {
    let mut sum = 0u32;
    for at in (0..content.len()).step_by(CHUNK) {
        sum = content.read(at, CHUNK as u64)?.iter().fold(sum, |sum, &byte| sum.wrapping_add(byte.into()));
    }
    Ok(sum.into())
}
