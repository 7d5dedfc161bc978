//! An ELF or PE file as input for the `object` crate, with a limit on the memory that parsing takes.

use std::cell::Cell;
use std::ops::Range;

use object::{ReadCache, ReadRef};

use super::error::{MAX_INDEX_BYTES, check_index};
use super::span::{Reader, Span};

/// `ReadCache` looks this far for the end of a name.
const LONGEST_NAME: u64 = 4096;

/// The bytes that the parser reads and the names that the caller copies count against `MAX_INDEX_BYTES`.
pub struct ObjectReader {
    cache: ReadCache<Reader>,
    taken: Cell<u64>,
}

impl ObjectReader {
    pub fn new(span: &Span) -> Self {
        Self { cache: ReadCache::new(span.reader()), taken: Cell::new(0) }
    }

    /// Fails if the limit was reached. The parser may have ignored the read that was refused.
    pub fn check(&self) -> std::io::Result<()> {
        check_index(0, self.taken.get())
    }

    /// Counts a name each time that it is looked up: a million symbols can share one.
    pub fn counted<'a>(&self, name: &'a [u8]) -> std::io::Result<&'a [u8]> {
        self.take(name.len() as u64).or_else(|()| self.check()).map(|()| name)
    }

    fn take(&self, bytes: u64) -> Result<(), ()> {
        self.taken.set(self.taken.get().saturating_add(bytes));
        if self.taken.get() <= MAX_INDEX_BYTES { Ok(()) } else { Err(()) }
    }
}

impl<'a> ReadRef<'a> for &'a ObjectReader {
    fn len(self) -> Result<u64, ()> {
        self.cache.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        if size > self.len()? {
            return Err(());
        }
        self.take(size)?;
        self.cache.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        self.take(1)?;
        let name = self.cache.read_bytes_at_until(range, delimiter);
        self.take(name.map_or(LONGEST_NAME, |name| name.len() as u64))?;
        name
    }
}
