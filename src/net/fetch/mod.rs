//! Bringing files into the store: in parallel, verified, and once however many processes ask.

mod netrc;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::header::{self, HeaderValue};
use reqwest::{Method, Response, StatusCode};
use tempfile::NamedTempFile;
use url::Url;

pub use self::netrc::NetrcLogin;
pub use super::http::redacted;
use super::http::{self, Login, Request, header_text, last_name, next_chunk};
pub use super::transfer::wrong_hash;
use super::transfer::{Meter, read_chunks, show_on, total_size, unavailable, wrong_bytes};
use crate::base::{Blob, Cause, Digest, Error, Hashing, IoContext, Result, parallel};
use crate::store::Context;

const CONNECTIONS: usize = 6;
/// For content whose size no lock gives.
const MAX_UNPINNED_BYTES: u64 = 16 << 30;
/// How far past its pinned size a file is read, so that the error can give its hash.
const OVERRUN_BYTES: u64 = 1 << 20;
/// A connection that brought this many new bytes before it dropped does not count against the retries.
const PROGRESS_BYTES: u64 = 64 << 10;

pub struct Download {
    /// What messages call the file.
    pub label: String,
    /// Tried in turn; `https`, `http` or `file`.
    pub urls: Vec<Url>,
    pub digest: Digest,
    pub size: u64,
}

#[derive(Clone)]
pub struct Fetcher {
    cx: Context,
    pub http: http::Client,
}

/// Why one address did not give a file.
enum Miss {
    /// There is no such file there.
    Absent,
    /// Status 403, which a bucket that may not be listed also gives for a file that it lacks.
    Denied(Error),
    /// The source failed; another may serve.
    Source(Error),
    /// No other source would help.
    Local(Error),
}

/// What has arrived of a file so far.
struct PartialFile {
    file: Hashing<NamedTempFile>,
    size: u64,
    pinned: Option<Blob>,
}

/// For the errors of the store, and for a cancel.
impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl Download {
    pub fn blob(&self) -> Blob {
        Blob { digest: self.digest, size: self.size }
    }
}

impl Fetcher {
    /// Costs nothing until something has to be fetched.
    pub fn new(cx: &Context) -> Self {
        Self { cx: cx.clone(), http: http::Client::new(cx) }
    }

    #[must_use]
    pub fn with_login(&self, login: Arc<dyn Login>) -> Self {
        Self { cx: self.cx.clone(), http: self.http.with_login(login) }
    }

    /// Fetches what the store lacks. A blob that was there already is not read again: whoever
    /// reads one must hash it, as `Store::blob_path` says.
    pub fn get(&self, downloads: &[Download]) -> Result<()> {
        self.get_each(downloads, |_| Ok(()))
    }

    /// Like `get`, and calls `arrived` with each download's index once it is in the store, whether
    /// or not it had to be fetched. Downloads start in order; calls come from several threads at once.
    pub fn get_each(
        &self,
        downloads: &[Download],
        arrived: impl Fn(usize) -> Result<()> + Sync,
    ) -> Result<()> {
        let missing: Vec<&Download> =
            downloads.iter().filter(|wanted| !self.cx.store.has(wanted.blob())).collect();
        let task = match missing[..] {
            [] => None,
            [only] => Some(format!("fetching {}", only.label)),
            _ => Some(format!("fetching {} files", missing.len())),
        };
        let bytes = total_size(missing.iter().map(|wanted| wanted.blob()));
        let task = task.filter(|_| !self.cx.offline).map(|label| self.cx.events.task(label, Some(bytes)));
        // The first failure ends the downloads that are under way, and is the error of them all.
        let failure: OnceLock<Error> = OnceLock::new();
        let on_progress = |bytes| {
            task.iter().for_each(|task| task.advance(bytes));
            failure.get().cloned().map_or(Ok(()), Err)
        };
        let get = |&index: &usize| {
            self.get_one(&downloads[index], &mut Meter::new(&on_progress))
                .and_then(|()| arrived(index))
                .map_err(|error| failure.get_or_init(|| error).clone())
        };
        parallel::map(&Vec::from_iter(0..downloads.len()), CONNECTIONS, get).map(drop)
    }

    /// Stores content that is not pinned yet.
    pub fn download(&self, url: &Url) -> Result<Blob> {
        self.try_download(url)?.ok_or_else(|| Error::input(format!("there is no file at {}", redacted(url))))
    }

