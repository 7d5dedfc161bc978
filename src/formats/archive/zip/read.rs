//! Reading a zip's directory and members.

use std::io::{self, Read};

use crate::formats::archive::error::{check_index, damaged, unsupported};
use crate::formats::archive::{ExpansionBudget, Span, le_number};

pub const LOCAL: &[u8] = b"PK\x03\x04";
pub const CENTRAL: &[u8] = b"PK\x01\x02";
pub const END: &[u8] = b"PK\x05\x06";
pub const END_64: &[u8] = b"PK\x06\x06";
pub const LOCATOR_64: &[u8] = b"PK\x06\x07";
const END_LEN: u64 = 22;

/// The system that made a member.
pub const UNIX: u16 = 3;
pub const STORED: u16 = 0;
pub const DEFLATED: u16 = 8;
const IS_ENCRYPTED: u16 = 1;
pub const HAS_UTF8_NAME: u16 = 1 << 11;
pub const HAS_DESCRIPTOR: u16 = 8;
pub const ZIP64_FIELD: u16 = 1;

pub struct Archive {
    /// A script or program before the first member.
    pub prefix: Span,
    /// Where the archive's offsets count from: the start of the file, or the end of the prefix.
    pub origin: u64,
    /// In the central directory's order.
    pub entries: Vec<Entry>,
    pub comment: Vec<u8>,
    directory_at: u64,
}

#[derive(Clone)]
pub struct Entry {
    pub made_by: u16,
    pub needs: u16,
    pub flags: u16,
    pub method: u16,
    /// MS-DOS date and time, the date in the high half.
    pub time: u32,
    pub crc: u32,
    pub size: u64,
    pub internal: u16,
    pub external: u32,
    pub name: Vec<u8>,
    pub comment: Vec<u8>,
    pub central_extra: Vec<u8>,
    pub local_extra: Vec<u8>,
    pub central_at: u64,
    pub local_at: u64,
    /// The local header's flags, checksum and sizes, if they are not the directory's.
    pub contradiction: Option<Vec<u8>>,
    /// The content, still compressed.
    pub data: Span,
}

fn number(bytes: &[u8], at: usize, len: usize) -> u64 {
    le_number(bytes, at, len).expect("the record's length was checked")
}

/// An extra field's records, each with its id and all its bytes. Trailing bytes that are no whole
/// record get the id 0, as padding has.
pub fn fields(mut extra: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let whole =
            (extra.len() >= 4).then(|| 4 + number(extra, 2, 2) as usize).filter(|&len| len <= extra.len());
        let (record, rest) = extra.split_at(whole.unwrap_or(extra.len()));
        extra = rest;
        (!record.is_empty()).then(|| (whole.map_or(0, |_| number(record, 0, 2) as u16), record))
    })
}

fn find_end(input: &Span, longest_comment: u64) -> io::Result<Option<u64>> {
    let start = input.len().saturating_sub(END_LEN + longest_comment);
    let tail = input.bytes(start, input.len() - start)?;
    let fits =
        |&at: &usize| tail.len() >= at + 22 && at + 22 + number(&tail, at + 20, 2) as usize == tail.len();
    Ok(memchr::memmem::rfind_iter(&tail, END).find(fits).map(|at| start + at as u64))
}

/// Whether a file that starts as a script or program ends as a zip. Looking past a comment takes
/// a longer read, so that is done only if the file is named like a zip.
pub fn follows_prefix(head: &[u8], input: &Span, named_zip: bool) -> io::Result<bool> {
    let runs = [&b"#!"[..], b"\x7fELF", b"MZ"].iter().any(|magic| head.starts_with(magic));
    Ok(runs && find_end(input, if named_zip { 0xffff } else { 0 })?.is_some())
}

/// Like `list`, but fails unless every byte is accounted for, so that a rewrite loses nothing.
pub fn read(input: &Span) -> io::Result<Archive> {
    let archive = list(input)?;
    check_no_gaps(input, &archive)?;
    Ok(archive)
}

