//! What every protocol needs to move blobs: chunks, progress, and the errors for missing or wrong bytes.

use std::io::{self, Read};

use bytes::Bytes;

use crate::base::{Blob, Cause, Digest, Error, Result, Task};

pub const CHUNK_BYTES: u64 = 256 << 10;

pub type Chunks = Box<dyn Iterator<Item = Result<Bytes>> + Send>;

/// Is called with each number of bytes that have been moved. Its error ends the transfer.
pub type OnProgress<'a> = &'a (dyn Fn(u64) -> Result<()> + Sync);

/// Reports one file's progress, counting no byte twice when its transfer starts over.
pub struct Meter<'a> {
    on_progress: OnProgress<'a>,
    reached: u64,
}

impl<'a> Meter<'a> {
    pub fn new(on_progress: OnProgress<'a>) -> Self {
        Self { on_progress, reached: 0 }
    }

    pub fn reach(&mut self, offset: u64) -> Result<()> {
        let new = offset.saturating_sub(self.reached);
        self.reached += new;
        (self.on_progress)(new)
    }
}

/// An `OnProgress` that shows the progress on `task`, if there is one.
pub fn show_on(task: Option<&Task>) -> impl Fn(u64) -> Result<()> + Sync {
    move |bytes| {
        task.inspect(|task| task.advance(bytes));
        Ok(())
    }
}

/// The sizes may come from a server, so their sum may overflow.
pub fn total_size(blobs: impl IntoIterator<Item = Blob>) -> u64 {
    blobs.into_iter().fold(0, |sum, blob| sum.saturating_add(blob.size))
}

/// The next `size` bytes, or fewer at the end.
pub fn read_chunk(reader: impl Read, size: u64) -> io::Result<Bytes> {
    let mut chunk = Vec::with_capacity(size as usize);
    reader.take(size).read_to_end(&mut chunk).map(|_| chunk.into())
}

pub fn read_chunks(mut reader: impl Read) -> impl Iterator<Item = io::Result<Bytes>> {
    std::iter::repeat_with(move || read_chunk(&mut reader, CHUNK_BYTES))
        .take_while(|chunk| !chunk.as_ref().is_ok_and(Bytes::is_empty))
}

/// The error for a server that cannot be reached, or does not serve what it was asked for.
pub fn unavailable(message: impl Into<String>) -> Error {
    Error::machine(message).because(Cause::Unavailable)
}

/// The error for bytes that cannot be the expected ones, such as too many of them.
pub fn wrong_bytes(message: impl Into<String>) -> Error {
    Error::mismatch(message).because(Cause::WrongHash)
}

pub fn wrong_hash(expected: Digest, found: Digest) -> Error {
    wrong_bytes(format!("the hash does not match\n  expected {expected}\n  found    {found}"))
}
