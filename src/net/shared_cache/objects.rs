//! A back end with Bazel's layout, `ac/KEY` and `cas/DIGEST`, over anything that keeps bytes by name.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;

use bytes::Bytes;
use prost::Message;

use super::backend::{Backend, CacheError};
use super::watchdog::Progress;
use crate::base::{Blob, Digest, Hashing, IoContext, Result, parallel};
use crate::model::ResultKey;
use crate::net::reapi::api::ActionResult;
use crate::net::retry::RetryPolicy;
use crate::net::transfer::{Chunks, read_chunk};
use crate::store::{Area, Context, Store};

/// Ours take under a kilobyte, but a server may put small files inside.
const MAX_ENTRY_BYTES: usize = 4 << 20;
/// Smaller blobs wait on round trips, and those from this size on wait on bandwidth, memory and hashing.
pub const LARGE: u64 = 1 << 20;
const SMALL_AT_ONCE: usize = 16;
const LARGE_AT_ONCE: usize = 3;
/// For a download whose reply broke off.
const RETRY: RetryPolicy = RetryPolicy::without_pause(2);

/// An object appears whole or not at all.
pub trait ObjectStore: Send + Sync {
    /// Whether the object is there, and not known to have another size.
    fn has(&self, name: &str, size: u64) -> Result<bool>;

    fn get(&self, name: &str) -> Result<Option<Chunks>>;

    fn put_bytes(&self, name: &str, bytes: Vec<u8>) -> Result<(), CacheError>;

    fn put_blob(&self, name: &str, upload: &Upload) -> Result<(), CacheError>;
}

pub fn backend(cx: &Context, objects: impl ObjectStore + 'static) -> Box<dyn Backend> {
    Box::new(Layout { cx: cx.clone(), objects })
}

struct Layout<T> {
    cx: Context,
    objects: T,
}

impl<T: ObjectStore> Layout<T> {
    /// Passes each chunk of an object to `take`, along with a value from `start`, and returns that value.
    /// A download that breaks off begins anew. `None` if there is no such object.
    fn read<S>(
        &self,
        name: &str,
        start: impl Fn() -> Result<S>,
        take: impl Fn(&mut S, Bytes) -> Result<(), CacheError>,
    ) -> Result<Option<S>, CacheError> {
        let mut retries = RETRY.start(&self.cx.cancel);
        'download: loop {
            let Some(chunks) = self.objects.get(name)? else { return Ok(None) };
            let mut received = start()?;
            for chunk in chunks {
                if chunk.is_err() && retries.any_left() {
                    retries.wait()?;
                    continue 'download;
                }
                take(&mut received, chunk?)?;
            }
            return Ok(Some(received));
        }
    }

    fn download_one(&self, blob: Blob, progress: &Progress) -> Result<(), CacheError> {
        let store = &self.cx.store;
        let bad = |state| CacheError::entry(format!("the blob {} is {state}", blob.digest.hex()));
        let start = || Ok((store.temp_file()?, Hasher::new(blob.size), 0));
        let received = self.read(&blob_name(blob), start, |(file, hasher, size), chunk| {
            *size += chunk.len() as u64;
            if *size > blob.size {
                return Err(bad("damaged"));
            }
            hasher.update(chunk.clone());
            file.write_all(&chunk).cannot("write to", store.area(Area::Temporary))?;
            Ok(progress.advance(chunk.len() as u64)?)
        })?;
        let (file, hasher, size) = received.ok_or_else(|| bad("missing"))?;
        if size != blob.size || hasher.finish() != blob.digest {
            return Err(bad("damaged"));
        }
        Ok(store.adopt(file.into_temp_path(), blob.digest)?)
    }
}

impl<T: ObjectStore> Backend for Layout<T> {
    fn entry(&self, key: ResultKey) -> Result<Option<ActionResult>, CacheError> {
        let append = |bytes: &mut Vec<u8>, chunk: Bytes| {
            bytes.extend(chunk);
            if bytes.len() > MAX_ENTRY_BYTES {
                return Err(CacheError::entry("it is larger than the limit of 4 MiB"));
            }
            Ok(())
        };
        let Some(bytes) = self.read(&entry_name(key), || Ok(Vec::new()), append)? else { return Ok(None) };
        ActionResult::decode(&*bytes).map(Some).map_err(|_| CacheError::entry("it is not an ActionResult"))
    }

    fn put_entry(&self, key: ResultKey, entry: &ActionResult) -> Result<(), CacheError> {
        self.objects.put_bytes(&entry_name(key), entry.encode_to_vec())
    }

