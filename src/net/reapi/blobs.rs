//! Uploading and downloading blobs: small ones in batches, and large ones as streams in bounded memory.
//! All are hashed on the way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use bazel_remote_apis::google::bytestream::{ReadRequest, WriteRequest};
use futures_util::stream::poll_fn;
use tokio::sync::mpsc;
use tonic::{Code, Status};

use super::api;
use super::api::content_addressable_storage_client::ContentAddressableStorageClient as StorageClient;
use super::client::{CallError, Client, MAX_ANSWER, from_wire, to_wire};
use super::endpoint::{Connection, uuid};
use super::status::{absent_if_not_found, check};
use crate::base::{Blob, Digest, Error, Hashing, IoContext, Result, parallel};
use crate::net::transfer::{CHUNK_BYTES, Meter, OnProgress, read_chunk, wrong_bytes, wrong_hash};

const AT_ONCE: usize = 6;
/// Well under the 4 MiB that gRPC servers take by default, which a server need not announce.
const BATCH_BYTES: u64 = 1 << 20;
/// More than a blob's digest and framing add to a batch.
const ENTRY_BYTES: u64 = 100;
const DIGESTS_PER_QUERY: usize = 10_000;
/// How fast a server is assumed to store an upload. It is allowed that time on top of the timeout.
const COMMIT_BYTES_PER_SECOND: u64 = 16 << 20;

