//! Many blobs at once: small ones in batches and large ones as streams, all hashed on the way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use super::api::content_addressable_storage_client::ContentAddressableStorageClient as StorageClient;
use super::endpoint::Connection;
use super::status::{absent_if_not_found, check};
use super::{Client, MAX_ANSWER, api, from_wire, to_wire};
use crate::base::{Blob, Digest, Error, IoContext, Result, parallel};
use crate::net::fetch::wrong_hash;

const AT_ONCE: usize = 6;
/// Well under the 4 MiB that gRPC servers take by default, which a server need not announce.
const BATCH_BYTES: u64 = 1 << 20;
/// More than a blob's digest and framing add to a batch.
const ENTRY_BYTES: u64 = 100;
const QUESTIONS: usize = 10_000;

/// Where the bytes of a blob to upload are.
#[derive(Clone)]
pub enum Content {
    Stored,
    File(PathBuf),
    Bytes(Vec<u8>),
}

/// Is told each number of bytes that have been moved. Its error ends the transfer.
pub type Meter<'a> = &'a (dyn Fn(u64) -> Result<()> + Sync);

#[derive(Debug, PartialEq)]
enum Transfer {
    Batch(Vec<Blob>),
    Stream(Blob),
}

impl Client {
    /// Those of `blobs` that the server lacks. By the API, it has the empty blob whatever it says.
    pub fn missing(&self, blobs: &[Blob]) -> Result<BTreeSet<Blob>> {
        let asked: BTreeSet<Blob> = blobs.iter().copied().filter(|blob| blob.size > 0).collect();
        let digests: Vec<api::Digest> = asked.iter().copied().map(to_wire).collect();
        let answers = parallel::map(&digests.chunks(QUESTIONS).collect::<Vec<_>>(), AT_ONCE, |digests| {
            let request = api::FindMissingBlobsRequest {
                instance_name: self.endpoint.instance(),
                blob_digests: digests.to_vec(),
                ..Default::default()
            };
            let answer = self.call(async || self.storage().find_missing_blobs(request.clone()).await)?;
            Ok(answer.into_inner().missing_blob_digests)
        })?;
        Ok(answers.iter().flatten().filter_map(from_wire).filter(|blob| asked.contains(blob)).collect())
    }

    /// Sends each blob, without asking whether the server has it.
    pub fn upload(&self, blobs: &BTreeMap<Blob, Content>, meter: Meter<'_>) -> Result<()> {
        let limit = self.limits()?.blob.unwrap_or(u64::MAX);
        if let Some(blob) = blobs.keys().find(|blob| blob.size > limit) {
            return Err(Error::machine(format!(
                "it takes files of up to {limit} bytes, and {} has {}",
                blob.digest, blob.size
            )));
        }
        let transfers = divide(blobs.keys().copied(), self.batch_bytes()?);
        let send = |transfer: &Transfer| match transfer {
            Transfer::Stream(blob) => self.write(*blob, &blobs[blob], meter),
            Transfer::Batch(batch) => {
                self.upload_batch(batch, blobs).and_then(|()| meter(batch.iter().map(|blob| blob.size).sum()))
            }
        };
        parallel::map(&transfers, AT_ONCE, send).map(drop)
    }

    /// Brings each blob into the store, and returns those that the server lacks.
    pub fn download(&self, blobs: &BTreeSet<Blob>, meter: Meter<'_>) -> Result<Vec<Blob>> {
        let store = &self.cx.store;
        if blobs.contains(&Blob::of(b"")) {
            store.put_bytes(b"")?;
        }
        if let Some(odd) = blobs.iter().find(|blob| blob.size == 0 && **blob != Blob::of(b"")) {
            return Err(wrong_hash(odd.digest, Digest::of(b"")));
        }
        let fetch = |transfer: &Transfer| match transfer {
            Transfer::Batch(batch) => self.download_batch(batch, meter),
            &Transfer::Stream(blob) => {
                let mut file = store.temp_file()?;
                if !self.read(blob, file.as_file_mut(), meter)? {
                    return Ok(vec![blob]);
                }
                store.adopt(file.into_temp_path(), blob.digest).map(|()| Vec::new())
            }
        };
        Ok(parallel::map(&divide(blobs.iter().copied(), self.batch_bytes()?), AT_ONCE, fetch)?.concat())
    }

