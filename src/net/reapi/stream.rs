//! One blob of any size, through the ByteStream service, in bounded memory.

use std::io::{Read, Write};

use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use bazel_remote_apis::google::bytestream::{ReadRequest, WriteRequest};
use futures_util::stream::poll_fn;
use tokio::sync::mpsc;
use tonic::{Code, Status};

use super::blobs::{Content, Meter};
use super::endpoint::uuid;
use super::{Client, MAX_ANSWER};
use crate::base::{Blob, Error, Hashing, IoContext, Result};
use crate::net::fetch::wrong_hash;

const PIECE: u64 = 256 << 10;
/// Beyond the usual patience, a server gets a second for each of these to put an upload away.
const COMMIT_BYTES: u64 = 16 << 20;

/// Why one try at a transfer ended.
enum Stop {
    Server(Status),
    Final(Error),
}

impl From<Status> for Stop {
    fn from(status: Status) -> Self {
        Self::Server(status)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl Client {
    /// Copies a blob to `writer`, going on from where a lost connection left it. False if the server
    /// lacks it. Only after `Ok(true)` may what was written be used.
    pub(super) fn read(&self, blob: Blob, writer: impl Write, meter: Meter<'_>) -> Result<bool> {
        let resource_name = self.endpoint.resource(&format!("blobs/{}/{}", blob.digest.hex(), blob.size));
        let (mut writer, mut received, mut tries) = (Hashing::new(writer), 0, self.tries());
        while received < blob.size {
            let start = received;
            let request = ReadRequest {
                resource_name: resource_name.clone(),
                read_offset: start as i64,
                read_limit: 0,
            };
            let ended = self.block(async {
                let mut client =
                    ByteStreamClient::new(self.storage.clone()).max_decoding_message_size(MAX_ANSWER);
                let mut pieces = self.promptly(client.read(request)).await?.into_inner();
                while let Some(piece) = self.promptly(pieces.message()).await? {
                    received += piece.data.len() as u64;
                    if received > blob.size {
                        return Err(
                            Error::mismatch(format!("it sent more than all of {}", blob.digest)).into()
                        );
                    }
                    writer.write_all(&piece.data).cannot("store", blob.digest.to_string())?;
                    meter(piece.data.len() as u64)?;
                }
                Ok(())
            })?;
            if received > start {
                tries.progressed();
            }
            match ended {
                Ok(()) => break,
                Err(Stop::Server(status)) if status.code() == Code::NotFound => return Ok(false),
                Err(Stop::Server(status)) => tries.failed(&status)?,
                Err(Stop::Final(error)) => return Err(error),
            }
        }
        let (_, found) = writer.finish();
        if found == blob { Ok(true) } else { Err(wrong_hash(blob.digest, found.digest)) }
    }

    /// Each try starts at the first byte, since few servers keep an unfinished upload.
    pub(super) fn write(&self, blob: Blob, content: &Content, meter: Meter<'_>) -> Result<()> {
        let (mut tries, mut furthest) = (self.tries(), 0);
        let mut reach = |offset: u64| {
            let new = offset.saturating_sub(furthest);
            furthest += new;
            meter(new)
        };
        loop {
            match self.block(self.write_once(blob, content, &mut reach))? {
                Ok(()) => break,
                Err(Stop::Server(status)) => tries.failed(&status)?,
                Err(Stop::Final(error)) => return Err(error),
            }
        }
        reach(blob.size)
    }

    async fn write_once(
        &self,
        blob: Blob,
        content: &Content,
        reach: impl FnMut(u64) -> Result<()>,
    ) -> Result<(), Stop> {
        let (sender, mut receiver) = mpsc::channel(2);
        let mut client = ByteStreamClient::new(self.storage.clone());
        let feeding = async {
            self.feed(blob, content, sender, reach).await?;
            let extra = std::time::Duration::from_secs(blob.size / COMMIT_BYTES);
            tokio::time::sleep(self.patience.silence + extra).await;
            Err::<(), Stop>(Status::deadline_exceeded("no answer to an upload").into())
        };
        // A server that has the blob already may answer before it has all been sent.
        let answer = tokio::select! {
            biased;
            Err(stop) = feeding => return Err(stop),
            answer = client.write(poll_fn(move |cx| receiver.poll_recv(cx))) => answer?.into_inner(),
        };
        if answer.committed_size != blob.size as i64 {
            let kept = answer.committed_size;
            return Err(
                Status::aborted(format!("it kept {kept} of the {} bytes of a file", blob.size)).into()
            );
        }
        Ok(())
    }

    async fn feed(
        &self,
        blob: Blob,
        content: &Content,
        sender: mpsc::Sender<WriteRequest>,
        mut reach: impl FnMut(u64) -> Result<()>,
    ) -> Result<(), Stop> {
        let name = format!("uploads/{}/blobs/{}/{}", uuid(), blob.digest.hex(), blob.size);
        let mut name = Some(self.endpoint.resource(&name));
        let mut send = async |offset: u64, data, finish_write| {
            let resource_name = name.take().unwrap_or_default();
            let request = WriteRequest { resource_name, write_offset: offset as i64, finish_write, data };
            self.promptly(async { Ok(sender.send(request).await.is_ok()) }).await
        };
        let (mut reader, mut offset) = (Hashing::new(self.open(blob, content)?), 0);
        loop {
            let mut data = Vec::with_capacity(PIECE as usize);
            reader.by_ref().take(PIECE).read_to_end(&mut data).cannot("read", blob.digest.to_string())?;
            let end = offset + data.len() as u64;
            if end >= blob.size || data.is_empty() {
                self.check_read(blob, content, reader.finish().1.digest)?;
                return Ok(send(offset, data, true).await.map(drop)?);
            }
            if !send(offset, data, false).await? {
                return Ok(());
            }
            offset = end;
            reach(offset)?;
        }
    }
}
