//! Writing a zip, with no data descriptors, and with zip64 only where a number needs it.

use std::io::{self, Write};

use super::read::{Archive, CENTRAL, END, END_64, Entry, HAS_DESCRIPTOR, LOCAL, LOCATOR_64, ZIP64_FIELD};
use crate::formats::archive::error::unsupported;
use crate::formats::archive::{ExpansionBudget, Span, Spool};

/// The version of the format that brought zip64.
pub const ZIP64_VERSION: u16 = 45;
/// In a 32-bit field, this value says that the real number is in the zip64 record.
const WIDE: u64 = u32::MAX as u64;

pub struct Writer<'a> {
    out: Spool<'a>,
    directory: Spool<'a>,
    origin: u64,
    count: u64,
}

/// Little-endian numbers, each with its length in bytes.
pub fn pack(numbers: &[(u64, usize)]) -> Vec<u8> {
    numbers.iter().flat_map(|&(value, len)| value.to_le_bytes().into_iter().take(len)).collect()
}

/// `extra`, preceded by a zip64 record of the numbers in `wide` if there are any.
fn widened(extra: &[u8], wide: &[u64]) -> io::Result<Vec<u8>> {
    let mut field = Vec::new();
    if !wide.is_empty() {
        field = pack(&[(ZIP64_FIELD.into(), 2), (8 * wide.len() as u64, 2)]);
        field.extend(wide.iter().flat_map(|number| number.to_le_bytes()));
    }
    field.extend(extra);
    if field.len() > 0xffff {
        return Err(unsupported("a member's extra field would grow too large"));
    }
    Ok(field)
}

impl<'a> Writer<'a> {
    pub fn new(budget: &ExpansionBudget<'a>, original: &Archive) -> io::Result<Self> {
        let mut out = budget.spool();
        original.prefix.copy_to(&mut out)?;
        Ok(Self { out, directory: budget.spool(), origin: original.origin, count: 0 })
    }

    pub fn add(&mut self, entry: &Entry) -> io::Result<()> {
        let offset = self.out.len() - self.origin;
        // In a local header either both sizes are in the zip64 record, or neither is.
        let large = entry.size.max(entry.data.len()) >= WIDE;
        let mut wide = if large { vec![entry.size, entry.data.len()] } else { Vec::new() };
        let needs = if large || offset >= WIDE { entry.needs.max(ZIP64_VERSION) } else { entry.needs };
        let common = pack(&[
            (needs.into(), 2),
            ((entry.flags & !HAS_DESCRIPTOR).into(), 2),
            (entry.method.into(), 2),
            (entry.time.into(), 4),
            (entry.crc.into(), 4),
            (if large { WIDE } else { entry.data.len() }, 4),
            (if large { WIDE } else { entry.size }, 4),
            (entry.name.len() as u64, 2),
        ]);

        let extra = widened(&entry.local_extra, &wide)?;
        self.out
            .write_all(&[LOCAL, &common, &pack(&[(extra.len() as u64, 2)]), &entry.name, &extra].concat())?;
        entry.data.copy_to(&mut self.out)?;

        wide.extend((offset >= WIDE).then_some(offset));
        let extra = widened(&entry.central_extra, &wide)?;
        let rest = pack(&[
            (extra.len() as u64, 2),
            (entry.comment.len() as u64, 2),
            (0, 2),
            (entry.internal.into(), 2),
            (entry.external.into(), 4),
            (offset.min(WIDE), 4),
        ]);
        self.count += 1;
        let made_by = entry.made_by.to_le_bytes();
        self.directory
            .write_all(&[CENTRAL, &made_by, &common, &rest, &entry.name, &extra, &entry.comment].concat())
    }

    pub fn finish(mut self, comment: &[u8]) -> io::Result<Span> {
        let (offset, size, count) = (self.out.len() - self.origin, self.directory.len(), self.count);
        self.directory.finish()?.copy_to(&mut self.out)?;
        if count >= 0xffff || offset.max(size) >= WIDE {
            let version = (ZIP64_VERSION.into(), 2);
            let record =
                pack(&[(44, 8), version, version, (0, 8), (count, 8), (count, 8), (size, 8), (offset, 8)]);
            let locator = pack(&[(0, 4), (offset + size, 8), (1, 4)]);
            self.out.write_all(&[END_64, &record, LOCATOR_64, &locator].concat())?;
        }
        let count = (count.min(0xffff), 2);
        let (size, offset) = (size.min(WIDE), offset.min(WIDE));
        let end = pack(&[(0, 4), count, count, (size, 4), (offset, 4), (comment.len() as u64, 2)]);
        self.out.write_all(&[END, &end, comment].concat())?;
        self.out.finish()
    }
}