    fn missing(&self, blobs: &[Blob], progress: &Progress) -> Result<Vec<Blob>, CacheError> {
        let missing = parallel::map(blobs, SMALL_AT_ONCE, |&blob| {
            let there = self.objects.has(&blob_name(blob), blob.size)?;
            progress.answered().map(|()| (!there).then_some(blob))
        })?;
        Ok(missing.into_iter().flatten().collect())
    }

    fn upload(&self, blobs: &[Blob], progress: &Progress) -> Result<(), CacheError> {
        let store = &self.cx.store;
        transfer_all(blobs, progress, |blob| {
            let upload = Upload { store: store.clone(), blob, progress: progress.clone() };
            self.objects.put_blob(&blob_name(blob), &upload).map_err(|error| match store.has(blob) {
                true => error,
                false => CacheError::entry(format!("the local copy of {} was damaged", blob.digest)),
            })
        })
    }

    fn download(&self, blobs: &[Blob], progress: &Progress) -> Result<(), CacheError> {
        transfer_all(blobs, progress, |blob| self.download_one(blob, progress))
    }
}

fn transfer_all(
    blobs: &[Blob],
    progress: &Progress,
    transfer: impl Fn(Blob) -> Result<(), CacheError> + Sync,
) -> Result<(), CacheError> {
    let transfer = |&blob: &Blob| transfer(blob).and_then(|()| Ok(progress.answered()?));
    let (small, large): (Vec<Blob>, Vec<Blob>) = blobs.iter().partition(|blob| blob.size < LARGE);
    parallel::map(&small, SMALL_AT_ONCE, transfer)?;
    parallel::map(&large, LARGE_AT_ONCE, transfer).map(drop)
}

fn entry_name(key: ResultKey) -> String {
    format!("ac/{}", key.0.hex())
}

fn blob_name(blob: Blob) -> String {
    format!("cas/{}", blob.digest.hex())
}

/// A blob of the store that is to be uploaded.
#[derive(Clone)]
pub struct Upload {
    store: Store,
    pub blob: Blob,
    pub progress: Progress,
}

impl Upload {
    /// In pieces of `size`. The last comes only if the hash was right, so no server is sent a whole
    /// blob that is wrong.
    pub fn chunks(&self, size: u64) -> Result<Chunks> {
        let Self { store, blob, progress } = self.clone();
        let path = store.blob_path(blob.digest);
        let file = File::open(&path).cannot("read", &path)?;
        let (mut unfinished, mut left) = (Some(Hasher::new(blob.size)), blob.size);
        Ok(Box::new(std::iter::from_fn(move || {
            unfinished.take().map(|mut hasher| {
                let wanted = size.min(left);
                let chunk = read_chunk(&file, wanted).cannot("read", &path)?;
                hasher.update(chunk.clone());
                left -= wanted;
                match left {
                    0 => store.check_blob(blob.digest, hasher.finish())?,
                    _ => unfinished = Some(hasher),
                }
                progress.advance(wanted).map(|()| chunk)
            })
        })))
    }

    /// Runs `work`, allowing for a server that is silent while it checks and stores what it was sent.
    pub fn allow_commit<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.progress.allow_silence(self.blob.size / 100, work)
    }
}

/// SHA-256 is about as fast as a local network, so for a large blob it runs on its own thread.
enum Hasher {
    Inline(Box<Hashing<io::Sink>>),
    Threaded(SyncSender<Bytes>, JoinHandle<Digest>),
}

impl Hasher {
    fn new(size: u64) -> Self {
        if size < LARGE {
            return Self::Inline(Box::new(Hashing::new(io::sink())));
        }
        let (send, chunks) = mpsc::sync_channel(2);
        let hash = move || {
            let mut hasher = Self::new(0);
            chunks.into_iter().for_each(|chunk| hasher.update(chunk));
            hasher.finish()
        };
        Self::Threaded(send, std::thread::spawn(hash))
    }

    fn update(&mut self, chunk: Bytes) {
        match self {
            Self::Inline(hashing) => hashing.write_all(&chunk).expect("a sink takes everything"),
            Self::Threaded(send, _) => send.send(chunk).expect("the thread lives as long as its sender"),
        }
    }

    fn finish(self) -> Digest {
        match self {
            Self::Inline(hashing) => hashing.finish().1.digest,
            Self::Threaded(send, thread) => {
                drop(send);
                thread.join().expect("hashing does not panic")
            }
        }
    }
}
