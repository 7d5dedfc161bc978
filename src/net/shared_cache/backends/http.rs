//! Bazel's HTTP cache protocol: GET, HEAD and PUT, as nginx with WebDAV and bazel-remote serve them.

use reqwest::header::{CONTENT_LENGTH, HeaderMap};
use reqwest::{Method, Response, StatusCode};
use url::Url;

use crate::base::{Error, Result};
use crate::net::http::{Client, Request, next_chunk, read_body};
use crate::net::shared_cache::backend::{
    Backend, CacheError, Kind, Target, check_host_and_path, check_no_query,
};
use crate::net::shared_cache::objects::{self, ObjectStore, Upload};
use crate::net::transfer::Chunks;

pub const KIND: Kind = Kind {
    schemes: &["http", "https"],
    form: "http(s)://HOST/PATH",
    check: |_, url| check_host_and_path(url).and(check_no_query(url)),
    connect,
    needs_network: true,
    needs_folder_blobs: false,
};

const CHUNK: u64 = 512 << 10;

struct Http {
    client: Client,
    base: Url,
    headers: HeaderMap,
}

fn connect(Target { cx, url, headers, .. }: &Target) -> Result<Box<dyn Backend>> {
    Ok(objects::backend(cx, Http { client: Client::new(cx), base: url.clone(), headers: headers.clone() }))
}

impl Http {
    fn request(&self, method: Method, name: &str) -> Request {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{name}", self.base.path().trim_end_matches('/')));
        let headers = self.headers.iter().map(|(name, value)| (name.clone(), value.clone()));
        headers.fold(Request::new(method, url), |request, (name, value)| request.header(name, value))
    }

    fn read(&self, method: Method, name: &str) -> Result<Option<Response>> {
        let response = self.client.send(&self.request(method.clone(), name))?;
        match response.status() {
            // The protocol asks only for GET and PUT.
            StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED if method == Method::HEAD => {
                Ok(None)
            }
            StatusCode::OK => Ok(Some(response)),
            StatusCode::NOT_FOUND | StatusCode::NO_CONTENT => Ok(None),
            status => Err(refusal(status)),
        }
    }
}

impl ObjectStore for Http {
    fn has(&self, name: &str, size: u64) -> Result<bool> {
        let fits = |found: Response| {
            // A login page that a redirect leads to has neither the object's name nor its size.
            let length = found.headers().get(CONTENT_LENGTH);
            length.map_or(found.url().path().ends_with(name), |length| *length == size.to_string())
        };
        Ok(self.read(Method::HEAD, name)?.is_some_and(fits))
    }

    fn get(&self, name: &str) -> Result<Option<Chunks>> {
        let Some(mut response) = self.read(Method::GET, name)? else { return Ok(None) };
        Ok(Some(Box::new(std::iter::from_fn(move || next_chunk(&mut response).transpose()))))
    }

    fn put_bytes(&self, name: &str, bytes: Vec<u8>) -> Result<(), CacheError> {
        check_stored(self.client.send(&self.request(Method::PUT, name).bytes(bytes)).map_err(Error::from)?)
    }

    fn put_blob(&self, name: &str, upload: &Upload) -> Result<(), CacheError> {
        let again = upload.clone();
        let request = self.request(Method::PUT, name).stream(upload.blob.size, move || again.chunks(CHUNK));
        check_stored(upload.allow_commit(|| Ok(self.client.send(&request)?))?)
    }
}

fn check_stored(response: Response) -> Result<(), CacheError> {
    let error = refusal(response.status());
    Err(match response.status().as_u16() {
        200..=299 => return Ok(()),
        409 | 500 => CacheError::Server(
            error.hint("the folders `ac` and `cas` must be there; for nginx, `create_full_put_path on`"),
        ),
        // Smaller results can still be pushed.
        400 => match size_limit(response) {
            Some(limit) => CacheError::Entry(
                Error::mismatch(format!("{}: it takes files of up to {limit} bytes", error.message))
                    .hint("for bazel-remote, raise `--max_blob_size`"),
            ),
            None => CacheError::Server(error),
        },
        413 => CacheError::Entry(
            Error::mismatch(error.message)
                .hint("raise the server's limit on a request's size; for nginx, `client_max_body_size 0`"),
        ),
        _ => CacheError::Server(error),
    })
}

/// From bazel-remote's answer to a blob that is too large.
fn size_limit(response: Response) -> Option<u64> {
    let body = read_body(response, 1 << 10).ok()?;
    str::from_utf8(&body).ok()?.split_once("maximum allowed size")?.1.trim().parse().ok()
}

fn refusal(status: StatusCode) -> Error {
    let error = Error::machine(format!("the server answers {status}"));
    match status.as_u16() {
        401 | 403 => error.hint("put USER:PASSWORD@ in the address, or set HERMETIC_REMOTE_CACHE_TOKEN"),
        405 => error.hint("the server must accept PUT; for nginx, `dav_methods PUT`"),
        _ => error,
    }
}