pub fn list(input: &Span) -> io::Result<Archive> {
    let end_at = find_end(input, 0xffff)?.ok_or_else(|| damaged("its directory is missing"))?;
    let end = input.bytes(end_at, input.len() - end_at)?;
    let (mut directory_end, mut disk) = (end_at, number(&end, 4, 4));
    let (mut count, mut size, mut offset) = (number(&end, 10, 2), number(&end, 12, 4), number(&end, 16, 4));
    if let Some(at) = end_at.checked_sub(76)
        && let record = input.bytes(at, 76)?
        && record.starts_with(END_64)
        && record[56..].starts_with(LOCATOR_64)
    {
        (directory_end, disk) = (at, number(&record, 16, 8));
        (count, size, offset) = (number(&record, 32, 8), number(&record, 40, 8), number(&record, 48, 8));
    }
    if disk != 0 {
        return Err(unsupported("it is one part of a split zip"));
    }
    check_index(count as usize, size)?;
    let origin = directory_end
        .checked_sub(size)
        .and_then(|start| start.checked_sub(offset))
        .ok_or_else(|| damaged("its directory is misplaced"))?;

    let (directory_at, mut at) = (origin + offset, origin + offset);
    let (mut entries, mut index_bytes) = (Vec::new(), size);
    let mut directory = input.slice(directory_at, size)?.buffered();
    while at < directory_end {
        let entry = read_entry(input, &mut directory, at, origin)?;
        at += 46 + (entry.name.len() + entry.central_extra.len() + entry.comment.len()) as u64;
        index_bytes += entry.local_extra.len() as u64;
        entries.push(entry);
        check_index(entries.len(), index_bytes)?;
    }
    // Compared in 16 bits, since writers that lack zip64 let the count overflow.
    if entries.len() as u16 != count as u16 && count != 0xffff {
        return Err(damaged("its directory is incomplete"));
    }
    let prefix = input.slice(0, entries.iter().map(|entry| entry.local_at).min().unwrap_or(directory_at))?;
    Ok(Archive { prefix, origin, entries, comment: end[END_LEN as usize..].to_vec(), directory_at })
}

fn read_entry(input: &Span, directory: &mut impl Read, central_at: u64, origin: u64) -> io::Result<Entry> {
    let mut next = |len: u64| {
        let mut bytes = vec![0; len as usize];
        directory.read_exact(&mut bytes).map(|()| bytes)
    };
    let header = next(46)?;
    if !header.starts_with(CENTRAL) {
        return Err(damaged("its directory is garbled"));
    }
    let short = |at| number(&header, at, 2) as u16;
    let long = |at| number(&header, at, 4) as u32;
    let (name, central_extra, comment) =
        (next(short(28).into())?, next(short(30).into())?, next(short(32).into())?);

    let zip64 =
        fields(&central_extra).find(|field| field.0 == ZIP64_FIELD).map_or(&[][..], |field| &field.1[4..]);
    let mut wide = zip64.chunks_exact(8).map(|bytes| number(bytes, 0, 8));
    let [size, packed, offset] = [24, 20, 42].map(|at| match long(at) {
        u32::MAX => wide.next().unwrap_or(u32::MAX.into()),
        narrow => narrow.into(),
    });

    let local_at = origin.saturating_add(offset);
    let local = input.bytes(local_at, 30 + name.len() as u64)?;
    if !local.starts_with(LOCAL)
        || number(&local, 8, 2) != u64::from(short(10))
        || number(&local, 26, 2) != name.len() as u64
        || local[30..] != name
    {
        return Err(damaged("a member does not match the directory"));
    }
    let extra_at = local_at + local.len() as u64;
    let local_extra = input.bytes(extra_at, number(&local, 28, 2))?;
    let agrees = |(at, value): (usize, u64)| {
        let found = number(&local, at, 4);
        found == value
            || at != 14 && found == u64::from(u32::MAX)
            || short(8) & HAS_DESCRIPTOR != 0 && found == 0
    };
    let is_consistent = number(&local, 6, 2) == u64::from(short(8))
        && [(14, long(16).into()), (18, packed), (22, size)].into_iter().all(agrees);
    Ok(Entry {
        contradiction: (!is_consistent).then(|| [&local[6..8], &local[14..26]].concat()),
        made_by: short(4),
        needs: short(6),
        flags: short(8),
        method: short(10),
        time: long(12),
        crc: long(16),
        size,
        internal: short(36),
        external: long(38),
        data: input.slice(extra_at + local_extra.len() as u64, packed)?,
        name,
        comment,
        central_extra,
        local_extra,
        central_at,
        local_at,
    })
}

