//! Streams between the engine's asynchronous client and our blocking readers and writers.

use std::io::{self, BufReader, BufWriter, Read, Write};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_util::io::{StreamReader, SyncIoBridge};
use tokio_util::sync::CancellationToken;

use super::engine::{ApiError, Engine, engine_message};
use crate::base::cancel::Guard;
use crate::base::{Cancel, Error, Result};
use crate::net::tokio;

const CHUNK: usize = 256 << 10;

pub type Body = BoxStream<'static, io::Result<Bytes>>;

/// A cancel in a form that can be awaited, while the guard lives.
pub fn awaitable(cancel: &Cancel) -> Result<(CancellationToken, Guard)> {
    let token = CancellationToken::new();
    let trigger = token.clone();
    Ok((token, cancel.guard(move || trigger.cancel())?))
}

pub fn reader(reply: impl Stream<Item = Result<Bytes, ApiError>>) -> impl Read {
    let chunks = Box::pin(reply.map_err(|cause| io::Error::other(engine_message(&cause))));
    BufReader::with_capacity(
        CHUNK,
        SyncIoBridge::new_with_handle(StreamReader::new(chunks), tokio().handle().clone()),
    )
}

impl Engine {
    /// Sends `request` with a body that `produce` writes meanwhile.
    pub(super) fn upload<F: Future<Output = Result<(), ApiError>>>(
        &self,
        cancel: &Cancel,
        doing: &str,
        request: impl FnOnce(Body) -> F,
        produce: impl FnOnce(&mut dyn Write) -> Result<()> + Send,
    ) -> Result<()> {
        let (over, _guard) = awaitable(cancel)?;
        let (chunks, mut queue) = mpsc::channel(4);
        let body = futures_util::stream::poll_fn(move |context| queue.poll_recv(context)).boxed();
        let pipe = Pipe { chunks, over: over.clone() };
        std::thread::scope(|scope| {
            let producer = scope.spawn(move || {
                let mut writer = BufWriter::with_capacity(CHUNK, pipe);
                let written =
                    produce(&mut writer).and_then(|()| writer.flush().map_err(|_| Error::cancelled()));
                let (pipe, _) = writer.into_parts();
                // If the request has ended, its own error says why. Any other failure must break
                // the body, or the engine would take a cut archive for a whole one.
                let own_failure =
                    written.err().filter(|_| !pipe.over.is_cancelled() && !pipe.chunks.is_closed());
                if own_failure.is_some() {
                    drop(pipe.send(Err(io::ErrorKind::UnexpectedEof.into())));
                }
                own_failure
            });
            let reply = tokio().block_on(over.run_until_cancelled(request(body)));
            over.cancel();
            match producer.join().expect("writing an archive does not panic") {
                Some(own_failure) => Err(own_failure),
                None => reply.ok_or_else(Error::cancelled)?.map_err(|cause| self.failure(doing, &cause)),
            }
        })
    }

    /// Lets `consume` read `reply`. If the stream breaks, that is the failure, whatever `consume` made of it.
    pub(super) fn download<T>(
        &self,
        cancel: &Cancel,
        doing: &str,
        reply: impl Stream<Item = Result<Bytes, ApiError>>,
        consume: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        let (cancelled, _guard) = awaitable(cancel)?;
        let mut broken = None;
        let watched = reply.inspect_err(|cause| broken = Some(self.failure(doing, cause)));
        let consumed = consume(&mut reader(watched.take_until(cancelled.cancelled())));
        cancel.check()?;
        broken.map_or(consumed, Err)
    }
}

struct Pipe {
    chunks: mpsc::Sender<io::Result<Bytes>>,
    over: CancellationToken,
}

impl Pipe {
    fn send(&self, chunk: io::Result<Bytes>) -> io::Result<()> {
        let sent = tokio().block_on(self.over.run_until_cancelled(self.chunks.send(chunk)));
        sent.and_then(Result::ok).ok_or_else(|| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(Ok(Bytes::copy_from_slice(bytes))).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
