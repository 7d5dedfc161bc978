//! Blobs on their way to and from a server, hashed as they pass.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;

use bytes::Bytes;

use super::watchdog::Meter;
use crate::base::{Blob, Digest, Error, Hashing, IoContext, Result};
use crate::store::{Area, Store};

/// From this size on, a blob is worth a thread for its hash.
pub const LARGE: u64 = 1 << 20;

pub type Chunks = Box<dyn Iterator<Item = Result<Bytes>> + Send>;

/// A blob of the store that is to be uploaded.
#[derive(Clone)]
pub struct Upload {
    pub store: Store,
    pub blob: Blob,
    pub meter: Meter,
}

impl Upload {
    /// In pieces of `size`. The last comes only if the hash was right, so no server is sent a whole
    /// blob that is wrong.
    pub fn chunks(&self, size: u64) -> Result<Chunks> {
        let Self { store, blob, meter } = self.clone();
        let path = store.blob_path(blob.digest);
        let file = File::open(&path).cannot("read", &path)?;
        let (mut hasher, mut left) = (Some(Hasher::new(blob.size)), blob.size);
        Ok(Box::new(std::iter::from_fn(move || {
            let mut hashing = hasher.take()?;
            let wanted = size.min(left);
            let mut chunk = Vec::with_capacity(wanted as usize);
            if let Err(error) = (&file).take(wanted).read_to_end(&mut chunk).cannot("read", &path) {
                return Some(Err(error));
            }
            let chunk = Bytes::from(chunk);
            hashing.update(chunk.clone());
            left -= wanted;
            if left > 0 {
                hasher = Some(hashing);
            } else if let Err(error) = store.check_blob(blob.digest, hashing.finish()) {
                return Some(Err(error));
            }
            Some(meter.advance(wanted).map(|()| chunk))
        })))
    }

    /// A server may say nothing while it checks and keeps what it was sent.
    pub fn settling<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.meter.unseen(self.blob.size / 100, work)
    }
}

/// Stores `chunks` if they are `blob`. The outer error is final; after the inner one a new try may succeed.
pub fn receive(store: &Store, blob: Blob, chunks: Chunks, meter: &Meter) -> Result<Result<()>> {
    let damaged = || Error::mismatch(format!("the blob {} is damaged", blob.digest.hex()));
    let (mut file, mut hasher, mut size) = (store.temp_file()?, Hasher::new(blob.size), 0);
    for chunk in chunks {
        let chunk = match chunk {
            Ok(chunk) => chunk,
            Err(dropped) => return Ok(Err(dropped)),
        };
        size += chunk.len() as u64;
        if size > blob.size {
            return Err(damaged());
        }
        hasher.update(chunk.clone());
        file.write_all(&chunk).cannot("write to", store.area(Area::Temporary))?;
        meter.advance(chunk.len() as u64)?;
    }
    if size != blob.size || hasher.finish() != blob.digest {
        return Err(damaged());
    }
    store.adopt(file.into_temp_path(), blob.digest).map(Ok)
}

/// SHA-256 is about as fast as a local network, so for a large blob it runs beside the transfer.
enum Hasher {
    Here(Box<Hashing<io::Sink>>),
    Beside(SyncSender<Bytes>, JoinHandle<Digest>),
}

impl Hasher {
    fn new(size: u64) -> Self {
        if size < LARGE {
            return Self::Here(Box::new(Hashing::new(io::sink())));
        }
        let (send, chunks) = mpsc::sync_channel(2);
        let hash = move || {
            let mut hasher = Self::new(0);
            chunks.into_iter().for_each(|chunk| hasher.update(chunk));
            hasher.finish()
        };
        Self::Beside(send, std::thread::spawn(hash))
    }

    fn update(&mut self, chunk: Bytes) {
        match self {
            Self::Here(hashing) => hashing.write_all(&chunk).expect("a sink takes everything"),
            Self::Beside(send, _) => send.send(chunk).expect("the thread lives as long as its sender"),
        }
    }

    fn finish(self) -> Digest {
        match self {
            Self::Here(hashing) => hashing.finish().1.digest,
            Self::Beside(send, thread) => {
                drop(send);
                thread.join().expect("hashing does not panic")
            }
        }
    }
}