fn check_no_gaps(input: &Span, archive: &Archive) -> io::Result<()> {
    match gaps(input, archive)?.first() {
        None => Ok(()),
        Some(gap) if gap.read(gap.len().saturating_sub(16), 16)? == b"APK Sig Block 42" => {
            Err(unsupported("it is signed"))
        }
        Some(_) => Err(unsupported("it holds data outside its members")),
    }
}

/// What lies between the members, or before the directory, other than their descriptors.
pub fn gaps(input: &Span, archive: &Archive) -> io::Result<Vec<Span>> {
    let extent = |entry: &Entry| {
        (entry.local_at, entry.data_at() + entry.data.len(), entry.flags & HAS_DESCRIPTOR != 0)
    };
    let mut extents: Vec<_> = archive.entries.iter().map(extent).collect();
    extents.sort_unstable();
    let nexts = extents.iter().skip(1).map(|extent| extent.0).chain([archive.directory_at]);
    let mut gaps = Vec::new();
    for (&(_, end, has_descriptor), next) in extents.iter().zip(nexts) {
        match next.checked_sub(end) {
            None => return Err(damaged("its members overlap")),
            Some(0) => {}
            Some(12 | 16 | 20 | 24) if has_descriptor => {}
            Some(len) => gaps.push(input.slice(end, len)?),
        }
    }
    Ok(gaps)
}

impl Entry {
    pub fn data_at(&self) -> u64 {
        self.local_at + 30 + (self.name.len() + self.local_extra.len()) as u64
    }

    /// The modification time, in the time zone of whoever wrote the zip.
    pub fn local_time(&self) -> Option<jiff::civil::DateTime> {
        let bits = |shift: u32, count: u32| (self.time >> shift & ((1 << count) - 1)) as i8;
        let (year, second) = (1980 + i16::from(bits(25, 7)), bits(0, 5) * 2);
        jiff::civil::DateTime::new(year, bits(21, 4), bits(16, 5), bits(11, 5), bits(5, 6), second, 0).ok()
    }

    /// The Unix mode, if the zip was made on a system that has modes.
    pub fn mode(&self) -> Option<u32> {
        const DARWIN: u16 = 19;
        matches!(self.made_by >> 8, UNIX | DARWIN).then_some(self.external >> 16)
    }

    pub fn is_encrypted(&self) -> bool {
        self.flags & IS_ENCRYPTED != 0
    }

    /// Reads the content, and fails at its end if the size or CRC is wrong. `None` if the member is
    /// encrypted, or neither stored nor deflated.
    pub fn open(&self, budget: &ExpansionBudget) -> Option<Box<dyn Read>> {
        let content: Box<dyn Read> = match self.method {
            _ if self.is_encrypted() => return None,
            STORED => Box::new(self.data.buffered()),
            DEFLATED if self.data.len() == 0 => Box::new(io::empty()),
            DEFLATED => Box::new(budget.metered(flate2::bufread::DeflateDecoder::new(self.data.buffered()))),
            _ => return None,
        };
        let expected = (self.crc, self.size);
        Some(Box::new(Checked { content, crc: crc32fast::Hasher::new(), size: 0, expected }))
    }
}

struct Checked {
    content: Box<dyn Read>,
    crc: crc32fast::Hasher,
    size: u64,
    expected: (u32, u64),
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        self.crc.update(&buffer[..count]);
        self.size += count as u64;
        let ended = count == 0 && !buffer.is_empty();
        if self.size > self.expected.1 || (ended && (self.crc.clone().finalize(), self.size) != self.expected)
        {
            return Err(damaged("a member does not match its checksum"));
        }
        Ok(count)
    }
}
