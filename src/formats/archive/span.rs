//! A stretch of bytes that may be too large for memory, which many threads can read at once.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::NamedTempFile;

use super::error::{damaged, fatal};
use crate::base::{Blob, IoContext};
use crate::store::Store;

pub const CHUNK: usize = 64 << 10;
/// How much of two spans is compared at once.
const BLOCK: u64 = 256 << 10;

enum Backing {
    Memory(Vec<u8>),
    Stored(File, PathBuf),
    Temporary(NamedTempFile),
}

#[derive(Clone)]
pub struct Span {
    backing: Arc<Backing>,
    start: u64,
    len: u64,
}

impl Span {
    pub fn open(path: &Path) -> io::Result<Self> {
        // Checked before opening, since opening a pipe can wait for ever.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        Ok(Self {
            start: 0,
            len: file.metadata()?.len(),
            backing: Arc::new(Backing::Stored(file, path.into())),
        })
    }

    pub fn of_blob(store: &Store, blob: Blob) -> io::Result<Self> {
        let path = store.blob_path(blob.digest);
        let file = File::open(&path).cannot("read", &path).map_err(fatal)?;
        Ok(Self { backing: Arc::new(Backing::Stored(file, path)), start: 0, len: blob.size })
    }

    pub fn of_bytes(bytes: Vec<u8>) -> Self {
        Self { start: 0, len: bytes.len() as u64, backing: Arc::new(Backing::Memory(bytes)) }
    }

    pub(super) fn of_temporary(file: NamedTempFile, len: u64) -> Self {
        Self { backing: Arc::new(Backing::Temporary(file)), start: 0, len }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// The `len` bytes at `start`, or as many of them as exist.
    #[must_use]
    pub fn clipped(&self, start: u64, len: u64) -> Self {
        let start = start.min(self.len);
        Self { backing: self.backing.clone(), start: self.start + start, len: len.min(self.len - start) }
    }

    pub fn slice(&self, start: u64, len: u64) -> io::Result<Self> {
        if start.checked_add(len).is_none_or(|end| end > self.len) {
            return Err(damaged("it is cut short"));
        }
        Ok(self.clipped(start, len))
    }

    pub fn from(&self, start: u64) -> io::Result<Self> {
        self.slice(start, self.len.saturating_sub(start))
    }

    /// Reads exactly `len` bytes into memory, so the caller must limit `len`.
    pub fn bytes(&self, start: u64, len: u64) -> io::Result<Vec<u8>> {
        self.slice(start, len)?.read(0, len)
    }

    /// Reads the `len` bytes at `start`, or as many of them as exist.
    pub fn read(&self, start: u64, len: u64) -> io::Result<Vec<u8>> {
        let part = self.clipped(start, len);
        let mut bytes = vec![0; part.len as usize];
        part.reader().read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn reader(&self) -> Reader {
        Reader { span: self.clone(), position: 0 }
    }

    pub fn buffered(&self) -> BufReader<Reader> {
        BufReader::with_capacity(self.len.min(CHUNK as u64) as usize, self.reader())
    }

    /// Writes in pieces whose sizes follow from the length alone: a compressor's output may depend on them.
    pub fn copy_to(&self, writer: &mut (impl Write + ?Sized)) -> io::Result<()> {
        let mut buffer = vec![0; self.len.min(CHUNK as u64) as usize];
        let mut reader = self.reader();
        loop {
            match reader.read(&mut buffer)? {
                0 => return Ok(()),
                count => writer.write_all(&buffer[..count])?,
            }
        }
    }

    pub fn is_zeros(&self) -> io::Result<bool> {
        Ok(self.leading_zeros()? == self.len)
    }

    /// How many zero bytes it starts with.
    pub fn leading_zeros(&self) -> io::Result<u64> {
        static ZEROS: [u8; 4096] = [0; 4096];
        for at in (0..self.len).step_by(ZEROS.len()) {
            let bytes = self.read(at, ZEROS.len() as u64)?;
            if !ZEROS.starts_with(&bytes) {
                return Ok(at + bytes.iter().take_while(|&&byte| byte == 0).count() as u64);
            }
        }
        Ok(self.len)
    }

    pub fn crc32(&self) -> io::Result<u32> {
        let mut writer = flate2::CrcWriter::new(io::sink());
        self.copy_to(&mut writer)?;
        Ok(writer.crc().sum())
    }

    /// Whether both are views of one file.
    pub fn shares_backing(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.backing, &other.backing)
    }

    /// Whether both are views of the very same bytes, which takes no reading.
    pub fn is_same_view(&self, other: &Self) -> bool {
        self.shares_backing(other) && (self.start, self.len) == (other.start, other.len)
    }

    /// Puts a span that a `Spool` made into the store. `blob` is its digest and size.
    pub fn store(self, store: &Store, blob: Blob) -> io::Result<()> {
        match Arc::into_inner(self.backing) {
            Some(Backing::Temporary(file)) => store.adopt(file.into_temp_path(), blob.digest),
            Some(Backing::Memory(bytes)) => store.put_bytes(&bytes).map(drop),
            _ => unreachable!("a rewritten file is a whole spool that nothing else views"),
        }
        .map_err(fatal)
    }

    pub fn same(&self, other: &Self) -> io::Result<bool> {
        Ok(self.len == other.len && self.mismatch(other, 0)? == self.len)
    }

    /// The first offset from `from` on where the two differ or one ends.
    pub fn mismatch(&self, other: &Self, from: u64) -> io::Result<u64> {
        let end = self.len.min(other.len);
        let (mut at, mut block) = (from, 64);
        // The next difference is often near.
        while at < end {
            let len = block.min(end - at);
            let (a, b) = (self.read(at, len)?, other.read(at, len)?);
            if a != b {
                return Ok(at + a.iter().zip(&b).take_while(|(a, b)| a == b).count() as u64);
            }
            (at, block) = (at + len, BLOCK.min(block * 64));
        }
        Ok(end)
    }

    /// The range of each span that lies between their common prefix and their common suffix.
    pub fn differing_ranges(&self, other: &Self) -> io::Result<[Range<u64>; 2]> {
        let start = self.mismatch(other, 0)?;
        let shortest_rest = self.len.min(other.len) - start;
        let mut tail = 0;
        while tail < shortest_rest {
            let len = BLOCK.min(shortest_rest - tail);
            let (a, b) = (self.read(self.len - tail - len, len)?, other.read(other.len - tail - len, len)?);
            if a != b {
                tail += a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count() as u64;
                break;
            }
            tail += len;
        }
        Ok([start..self.len - tail, start..other.len - tail])
    }
}

/// Every read fills its buffer, unless the span ends.
pub struct Reader {
    span: Span,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.span.len.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        if count == 0 {
            return Ok(0);
        }
        let (buffer, at) = (&mut buffer[..count], self.span.start + self.position);
        let mut read =
            |file: &File, path: &Path| file.read_exact_at(buffer, at).cannot("read", path).map_err(fatal);
        match &*self.span.backing {
            Backing::Memory(bytes) => buffer.copy_from_slice(&bytes[at as usize..][..count]),
            Backing::Stored(file, path) => read(file, path)?,
            Backing::Temporary(file) => read(file.as_file(), file.path())?,
        }
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::End(offset) => self.span.len.saturating_add_signed(offset),
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}

/// The little-endian number of `len` bytes at `at`.
pub fn le_number(bytes: &[u8], at: usize, len: usize) -> Option<u64> {
    Some(bytes.get(at..at + len)?.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
}
