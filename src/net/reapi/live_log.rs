//! Reading a job's standard output while it runs, from the stream that some servers name.

use std::convert::Infallible;
use std::time::Duration;

use bazel_remote_apis::google::bytestream::ReadRequest;
use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use tokio::sync::watch;
use tonic::{Code, Status};

use super::client::{Client, MAX_ANSWER};
use super::status::{explain, is_transient};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// One operation's stream, and how far it has been read. It outlives a lost connection.
pub(super) struct LiveLog<'a> {
    client: &'a Client,
    name: watch::Receiver<String>,
    received: i64,
}

impl<'a> LiveLog<'a> {
    /// `name` is empty until the server has named the stream.
    pub fn new(client: &'a Client, name: watch::Receiver<String>) -> Self {
        Self { client, name, received: 0 }
    }

    /// Passes on what arrives, until the future is dropped. The result holds the whole log, so no
    /// failure here is the job's.
    pub async fn follow(&mut self, on_output: impl Fn(&[u8])) -> Infallible {
        let name = self.name.wait_for(|name| !name.is_empty()).await.map(|name| name.clone());
        if let Ok(name) = name {
            while let Err(status) = self.read(&name, &on_output).await {
                tracing::debug!("cannot read the log at {name}: {}", explain(&status));
                // A stream may not exist until the worker has written to it.
                if !is_transient(&status) && status.code() != Code::NotFound {
                    break;
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
        std::future::pending().await
    }

    async fn read(&mut self, name: &str, on_output: impl Fn(&[u8])) -> Result<(), Status> {
        let mut client =
            ByteStreamClient::new(self.client.logs.clone()).max_decoding_message_size(MAX_ANSWER);
        let request =
            ReadRequest { resource_name: name.to_owned(), read_offset: self.received, read_limit: 0 };
        let mut pieces = client.read(request).await?.into_inner();
        while let Some(piece) = pieces.message().await? {
            self.received += piece.data.len() as i64;
            on_output(&piece.data);
        }
        Ok(())
    }
}
