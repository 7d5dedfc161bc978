//! Streaming one address into the store, and taking it up again where a connection dropped.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::OnceLock;

use reqwest::header::{self, HeaderValue};
use reqwest::{Method, StatusCode};
use tempfile::NamedTempFile;
use url::Url;

use super::http::{RETRIES, backoff, next_chunk, text};
use super::{Fetcher, Request, wrong_hash};
use crate::base::{Blob, Error, Hashing, IoContext, Task};

/// For content whose size no lock gives.
const MAX_UNPINNED_BYTES: u64 = 16 << 30;
/// How far past its pinned size a file is read, so that the error can give its hash.
const OVERRUN_BYTES: u64 = 1 << 20;
/// A connection that brought this much new does not count against the retries.
const PROGRESS_BYTES: u64 = 64 << 10;

pub(super) enum Miss {
    /// The source has no such file.
    Absent,
    /// The source failed; another may serve.
    Source(Error),
    /// No other source would help.
    Local(Error),
}

/// Reports one file's progress, counting no byte twice when it starts over.
pub(super) struct Meter<'a> {
    task: Option<&'a Task>,
    /// Set when a download beside this one has failed.
    failure: Option<&'a OnceLock<Error>>,
    reached: u64,
}

impl<'a> Meter<'a> {
    pub fn new(task: Option<&'a Task>, failure: Option<&'a OnceLock<Error>>) -> Self {
        Self { task, failure, reached: 0 }
    }

    pub fn reach(&mut self, size: u64) {
        self.task.inspect(|task| task.advance(size.saturating_sub(self.reached)));
        self.reached = self.reached.max(size);
    }
}

/// What has arrived so far.
struct Part {
    file: Hashing<NamedTempFile>,
    size: u64,
    pinned: Option<Blob>,
}

impl Part {
    fn append(&mut self, bytes: &[u8], meter: &mut Meter<'_>) -> Result<(), Miss> {
        if meter.failure.is_some_and(|failure| failure.get().is_some()) {
            return Err(Miss::Local(Error::cancelled()));
        }
        self.size += bytes.len() as u64;
        match self.pinned {
            Some(Blob { size, .. }) if self.size > size.saturating_add(OVERRUN_BYTES) => {
                return Err(Miss::Source(Error::mismatch(format!(
                    "it is far longer than the pinned {size} bytes"
                ))));
            }
            None if self.size > MAX_UNPINNED_BYTES => {
                return Err(Miss::Source(Error::input("it is larger than the limit of 16 GiB")));
            }
            _ => meter.reach(self.size),
        }
        self.file.write_all(bytes).cannot("write to", "the cache").map_err(Miss::Local)
    }
}

impl Fetcher {
    pub(super) fn transfer(
        &self,
        url: &Url,
        pinned: Option<Blob>,
        meter: &mut Meter<'_>,
    ) -> Result<Blob, Miss> {
        let part = match url.scheme() {
            "file" => self.copy(url, pinned, meter)?,
            _ => self.receive(url, pinned, meter)?,
        };
        let (file, found) = part.file.finish();
        match pinned {
            Some(pinned) if pinned.digest != found.digest => {
                Err(Miss::Source(wrong_hash(pinned.digest, found.digest)))
            }
            Some(pinned) if pinned.size != found.size => Err(Miss::Source(Error::mismatch(format!(
                "it has {} bytes, not the pinned {}",
                found.size, pinned.size
            )))),
            _ => {
                self.cx.store.adopt(file.into_temp_path(), found.digest).map(|()| found).map_err(Miss::Local)
            }
        }
    }

    fn start(&self, pinned: Option<Blob>) -> Result<Part, Miss> {
        Ok(Part { file: Hashing::new(self.cx.store.temp_file().map_err(Miss::Local)?), size: 0, pinned })
    }

    fn copy(&self, url: &Url, pinned: Option<Blob>, meter: &mut Meter<'_>) -> Result<Part, Miss> {
        let failed = |cause: io::Error| match cause.kind() {
            io::ErrorKind::NotFound => Miss::Absent,
            _ => Miss::Source(Error::machine(cause.to_string())),
        };
        let path = url
            .to_file_path()
            .map_err(|()| Miss::Source(Error::input("it is not a path of this machine")))?;
        let mut file = File::open(path).map_err(failed)?;
        let (mut part, mut buffer) = (self.start(pinned)?, vec![0; 256 << 10]);
        loop {
            match file.read(&mut buffer).map_err(failed)? {
                0 => return Ok(part),
                count => part.append(&buffer[..count], meter)?,
            }
        }
    }

    fn receive(&self, url: &Url, pinned: Option<Blob>, meter: &mut Meter<'_>) -> Result<Part, Miss> {
        let mut part = self.start(pinned)?;
        let (mut retries, mut furthest) = (0, 0);
        // No hash will catch two versions of an unpinned file being spliced, so the server must vouch for it.
        let mut version: Option<HeaderValue> = None;
        loop {
            let mut request = Request::new(Method::GET, url.clone());
            let resuming = part.size > 0 && (pinned.is_some() || version.is_some());
            if resuming {
                let range = format!("bytes={}-", part.size).try_into().expect("digits suit a header");
                request = request.header(header::RANGE, range);
                if let Some(version) = version.clone() {
                    request = request.header(header::IF_RANGE, version);
                }
            }
            let mut response = self.send(&request).map_err(Miss::Source)?;
            let continues = text(&response, header::CONTENT_RANGE)
                .is_some_and(|range| range.starts_with(&format!("bytes {}-", part.size)));
            match response.status() {
                StatusCode::PARTIAL_CONTENT if resuming && continues => {}
                StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE
                    if resuming && retries < RETRIES =>
                {
                    (part, retries) = (self.start(pinned)?, retries + 1);
                    continue;
                }
                StatusCode::OK => {
                    if part.size > 0 {
                        part = self.start(pinned)?;
                    }
                    let tag = response.headers().get(header::ETAG).cloned();
                    version = tag.filter(|tag| pinned.is_none() && !tag.as_bytes().starts_with(b"W/"));
                }
                StatusCode::NOT_FOUND | StatusCode::GONE => return Err(Miss::Absent),
                status => return Err(Miss::Source(Error::machine(format!("the server answers {status}")))),
            }
            let dropped = loop {
                match next_chunk(&mut response) {
                    Ok(Some(chunk)) => part.append(&chunk, meter)?,
                    // With no length given, a cut connection looks like the end.
                    Ok(None)
                        if !has_length(&response) && pinned.is_some_and(|blob| part.size < blob.size) =>
                    {
                        break Error::machine("it ended early");
                    }
                    Ok(None) => return Ok(part),
                    Err(error) => break error,
                }
            };
            if part.size >= furthest + PROGRESS_BYTES {
                (retries, furthest) = (0, part.size);
            } else if retries == RETRIES {
                return Err(Miss::Source(dropped.within("the connection keeps dropping")));
            }
            self.pause(backoff(retries)).map_err(Miss::Local)?;
            retries += 1;
        }
    }
}

fn has_length(response: &reqwest::Response) -> bool {
    [header::CONTENT_LENGTH, header::TRANSFER_ENCODING]
        .iter()
        .any(|name| response.headers().contains_key(name))
}