    /// Like `download`; `None` if the server says that there is no such file.
    pub fn try_download(&self, url: &Url) -> Result<Option<Blob>> {
        self.look_for(url).map(|found| found.map(Some).or_else(|denial| denial.map_or(Ok(None), Err)))?
    }

    /// Like `download`. The inner error is for a file that may not be there: `None`, or the denial.
    pub fn look_for(&self, url: &Url) -> Result<Result<Blob, Option<Error>>> {
        let task = self.cx.events.task(format!("fetching {}", last_name(url).unwrap_or("a file")), None);
        let about = |error: Error| error.within(format_args!("cannot fetch {}", redacted(url)));
        match self.transfer(url, None, &mut Meter::new(&show_on(Some(&task)))) {
            Ok(blob) => Ok(Ok(blob)),
            Err(Miss::Absent) => Ok(Err(None)),
            Err(Miss::Denied(error)) => Ok(Err(Some(about(error)))),
            Err(Miss::Local(error)) => Err(error),
            Err(Miss::Source(error)) => Err(about(error)),
        }
    }

    fn get_one(&self, wanted: &Download, meter: &mut Meter<'_>) -> Result<()> {
        let Context { store, events, offline, .. } = &self.cx;
        if store.has(wanted.blob()) {
            return Ok(());
        }
        let urls: Vec<&Url> = wanted.urls.iter().filter(|url| !offline || url.scheme() == "file").collect();
        if *offline && urls.is_empty() {
            return Err(not_cached(&wanted.label, wanted.digest));
        }
        let _lock = store.file_lock(
            &format!("fetch-{}", wanted.digest.hex()),
            &format!("the download of {}", wanted.label),
        )?;
        if store.has(wanted.blob()) {
            return meter.reach(wanted.size);
        }
        let mut failures: Vec<Error> = Vec::new();
        for url in urls {
            let error = match self.transfer(url, Some(wanted.blob()), meter) {
                Ok(_) => {
                    for error in failures.iter().filter(|error| error.cause == Cause::WrongHash) {
                        events
                            .notice(format!("{} came from another source, because of {error}", wanted.label));
                    }
                    return Ok(());
                }
                Err(Miss::Local(error)) => return Err(error),
                Err(Miss::Absent) => unavailable("it is not there"),
                Err(Miss::Source(error) | Miss::Denied(error)) => error,
            };
            failures.push(error.within(redacted(url)));
        }
        Err(none_served(format_args!("{} ({})", wanted.label, wanted.digest), failures))
    }

    /// Streams one address into the store.
    fn transfer(&self, url: &Url, pinned: Option<Blob>, meter: &mut Meter<'_>) -> Result<Blob, Miss> {
        let part = match url.scheme() {
            "file" => self.copy(url, pinned, meter)?,
            _ => self.receive(url, pinned, meter)?,
        };
        let (file, found) = part.file.finish();
        match pinned {
            Some(Blob { digest, .. }) if digest != found.digest => {
                Err(Miss::Source(wrong_hash(digest, found.digest)))
            }
            Some(Blob { size, .. }) if size != found.size => {
                Err(Miss::Source(wrong_bytes(format!("it has {} bytes, not the pinned {size}", found.size))))
            }
            _ => Ok(self.cx.store.adopt(file.into_temp_path(), found.digest).map(|()| found)?),
        }
    }

    fn start(&self, pinned: Option<Blob>) -> Result<PartialFile> {
        Ok(PartialFile { file: Hashing::new(self.cx.store.temp_file()?), size: 0, pinned })
    }

    fn copy(&self, url: &Url, pinned: Option<Blob>, meter: &mut Meter<'_>) -> Result<PartialFile, Miss> {
        let failed = |cause: io::Error| match cause.kind() {
            io::ErrorKind::NotFound => Miss::Absent,
            _ => Miss::Source(unavailable(cause.to_string())),
        };
        let path = url
            .to_file_path()
            .map_err(|()| Miss::Source(Error::input("it is not a path of this machine")))?;
        let (file, mut part) = (File::open(path).map_err(failed)?, self.start(pinned)?);
        for chunk in read_chunks(file) {
            part.append(&chunk.map_err(failed)?, meter)?;
        }
        Ok(part)
    }

