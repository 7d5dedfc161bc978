//! Bazel's layout, `ac/KEY` and `cas/DIGEST`, over anything that keeps bytes by name.

use bazel_remote_apis::build::bazel::remote::execution::v2::ActionResult;
use prost::Message;

use super::backend::Backend;
use super::content::{self, Chunks, LARGE, Upload};
use super::watchdog::Meter;
use crate::base::{Blob, Error, Result, parallel};
use crate::model::ResultKey;
use crate::store::{Context, Store};

/// Ours take under a kilobyte, but a server may put small files inside.
const MAX_ENTRY_BYTES: usize = 4 << 20;
const SMALL_AT_ONCE: usize = 16;
const LARGE_AT_ONCE: usize = 3;
const DOWNLOAD_TRIES: usize = 3;

/// An object appears whole or not at all.
pub trait Objects: Send + Sync {
    /// Whether the object is there, and not known to have another size.
    fn has(&self, name: &str, size: u64) -> Result<bool>;

    fn get(&self, name: &str) -> Result<Option<Chunks>>;

    fn put_bytes(&self, name: &str, bytes: Vec<u8>) -> Result<()>;

    fn put_blob(&self, name: &str, upload: &Upload) -> Result<()>;
}

pub struct Layout<T> {
    store: Store,
    objects: T,
}

impl<T: Objects> Layout<T> {
    pub fn new(cx: &Context, objects: T) -> Self {
        Self { store: cx.store.clone(), objects }
    }

    fn download_one(&self, blob: Blob, meter: &Meter) -> Result<()> {
        let missing = || Error::mismatch(format!("the blob {} is missing", blob.digest.hex()));
        persist(|| {
            let chunks = self.objects.get(&blob_name(blob))?.ok_or_else(missing)?;
            content::receive(&self.store, blob, chunks, meter)
        })
    }

    fn read_entry(&self, key: ResultKey) -> Result<Result<Option<Vec<u8>>>> {
        let Some(chunks) = self.objects.get(&entry_name(key))? else { return Ok(Ok(None)) };
        let mut bytes = Vec::new();
        for chunk in chunks {
            match chunk {
                Ok(chunk) => bytes.extend(chunk),
                Err(dropped) => return Ok(Err(dropped)),
            }
            if bytes.len() > MAX_ENTRY_BYTES {
                return Err(Error::mismatch("it is larger than the limit of 4 MiB"));
            }
        }
        Ok(Ok(Some(bytes)))
    }
}

/// Repeats a download whose reply broke off, which is its inner error.
fn persist<T>(download: impl Fn() -> Result<Result<T>>) -> Result<T> {
    for _ in 1..DOWNLOAD_TRIES {
        if let Ok(whole) = download()? {
            return Ok(whole);
        }
    }
    download()?
}

impl<T: Objects> Backend for Layout<T> {
    fn entry(&self, key: ResultKey) -> Result<Option<ActionResult>> {
        let Some(bytes) = persist(|| self.read_entry(key))? else { return Ok(None) };
        ActionResult::decode(&*bytes).map(Some).map_err(|_| Error::mismatch("it is not an ActionResult"))
    }

    fn put_entry(&self, key: ResultKey, entry: &ActionResult) -> Result<()> {
        self.objects.put_bytes(&entry_name(key), entry.encode_to_vec())
    }

    fn missing(&self, blobs: &[Blob], meter: &Meter) -> Result<Vec<Blob>> {
        let missing = parallel::map(blobs, SMALL_AT_ONCE, |&blob| {
            let there = self.objects.has(&blob_name(blob), blob.size)?;
            meter.answered().map(|()| (!there).then_some(blob))
        })?;
        Ok(missing.into_iter().flatten().collect())
    }

    fn upload(&self, blobs: &[Blob], meter: &Meter) -> Result<()> {
        each(blobs, meter, |blob| {
            let upload = Upload { store: self.store.clone(), blob, meter: meter.clone() };
            self.objects.put_blob(&blob_name(blob), &upload).map_err(|error| match self.store.has(blob) {
                true => error,
                false => Error::mismatch(format!("the local copy of {} was damaged", blob.digest)),
            })
        })
    }

    fn download(&self, blobs: &[Blob], meter: &Meter) -> Result<()> {
        each(blobs, meter, |blob| self.download_one(blob, meter))
    }
}

/// Small blobs wait on round trips, and large ones on bandwidth and memory.
fn each(blobs: &[Blob], meter: &Meter, transfer: impl Fn(Blob) -> Result<()> + Sync) -> Result<()> {
    let (small, large): (Vec<Blob>, Vec<Blob>) = blobs.iter().partition(|blob| blob.size < LARGE);
    [(small, SMALL_AT_ONCE), (large, LARGE_AT_ONCE)].iter().try_for_each(|(blobs, at_once)| {
        parallel::map(blobs, *at_once, |&blob| transfer(blob).and_then(|()| meter.answered())).map(drop)
    })
}

fn entry_name(key: ResultKey) -> String {
    format!("ac/{}", key.0.hex())
}

fn blob_name(blob: Blob) -> String {
    format!("cas/{}", blob.digest.hex())
}