/// Where the bytes of a blob to upload are.
#[derive(Clone)]
pub enum Content {
    Stored,
    File(PathBuf),
    Bytes(Vec<u8>),
}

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
        let queries: Vec<_> = digests.chunks(DIGESTS_PER_QUERY).collect();
        let answers = parallel::map(&queries, AT_ONCE, |digests| {
            let request = api::FindMissingBlobsRequest {
                digest_function: super::SHA256,
                instance_name: self.endpoint.instance(),
                blob_digests: digests.to_vec(),
            };
            let answer = self.call(async || self.storage().find_missing_blobs(request.clone()).await)?;
            Ok::<_, Error>(answer.into_inner().missing_blob_digests)
        })?;
        Ok(answers.iter().flatten().filter_map(from_wire).filter(|blob| asked.contains(blob)).collect())
    }

    /// Sends each blob, without asking whether the server has it.
    pub fn upload(&self, blobs: &BTreeMap<Blob, Content>, on_progress: OnProgress<'_>) -> Result<()> {
        let limit = self.limits()?.blob.unwrap_or(u64::MAX);
        if let Some(blob) = blobs.keys().find(|blob| blob.size > limit) {
            return Err(Error::machine(format!(
                "it takes files of up to {limit} bytes, and {} has {}",
                blob.digest, blob.size
            ))
            .because(crate::base::Cause::TooLarge));
        }
        let transfers = divide(blobs.keys().copied(), self.batch_bytes()?);
        let send = |transfer: &Transfer| match transfer {
            Transfer::Stream(blob) => {
                let mut meter = Meter::new(on_progress);
                self.with_retries(async |_| self.upload_stream(*blob, &blobs[blob], &mut meter).await)
            }
            Transfer::Batch(batch) => {
                self.upload_batch(batch, blobs)?;
                on_progress(batch.iter().map(|blob| blob.size).sum())
            }
        };
        parallel::map(&transfers, AT_ONCE, send).map(drop)
    }

    /// Brings each blob into the store, and returns those that the server lacks.
    pub fn download(&self, blobs: &BTreeSet<Blob>, on_progress: OnProgress<'_>) -> Result<Vec<Blob>> {
        let store = &self.cx.store;
        if blobs.contains(&Blob::of(b"")) {
            store.put_bytes(b"")?;
        }
        if let Some(blob) = blobs.iter().find(|blob| blob.size == 0 && **blob != Blob::of(b"")) {
            return Err(wrong_hash(blob.digest, Digest::of(b"")));
        }
        let fetch = |transfer: &Transfer| match transfer {
            Transfer::Batch(batch) => self.download_batch(batch, on_progress),
            &Transfer::Stream(blob) => {
                let mut file = store.temp_file()?;
                if !self.download_stream(blob, file.as_file_mut(), on_progress)? {
                    return Ok(vec![blob]);
                }
                store.adopt(file.into_temp_path(), blob.digest).map(|()| Vec::new())
            }
        };
        Ok(parallel::map(&divide(blobs.iter().copied(), self.batch_bytes()?), AT_ONCE, fetch)?.concat())
    }

    fn upload_batch(&self, batch: &[Blob], contents: &BTreeMap<Blob, Content>) -> Result<()> {
        let entry = |&blob: &Blob| {
            let content = &contents[&blob];
            let data =
                Vec::from(read_chunk(self.open(blob, content)?, blob.size + 1).cannot("read", "an upload")?);
            self.check_read(blob, content, Digest::of(&data))?;
            Ok(api::batch_update_blobs_request::Request { digest: Some(to_wire(blob)), data, compressor: 0 })
        };
        let request = api::BatchUpdateBlobsRequest {
            digest_function: super::SHA256,
            instance_name: self.endpoint.instance(),
            requests: batch.iter().map(entry).collect::<Result<_>>()?,
        };
        self.call(async || {
            let answer = self.storage().batch_update_blobs(request.clone()).await?.into_inner();
            answer.responses.into_iter().try_for_each(|response| check(response.status))
        })
    }

    fn download_batch(&self, batch: &[Blob], on_progress: OnProgress<'_>) -> Result<Vec<Blob>> {
        let request = api::BatchReadBlobsRequest {
            digest_function: super::SHA256,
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
                Some(data) => on_progress(self.cx.store.put_bytes(&data)?.size)?,
            }
        }
        Ok(absent)
    }

    /// Copies a blob to `writer`, resuming where a connection was lost. False if the server lacks it.
    /// What was written may be used only after `Ok(true)`.
    fn download_stream(&self, blob: Blob, writer: impl Write, on_progress: OnProgress<'_>) -> Result<bool> {
        let name = self.endpoint.resource(&format!("blobs/{}/{}", blob.digest.hex(), blob.size));
        let mut client = ByteStreamClient::new(self.storage.clone()).max_decoding_message_size(MAX_ANSWER);
        let (mut writer, mut received) = (Hashing::new(writer), 0);
        let exists = self.with_retries(async |retries| {
            if received == blob.size {
                return Ok(true);
            }
            let request =
                ReadRequest { resource_name: name.clone(), read_offset: received as i64, read_limit: 0 };
            let read = async {
                let mut pieces = self.timed(client.read(request)).await?.into_inner();
                while let Some(piece) = self.timed(pieces.message()).await? {
                    received += piece.data.len() as u64;
                    if received > blob.size {
                        return Err(wrong_bytes(format!("it sent more than all of {}", blob.digest)).into());
                    }
                    writer.write_all(&piece.data).cannot("store", blob.digest.to_string())?;
                    on_progress(piece.data.len() as u64)?;
                    if !piece.data.is_empty() {
                        retries.reset();
                    }
                }
                Ok(true)
            };
            match read.await {
                Err(CallError::Server(status)) if status.code() == Code::NotFound => Ok(false),
                other => other,
            }
        })?;
        let (_, found) = writer.finish();
        if exists && found != blob { Err(wrong_hash(blob.digest, found.digest)) } else { Ok(exists) }
    }

    /// One try. Each starts at the first byte, since few servers keep an unfinished upload.
    async fn upload_stream(
        &self,
        blob: Blob,
        content: &Content,
        meter: &mut Meter<'_>,
    ) -> Result<(), CallError> {
        let (sender, mut receiver) = mpsc::channel(2);
        let mut client = ByteStreamClient::new(self.storage.clone());
        let sending = async {
            self.send_chunks(blob, content, sender, meter).await?;
            tokio::time::sleep(self.timeout + Duration::from_secs(blob.size / COMMIT_BYTES_PER_SECOND)).await;
            Err::<(), CallError>(Status::deadline_exceeded("no answer to an upload").into())
        };
        // A server that has the blob already may answer before it has all been sent.
        let answer = tokio::select! {
            biased;
            Err(failure) = sending => return Err(failure),
            answer = client.write(poll_fn(move |cx| receiver.poll_recv(cx))) => answer?.into_inner(),
        };
        let kept = answer.committed_size;
        if kept != blob.size as i64 {
            return Err(
                Status::aborted(format!("it kept {kept} of the {} bytes of a file", blob.size)).into()
            );
        }
        Ok(meter.reach(blob.size)?)
    }

    async fn send_chunks(
        &self,
        blob: Blob,
        content: &Content,
        sender: mpsc::Sender<WriteRequest>,
        meter: &mut Meter<'_>,
    ) -> Result<(), CallError> {
        let name = format!("uploads/{}/blobs/{}/{}", uuid(), blob.digest.hex(), blob.size);
        let mut name = Some(self.endpoint.resource(&name));
        let mut send = async |offset: u64, data, finish_write| {
            let resource_name = name.take().unwrap_or_default();
            let request = WriteRequest { resource_name, write_offset: offset as i64, finish_write, data };
            self.timed(async { Ok(sender.send(request).await.is_ok()) }).await
        };
        let (mut reader, mut offset) = (Hashing::new(self.open(blob, content)?), 0);
        loop {
            let data =
                Vec::from(read_chunk(&mut reader, CHUNK_BYTES).cannot("read", blob.digest.to_string())?);
            let end = offset + data.len() as u64;
            if end >= blob.size || data.is_empty() {
                self.check_read(blob, content, reader.finish().1.digest)?;
                return Ok(send(offset, data, true).await.map(drop)?);
            }
            if !send(offset, data, false).await? {
                return Ok(());
            }
            offset = end;
            meter.reach(offset)?;
        }
    }

    fn open<'a>(&self, blob: Blob, content: &'a Content) -> Result<Box<dyn Read + 'a>> {
        let path = match content {
            Content::Bytes(bytes) => return Ok(Box::new(&bytes[..])),
            Content::File(path) => path.clone(),
            Content::Stored => self.cx.store.blob_path(blob.digest),
        };
        Ok(Box::new(File::open(&path).cannot("read", &path)?))
    }

    /// Not every server hashes what it is sent, so bytes that are not the blob's never complete an upload.
    fn check_read(&self, blob: Blob, content: &Content, found: Digest) -> Result<()> {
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

/// Groups blobs into batches and streams. The largest come first, so that none runs alone at the end.
fn divide(blobs: impl Iterator<Item = Blob>, batch_bytes: u64) -> Vec<Transfer> {
    let mut blobs: Vec<Blob> = blobs.filter(|blob| blob.size > 0).collect();
    blobs.sort_by_key(|blob| std::cmp::Reverse(blob.size));
    let (mut transfers, mut free) = (Vec::new(), 0);
    for blob in blobs {
        let cost = blob.size.saturating_add(ENTRY_BYTES);
        match transfers.last_mut() {
            _ if cost > batch_bytes => transfers.push(Transfer::Stream(blob)),
            Some(Transfer::Batch(batch)) if cost <= free => {
                batch.push(blob);
                free -= cost;
            }
            _ => {
                transfers.push(Transfer::Batch(vec![blob]));
                free = batch_bytes - cost;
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
