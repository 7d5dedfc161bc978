//! Reading a tar's headers: V7, ustar, GNU and pax.

use std::io;
use std::ops::Range;

use crate::formats::archive::Span;
use crate::formats::archive::error::{check_index, damaged, unsupported};

pub const BLOCK: u64 = 512;
pub const NAME: Range<usize> = 0..100;
pub const MODE: Range<usize> = 100..108;
pub const UID: Range<usize> = 108..116;
pub const GID: Range<usize> = 116..124;
pub const SIZE: Range<usize> = 124..136;
pub const TIME: Range<usize> = 136..148;
const CHECKSUM: Range<usize> = 148..156;
pub const KIND: usize = 156;
pub const TARGET: Range<usize> = 157..257;
pub const MAGIC: Range<usize> = 257..265;
pub const USER: Range<usize> = 265..297;
pub const GROUP: Range<usize> = 297..329;
pub const DEVICE: Range<usize> = 329..345;
pub const PREFIX: Range<usize> = 345..500;
/// GNU's map of a sparse file, the flag that says that the map is extended, and the file's real size.
pub const SPARSE_MAP: Range<usize> = 386..495;
const MAP_IS_EXTENDED: usize = 482;

const POSIX_MAGIC: &[u8] = b"ustar\x0000";
const GNU_MAGIC: &[u8] = b"ustar  \0";

pub const FILE: u8 = b'0';
pub const HARD_LINK: u8 = b'1';
pub const SYMLINK: u8 = b'2';
pub const FOLDER: u8 = b'5';
pub const SPARSE: u8 = b'S';

/// The limit for one long name, or for one block of pax records.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// The memory that a record takes besides its text, which can be as short as five bytes.
const RECORD_BYTES: u64 = 128;

/// A pax key and its value.
pub type Record = (Vec<u8>, Vec<u8>);

pub struct Archive {
    /// The records of the global header at the start, where `git archive` names its commit.
    pub global: Vec<Record>,
    pub entries: Vec<Entry>,
    /// All that follows the last member.
    pub end: Span,
}

pub struct Entry {
    /// The header, and any blocks that extend a GNU sparse map.
    pub blocks: Span,
    pub kind: u8,
    pub name: Vec<u8>,
    pub target: Vec<u8>,
    pub time: Option<i64>,
    pub records: Vec<Record>,
    pub content: Span,
    /// What fills the content's last block.
    pub padding: Span,
    /// Readers may disagree about it, as when its headers give it two names or two sizes.
    pub is_ambiguous: bool,
}

pub fn text(field: &[u8]) -> &[u8] {
    &field[..memchr::memchr(0, field).unwrap_or(field.len())]
}

/// A numeric field: in octal, or in base 256 if its first byte is 0x80.
pub fn number(field: &[u8]) -> Option<u64> {
    if field[0] == 0x80 {
        return field[1..]
            .iter()
            .try_fold(0u64, |value, &byte| Some(value.checked_mul(256)? | u64::from(byte)));
    }
    match str::from_utf8(text(field)).ok()?.trim() {
        "" => Some(0),
        digits => u64::from_str_radix(digits, 8).ok(),
    }
}

fn checksum(header: &[u8]) -> u64 {
    let sum = |bytes: &[u8]| bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>();
    sum(header) - sum(&header[CHECKSUM]) + sum(b"        ")
}

pub fn set_checksum(header: &mut [u8]) {
    let sum = format!("{:06o}\0 ", checksum(header));
    header[CHECKSUM].copy_from_slice(sum.as_bytes());
}

fn checksum_matches(header: &[u8]) -> bool {
    number(&header[CHECKSUM]).is_some_and(|stated| stated > 0 && stated == checksum(header))
}

/// A V7 header has no magic, so it is recognised by its checksum.
pub fn is_header(head: &[u8]) -> bool {
    head.len() == BLOCK as usize && (is_posix(head) || &head[MAGIC] == GNU_MAGIC || checksum_matches(head))
}

