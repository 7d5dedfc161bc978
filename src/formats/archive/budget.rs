//! Making new spans, in memory or on disk, and the limit on how far a file may expand.

use std::io::{self, BufWriter, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tempfile::NamedTempFile;

use super::error::{Abort, fatal};
use super::span::{CHUNK, Span};
use crate::base::IoContext;
use crate::store::{Area, Store};

/// A spool that grows past this many bytes moves to a temporary file.
const IN_MEMORY: usize = 1 << 20;
const GIB: u64 = 1 << 30;

/// Collects bytes into a new span.
pub struct Spool<'a> {
    store: &'a Store,
    memory: Vec<u8>,
    disk: Option<BufWriter<NamedTempFile>>,
    len: u64,
}

impl Spool<'_> {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn finish(self) -> io::Result<Span> {
        let Some(disk) = self.disk else { return Ok(Span::of_bytes(self.memory)) };
        let file = disk.into_inner().cannot("write to", self.store.area(Area::Temporary)).map_err(fatal)?;
        Ok(Span::of_temporary(file, self.len))
    }
}

impl Write for Spool<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.len += bytes.len() as u64;
        match &mut self.disk {
            Some(disk) => disk.write_all(bytes).cannot("write", disk.get_ref().path()).map_err(fatal)?,
            None => self.memory.extend_from_slice(bytes),
        }
        if self.memory.len() > IN_MEMORY {
            let mut file = self.store.temp_file().map_err(fatal)?;
            file.write_all(&std::mem::take(&mut self.memory)).cannot("write", file.path()).map_err(fatal)?;
            self.disk = Some(BufWriter::with_capacity(CHUNK, file));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// How many bytes may be decompressed for one file, and where to put them. Clones share the count.
#[derive(Clone)]
pub struct ExpansionBudget<'a> {
    pub store: &'a Store,
    limit: u64,
    expanded: Arc<AtomicU64>,
}

impl<'a> ExpansionBudget<'a> {
    /// For normalising an output of `size` bytes. The ratio is just above the best that deflate reaches.
    /// These numbers decide which files are rewritten, so they belong to `contract::Versions::normalize`.
    pub fn for_normalizing(store: &'a Store, size: u64) -> Self {
        let limit = size.saturating_mul(1100).saturating_add(GIB).min(64 * GIB);
        Self { store, limit, expanded: Arc::default() }
    }

    /// For comparing or searching files of `size` bytes in all.
    pub fn for_comparing(store: &'a Store, size: u64) -> Self {
        Self { store, limit: size.saturating_mul(100).saturating_add(GIB / 2), expanded: Arc::default() }
    }

    pub fn spool(&self) -> Spool<'a> {
        Spool { store: self.store, memory: Vec::new(), disk: None, len: 0 }
    }

    pub fn read_all(&self, mut reader: impl Read) -> io::Result<Span> {
        let mut spool = self.spool();
        io::copy(&mut reader, &mut spool)?;
        spool.finish()
    }

    /// Counts what `decompressor` yields against the limit.
    pub fn metered<R: Read>(&self, decompressor: R) -> Metered<R> {
        Metered { decompressor, limit: self.limit, expanded: self.expanded.clone() }
    }

    /// `input` with bytes overwritten at the given offsets, which ascend.
    pub fn patched(&self, input: &Span, patches: &[(u64, Vec<u8>)]) -> io::Result<Span> {
        if patches.is_empty() {
            return Ok(input.clone());
        }
        let mut out = self.spool();
        for (at, bytes) in patches {
            input.slice(out.len(), at - out.len())?.copy_to(&mut out)?;
            out.write_all(bytes)?;
        }
        input.from(out.len())?.copy_to(&mut out)?;
        out.finish()
    }
}

pub struct Metered<R> {
    decompressor: R,
    limit: u64,
    expanded: Arc<AtomicU64>,
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decompressor.read(buffer)?;
        if self.expanded.fetch_add(count as u64, Ordering::Relaxed) + count as u64 > self.limit {
            return Err(io::Error::other(Abort::OverBudget(self.limit)));
        }
        Ok(count)
    }
}
