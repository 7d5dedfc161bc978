//! Bringing files into the store: in parallel, verified, and once however many processes ask.

mod netrc;
#[cfg(test)]
mod tests;
mod transfer;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

pub use self::netrc::NetrcLogin;
use super::http;
pub use super::http::{Login, Request, basic_header, is_loopback, next_chunk, redacted};
use transfer::{Meter, Miss};
use url::Url;

use crate::base::{Blob, Cause, Digest, Error, Fault, Result};
use crate::store::Context;

const CONNECTIONS: usize = 6;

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
    pub(super) cx: Context,
    pub(super) clients: Arc<http::Clients>,
    pub(super) login: Option<Arc<dyn Login>>,
}

impl Download {
    pub fn blob(&self) -> Blob {
        Blob { digest: self.digest, size: self.size }
    }
}

impl Fetcher {
    /// Costs nothing until something has to be fetched.
    pub fn new(cx: &Context) -> Self {
        Self { cx: cx.clone(), clients: Arc::default(), login: None }
    }

    #[must_use]
    pub fn with_login(&self, login: Arc<dyn Login>) -> Self {
        Self { login: Some(login), ..self.clone() }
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
        let bytes = missing.iter().fold(0u64, |sum, wanted| sum.saturating_add(wanted.size));
        let task = task.filter(|_| !self.cx.offline).map(|label| self.cx.events.task(label, Some(bytes)));
        let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
        let work = || {
            while failure.get().is_none() {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(wanted) = downloads.get(index) else { break };
                let mut meter = Meter::new(task.as_ref(), Some(&failure));
                if let Err(error) = self.get_one(wanted, &mut meter).and_then(|()| arrived(index)) {
                    drop(failure.set(error));
                }
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..CONNECTIONS.min(downloads.len()) {
                scope.spawn(work);
            }
            work();
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Stores content that is not pinned yet.
    pub fn download(&self, url: &Url) -> Result<Blob> {
        self.try_download(url)?.ok_or_else(|| Error::input(format!("there is no file at {}", redacted(url))))
    }

    /// Like `download`; `None` if the server says that there is no such file.
    pub fn try_download(&self, url: &Url) -> Result<Option<Blob>> {
        let name = url.path_segments().and_then(|mut names| names.rfind(|name| !name.is_empty()));
        let task = self.cx.events.task(format!("fetching {}", name.unwrap_or("a file")), None);
        match self.transfer(url, None, &mut Meter::new(Some(&task), None)) {
            Ok(blob) => Ok(Some(blob)),
            Err(Miss::Absent) => Ok(None),
            Err(Miss::Local(error)) => Err(error),
            Err(Miss::Source(error)) => Err(error.within(format_args!("cannot fetch {}", redacted(url)))),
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
        let _turn = store.file_lock(
            &format!("fetch-{}", wanted.digest.hex()),
            &format!("the download of {}", wanted.label),
        )?;
        if store.has(wanted.blob()) {
            meter.reach(wanted.size);
            return Ok(());
        }
        let mut failures: Vec<Error> = Vec::new();
        for url in urls {
            let error = match self.transfer(url, Some(wanted.blob()), meter) {
                Ok(_) => {
                    for error in failures.iter().filter(|error| error.fault == Fault::Mismatch) {
                        events
                            .notice(format!("{} came from another source, because of {error}", wanted.label));
                    }
                    return Ok(());
                }
                Err(Miss::Local(error)) => return Err(error),
                Err(Miss::Absent) => Error::machine("it is not there"),
                Err(Miss::Source(error)) => error,
            };
            failures.push(error.within(redacted(url)));
        }
        Err(none_served(format_args!("{} ({})", wanted.label, wanted.digest), failures))
    }
}

/// The error for a miss under `--offline`.
pub fn not_cached(label: &str, digest: Digest) -> Error {
    Error::machine(format!("{label} ({digest}) is not in the cache, and --offline forbids fetching it"))
        .hint("run `hermetic fetch`, or this command without --offline, while online")
}

/// One error from what each source of a pinned file answered. Wrong bytes outrank no bytes.
pub fn none_served(label: impl std::fmt::Display, failures: Vec<Error>) -> Error {
    let mut error = Error::machine(format!("cannot fetch {label}")).because(Cause::Unavailable);
    for failure in failures {
        error.message += &format!("\n  {}", failure.message.replace('\n', "\n  "));
        if failure.fault == Fault::Mismatch {
            error = error.blame(Fault::Mismatch).because(Cause::WrongHash);
        }
        for hint in failure.hints {
            if !error.hints.contains(&hint) {
                error.hints.push(hint);
            }
        }
    }
    error
}

/// The error for bytes that are not the pinned ones.
pub fn wrong_hash(expected: Digest, found: Digest) -> Error {
    Error::mismatch(format!("the hash does not match\n  expected {expected}\n  found    {found}"))
        .because(Cause::WrongHash)
}