pub fn is_posix(header: &[u8]) -> bool {
    header[MAGIC].starts_with(b"ustar\0")
}

/// The value of the last record with this key.
pub fn value<'a>(records: &'a [Record], key: &str) -> Option<&'a [u8]> {
    records.iter().rfind(|record| record.0 == key.as_bytes()).map(|record| &record.1[..])
}

pub fn decimal<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn parse_records(mut bytes: &[u8]) -> Option<Vec<Record>> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let space = memchr::memchr(b' ', bytes)?;
        let (record, rest) = bytes.split_at_checked(decimal(&bytes[..space])?)?;
        let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = memchr::memchr(b'=', pair)?;
        records.push((pair[..equals].to_vec(), pair[equals + 1..].to_vec()));
        bytes = rest;
    }
    Some(records)
}

/// What the headers before an entry say about it.
#[derive(Default)]
struct Preamble {
    name: Option<Vec<u8>>,
    target: Option<Vec<u8>>,
    records: Vec<Record>,
    /// The types of those headers. Of two of one type, some readers take the first and some the last.
    kinds: Vec<u8>,
    /// One of them lacks the magic, so some readers take it for a file.
    is_unmarked: bool,
}

/// Like `list`, but fails unless every byte is accounted for, so that a rewrite loses nothing.
pub fn read(input: &Span) -> io::Result<Archive> {
    let archive = list(input)?;
    if !archive.end.is_zeros()? {
        return Err(unsupported("other data follows its last member"));
    }
    archive.end.slice(0, BLOCK).map(|_| archive)
}

pub fn list(input: &Span) -> io::Result<Archive> {
    let (mut global, mut entries) = (Vec::new(), Vec::new());
    let (mut at, mut index_bytes, mut preamble) = (0, 0, Preamble::default());
    while at < input.len() {
        let header = input.bytes(at, BLOCK)?;
        if header == [0; BLOCK as usize] {
            break;
        }
        let size = number(&header[SIZE])
            .filter(|_| checksum_matches(&header))
            .ok_or_else(|| damaged("a header does not match its checksum"))?;
        if !matches!(header[KIND], b'L' | b'K' | b'x' | b'g') {
            let entry = read_entry(input, at, &header, size, std::mem::take(&mut preamble))?;
            at += entry.blocks.len() + entry.content.len().next_multiple_of(BLOCK);
            entries.push(entry);
            check_index(entries.len(), index_bytes)?;
            continue;
        }
        if size > MAX_HEADER_BYTES {
            return Err(unsupported(format!("a header is past the limit of {} MiB", MAX_HEADER_BYTES >> 20)));
        }
        let bytes = input.bytes(at + BLOCK, size)?;
        index_bytes += size + RECORD_BYTES * memchr::memchr_iter(b'\n', &bytes).count() as u64;
        check_index(0, index_bytes)?;
        let records = || parse_records(&bytes).ok_or_else(|| damaged("a pax header is garbled"));
        preamble.is_unmarked |= ![POSIX_MAGIC, GNU_MAGIC].contains(&&header[MAGIC]);
        preamble.kinds.extend(Some(header[KIND]).filter(|kind| *kind != b'g' && preamble.kinds.len() < 4));
        match header[KIND] {
            b'L' => preamble.name = Some(text(&bytes).to_vec()),
            b'K' => preamble.target = Some(text(&bytes).to_vec()),
            b'x' => preamble.records.extend(records()?),
            _ if entries.is_empty() => global.extend(records()?),
            _ => return Err(unsupported("it has a global header between its members")),
        }
        at += BLOCK + size.next_multiple_of(BLOCK);
    }
    if preamble.name.is_some() || preamble.target.is_some() || !preamble.records.is_empty() {
        return Err(damaged("it ends within a member's headers"));
    }
    Ok(Archive { global, entries, end: input.clipped(at, u64::MAX) })
}

