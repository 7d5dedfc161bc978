//! What a kind of server must provide to be a shared cache.

use reqwest::header::HeaderMap;
use url::Url;

use super::watchdog::Progress;
use crate::base::{Blob, Cause, Error, Result};
use crate::model::ResultKey;
use crate::net::reapi::api::ActionResult;
use crate::store::Context;

/// A kind of server, and the addresses that name one.
pub struct Kind {
    pub schemes: &'static [&'static str],
    /// How a hint spells such an address.
    pub form: &'static str,
    /// Is given an address as it was typed and as parsed, and says what is wrong with it.
    pub check: fn(&str, &Url) -> Result<(), &'static str>,
    pub connect: fn(&Target) -> Result<Box<dyn Backend>>,
    pub needs_network: bool,
    /// Each folder of a result's outputs must be uploaded as a blob of its own too.
    pub needs_folder_blobs: bool,
}

/// What a back end connects to.
pub struct Target {
    pub cx: Context,
    /// It has passed its kind's `check`, and holds no login.
    pub url: Url,
    pub headers: HeaderMap,
    /// Results will be pushed, so a cache that is not there is made, where that can be done.
    pub writing: bool,
}

/// Its calls block and come from several threads. They need no timeout: the caller abandons one that
/// reports too little progress.
///
/// No error may hold a credential. No list of blobs has a repeat or an empty blob.
pub trait Backend: Send + Sync {
    fn entry(&self, key: ResultKey) -> Result<Option<ActionResult>, CacheError>;

    /// Replaces what is there. Every blob that `entry` names has been uploaded.
    fn put_entry(&self, key: ResultKey, entry: &ActionResult) -> Result<(), CacheError>;

    /// Those that the server lacks.
    fn missing(&self, blobs: &[Blob], progress: &Progress) -> Result<Vec<Blob>, CacheError>;

    /// From the store, whether or not the server has them.
    fn upload(&self, blobs: &[Blob], progress: &Progress) -> Result<(), CacheError>;

    /// Into the store, verified. One that is absent or damaged is an `Entry` error.
    fn download(&self, blobs: &[Blob], progress: &Progress) -> Result<(), CacheError>;
}

#[derive(Debug)]
pub enum CacheError {
    /// One entry cannot be used or stored. Others still can.
    Entry(Error),
    /// The server cannot be used for the rest of this run.
    Server(Error),
}

impl CacheError {
    pub fn entry(message: impl Into<String>) -> Self {
        Self::Entry(Error::mismatch(message))
    }

    pub fn error(&self) -> &Error {
        let (Self::Entry(error) | Self::Server(error)) = self;
        error
    }
}

/// A blob that is damaged, here or on the server, or too large for it, spoils only the entry that names it.
impl From<Error> for CacheError {
    fn from(error: Error) -> Self {
        match error.cause {
            Cause::WrongHash | Cause::CacheDamage | Cause::TooLarge => Self::Entry(error),
            _ => Self::Server(error),
        }
    }
}

pub const UNKNOWN_SCHEME: &str = "it starts with no known scheme and host";

/// Every `check` of a server's address includes this.
pub fn check_host_and_path(url: &Url) -> Result<(), &'static str> {
    if !url.has_host() {
        return Err(UNKNOWN_SCHEME);
    }
    // A `/` in a login ends the host, and the rest of the secret would be shown as a path.
    if url.path().contains('@') {
        return Err("its path holds an `@`; write that as %40, and a `/` in a login as %2F");
    }
    Ok(())
}

pub fn check_no_query(url: &Url) -> Result<(), &'static str> {
    url.query()
        .or(url.fragment())
        .map_or(Ok(()), |_| Err("it holds a `?` or `#`; write those as %3F and %23"))
}