    /// Resumes the download where a connection dropped.
    fn receive(&self, url: &Url, pinned: Option<Blob>, meter: &mut Meter<'_>) -> Result<PartialFile, Miss> {
        let mut part = self.start(pinned)?;
        let (mut retries, mut furthest) = (http::RETRY.start(&self.cx.cancel), 0);
        // No hash would catch two versions of an unpinned file being spliced, so resuming one needs an ETag.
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
            let mut response = self.http.send(&request).map_err(|failure| Miss::Source(failure.into()))?;
            let continues = header_text(&response, "content-range")
                .is_some_and(|range| range.starts_with(&format!("bytes {}-", part.size)));
            match response.status() {
                StatusCode::PARTIAL_CONTENT if resuming && continues => {}
                StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE
                    if resuming && retries.any_left() =>
                {
                    retries.wait_for(Duration::ZERO)?;
                    part = self.start(pinned)?;
                    continue;
                }
                StatusCode::OK => {
                    if part.size > 0 {
                        part = self.start(pinned)?;
                    }
                    let tag = response.headers().get(header::ETAG).cloned();
                    version = tag.filter(|tag| pinned.is_none() && !tag.as_bytes().starts_with(b"W/"));
                }
                status => {
                    let detour = http::detour(url, response.url());
                    let is_absent = matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE);
                    if is_absent && (detour.is_empty() || pinned.is_none()) {
                        return Err(Miss::Absent);
                    }
                    let error = unavailable(format!(
                        "{detour}the server answers {}",
                        http::status_and_cause(response)
                    ));
                    return Err(if status == StatusCode::FORBIDDEN {
                        Miss::Denied(error)
                    } else {
                        Miss::Source(error)
                    });
                }
            }
            let dropped = loop {
                match next_chunk(&mut response) {
                    Ok(Some(chunk)) => part.append(&chunk, meter)?,
                    // With no length given, a cut connection looks like the end.
                    Ok(None)
                        if !has_length(&response) && pinned.is_some_and(|blob| part.size < blob.size) =>
                    {
                        break unavailable("it ended early");
                    }
                    Ok(None) => return Ok(part),
                    Err(error) => break error,
                }
            };
            if part.size >= furthest + PROGRESS_BYTES {
                furthest = part.size;
                retries.reset();
            } else if !retries.any_left() {
                return Err(Miss::Source(dropped.within("the connection keeps dropping")));
            }
            retries.wait()?;
        }
    }
}

impl PartialFile {
    fn append(&mut self, bytes: &[u8], meter: &mut Meter<'_>) -> Result<(), Miss> {
        self.size += bytes.len() as u64;
        match self.pinned {
            Some(Blob { size, .. }) if self.size > size.saturating_add(OVERRUN_BYTES) => {
                return Err(Miss::Source(wrong_bytes(format!(
                    "it is far longer than the pinned {size} bytes"
                ))));
            }
            None if self.size > MAX_UNPINNED_BYTES => {
                return Err(Miss::Source(Error::input("it is larger than the limit of 16 GiB")));
            }
            _ => meter.reach(self.size)?,
        }
        Ok(self.file.write_all(bytes).cannot("write to", "the cache")?)
    }
}

fn has_length(response: &Response) -> bool {
    [header::CONTENT_LENGTH, header::TRANSFER_ENCODING]
        .iter()
        .any(|name| response.headers().contains_key(name))
}

/// The error for a miss under `--offline`.
pub fn not_cached(label: &str, digest: Digest) -> Error {
    unavailable(format!("{label} ({digest}) is not in the cache, and --offline forbids fetching it"))
        .hint("run `hermetic fetch`, or this command without --offline, while online")
}

/// One error from what each source of a pinned file answered. It is a mismatch if any sent wrong bytes.
pub fn none_served(label: impl std::fmt::Display, failures: Vec<Error>) -> Error {
    let any_wrong = failures.iter().any(|failure| failure.cause == Cause::WrongHash);
    let message = format!("cannot fetch {label}");
    let mut error = if any_wrong { wrong_bytes(message) } else { unavailable(message) };
    for failure in failures {
        error.message += &format!("\n  {}", failure.message.replace('\n', "\n  "));
        for hint in failure.hints {
            if !error.hints.contains(&hint) {
                error.hints.push(hint);
            }
        }
    }
    error
}