fn read_entry(input: &Span, at: u64, header: &[u8], size: u64, preamble: Preamble) -> io::Result<Entry> {
    let Preamble { name, target, records, kinds, is_unmarked } = preamble;
    let is_repeated = (1..kinds.len()).any(|index| kinds[..index].contains(&kinds[index]));
    // Python reads a prefix in every dialect, and takes a bad number for the archive's end.
    let has_stray_prefix =
        &header[MAGIC] != POSIX_MAGIC && header[KIND] != SPARSE && header[PREFIX.start] != 0;
    let numbers = [MODE, UID, GID, TIME, DEVICE.start..DEVICE.start + 8, DEVICE.start + 8..DEVICE.end];
    let is_v7 = header[MAGIC].iter().all(|&byte| byte == 0) && kinds.is_empty();
    let has_odd_magic = !is_v7 && ![POSIX_MAGIC, GNU_MAGIC].contains(&&header[MAGIC]);
    let is_garbled = numbers.into_iter().any(|field| number(&header[field]).is_none());
    let in_header = || match text(&header[PREFIX]) {
        prefix if is_posix(header) && !prefix.is_empty() => [prefix, b"/", text(&header[NAME])].concat(),
        _ => text(&header[NAME]).to_vec(),
    };
    let in_pax = value(&records, "GNU.sparse.name").or(value(&records, "path"));
    let conflict =
        |pax: Option<&[u8]>, long: Option<&[u8]>| pax.zip(long).is_some_and(|(pax, long)| pax != long);
    let has_two_names =
        conflict(in_pax, name.as_deref()) || conflict(value(&records, "linkpath"), target.as_deref());
    let stated = size;
    let name = in_pax.map(<[u8]>::to_vec).or(name).unwrap_or_else(in_header);
    let target = value(&records, "linkpath").map(<[u8]>::to_vec).or(target);
    if name.contains(&0) || target.as_ref().is_some_and(|target| target.contains(&0)) {
        return Err(damaged("a name holds a NUL"));
    }
    let size = value(&records, "size")
        .map_or(Some(size), decimal)
        .ok_or_else(|| damaged("a pax header is garbled"))?;
    let (kind, size) = match header[KIND] {
        0 | FILE if name.ends_with(b"/") && size == 0 => (FOLDER, 0),
        0 | FILE => (FILE, size),
        FOLDER => (FOLDER, 0),
        SPARSE if !is_posix(header) => (SPARSE, size),
        kind @ b'1'..=b'6' if size == 0 => (kind, 0),
        kind => {
            return Err(unsupported(format!(
                "it has a member of the unusual type `{}`",
                kind.escape_ascii()
            )));
        }
    };
    let mut blocks = BLOCK;
    let mut is_extended = kind == SPARSE && header[MAP_IS_EXTENDED] != 0;
    while is_extended {
        is_extended = input.bytes(at + blocks, BLOCK)?[504] != 0;
        blocks += BLOCK;
    }
    let time = match value(&records, "mtime") {
        Some(time) => time.split(|&byte| byte == b'.').next().and_then(decimal),
        None => number(&header[TIME]).map(|time| time as i64),
    };
    Ok(Entry {
        blocks: input.slice(at, blocks)?,
        kind,
        name,
        target: target.unwrap_or_else(|| text(&header[TARGET]).to_vec()),
        time,
        records,
        content: input.slice(at + blocks, size)?,
        padding: input.clipped(at + blocks + size, size.next_multiple_of(BLOCK) - size),
        // The header's own field has eleven octal digits.
        is_ambiguous: has_two_names
            || is_repeated
            || is_unmarked
            || has_odd_magic
            || !is_v7 && kind == FOLDER && header[KIND] != FOLDER
            || has_stray_prefix
            || is_garbled
            || stated != size && size < 1 << 33,
    })
}