    fn upload_batch(&self, batch: &[Blob], contents: &BTreeMap<Blob, Content>) -> Result<()> {
        let entry = |&blob: &Blob| {
            let (content, mut data) = (&contents[&blob], Vec::new());
            self.open(blob, content)?
                .take(blob.size + 1)
                .read_to_end(&mut data)
                .cannot("read", "an upload")?;
            self.check_read(blob, content, Digest::of(&data))?;
            Ok(api::batch_update_blobs_request::Request { digest: Some(to_wire(blob)), data, compressor: 0 })
        };
        let request = api::BatchUpdateBlobsRequest {
            instance_name: self.endpoint.instance(),
            requests: batch.iter().map(entry).collect::<Result<_>>()?,
            ..Default::default()
        };
        self.call(async || {
            let answer = self.storage().batch_update_blobs(request.clone()).await?.into_inner();
            answer.responses.into_iter().try_for_each(|response| check(response.status))
        })
    }

    fn download_batch(&self, batch: &[Blob], meter: Meter<'_>) -> Result<Vec<Blob>> {
        let request = api::BatchReadBlobsRequest {
            instance_name: self.endpoint.instance(),
            digests: batch.iter().copied().map(to_wire).collect(),
            ..Default::default()
        };
        let mut found = self.call(async || {
            let mut found = BTreeMap::new();
            for response in self.storage().batch_read_blobs(request.clone()).await?.into_inner().responses {
                if absent_if_not_found(check(response.status))?.is_some() {
                    found.insert(response.digest.as_ref().and_then(from_wire), response.data);
                }
            }
            Ok(found)
        })?;
        let mut absent = Vec::new();
        for &blob in batch {
            match found.remove(&Some(blob)) {
                None => absent.push(blob),
                Some(data) if Blob::of(&data) != blob => {
                    return Err(wrong_hash(blob.digest, Digest::of(data)));
                }
                Some(data) => meter(self.cx.store.put_bytes(&data)?.size)?,
            }
        }
        Ok(absent)
    }

    pub(super) fn open<'a>(&self, blob: Blob, content: &'a Content) -> Result<Box<dyn Read + 'a>> {
        let path = match content {
            Content::Bytes(bytes) => return Ok(Box::new(&bytes[..])),
            Content::File(path) => path.clone(),
            Content::Stored => self.cx.store.blob_path(blob.digest),
        };
        Ok(Box::new(File::open(&path).cannot("read", &path)?))
    }

    /// Not every server hashes what it is sent, so bytes that are not the blob's never complete an upload.
    pub(super) fn check_read(&self, blob: Blob, content: &Content, found: Digest) -> Result<()> {
        match content {
            _ if found == blob.digest => Ok(()),
            Content::Stored => self.cx.store.check_blob(blob.digest, found),
            Content::File(path) => Err(wrong_hash(blob.digest, found).within(path.display())),
            Content::Bytes(_) => Err(wrong_hash(blob.digest, found)),
        }
    }

    fn batch_bytes(&self) -> Result<u64> {
        Ok(self.limits()?.batch.map_or(BATCH_BYTES, |limit| limit.min(BATCH_BYTES)))
    }

    fn storage(&self) -> StorageClient<Connection> {
        StorageClient::new(self.storage.clone()).max_decoding_message_size(MAX_ANSWER)
    }
}

/// The largest come first, so that none of them is left to run alone at the end.
fn divide(blobs: impl Iterator<Item = Blob>, batch_bytes: u64) -> Vec<Transfer> {
    let mut blobs: Vec<Blob> = blobs.filter(|blob| blob.size > 0).collect();
    blobs.sort_by_key(|blob| std::cmp::Reverse(blob.size));
    let (mut transfers, mut room) = (Vec::new(), 0);
    for blob in blobs {
        let cost = blob.size.saturating_add(ENTRY_BYTES);
        match transfers.last_mut() {
            _ if cost > batch_bytes => transfers.push(Transfer::Stream(blob)),
            Some(Transfer::Batch(batch)) if cost <= room => {
                batch.push(blob);
                room -= cost;
            }
            _ => {
                transfers.push(Transfer::Batch(vec![blob]));
                room = batch_bytes - cost;
            }
        }
    }
    transfers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_batch_passes_the_limit_and_the_empty_blob_is_not_moved() {
        let [empty, small, half, fits, over] = [0, 1, 400, 900, 901].map(|size| Blob::of(&vec![0; size]));
        assert_eq!(
            divide([empty, small, half, fits, over].into_iter(), 1000),
            [Transfer::Stream(over), Transfer::Batch(vec![fits]), Transfer::Batch(vec![half, small])]
        );
    }
}
