//! One HTTP exchange, with its redirects, its login and its retries.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, Response, StatusCode};
use url::{Host, Url};

use super::fetch::Fetcher;
use crate::base::{Error, IoContext, Result};
use crate::net::tokio;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// For silence, not for a whole download.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
/// A server sends nothing while it receives and checks an upload; keep-alives find a dead one sooner.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(6 * 3600);
pub(super) const RETRIES: u32 = 4;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: u32 = 10;

/// The Authorization header for `NAME:PASSWORD`.
pub fn basic_header(login: impl AsRef<[u8]>) -> HeaderValue {
    let text = format!("Basic {}", BASE64_STANDARD.encode(login));
    let mut header = HeaderValue::try_from(text).expect("base64 is plain text");
    header.set_sensitive(true);
    header
}

/// Supplies credentials. It is never asked about another server that a redirect leads to.
pub trait Login: Send + Sync {
    /// The Authorization header to send, if one is known.
    fn header(&self, url: &Url) -> Result<Option<HeaderValue>>;

    /// Called on a 401 with the response's headers; says whether `header` now has something new to try.
    fn answer(&self, url: &Url, challenge: &HeaderMap) -> Result<bool>;
}

#[derive(Clone)]
pub struct Request {
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Body,
}

#[derive(Clone)]
enum Body {
    None,
    Bytes(Bytes),
    File(PathBuf),
    Stream(u64, Arc<dyn Fn() -> Result<reqwest::Body> + Send + Sync>),
}

#[derive(Default)]
pub(super) struct Clients {
    /// Plain HTTP to this machine needs neither a proxy nor the trust store, which is slow to load.
    by_route: [[OnceLock<Result<Client>>; 2]; 2],
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: Body::None }
    }

    #[must_use]
    pub fn header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.insert(name, value);
        self
    }

    #[must_use]
    pub fn bytes(self, bytes: impl Into<Bytes>) -> Self {
        Self { body: Body::Bytes(bytes.into()), ..self }
    }

    #[must_use]
    pub fn file(self, path: PathBuf) -> Self {
        Self { body: Body::File(path), ..self }
    }

    /// `open` gives the `size` bytes anew for each try.
    #[must_use]
    pub fn stream(self, size: u64, open: impl Fn() -> Result<reqwest::Body> + Send + Sync + 'static) -> Self {
        Self { body: Body::Stream(size, Arc::new(open)), ..self }
    }
}

impl Clients {
    fn get(&self, url: &Url) -> Result<Client> {
        let (local, plain) = (is_loopback(url), url.scheme() == "http");
        let build = || {
            // Fails only if a provider is installed already.
            #[expect(
                deprecated,
                reason = "ring needs only a C compiler; it lacks post-quantum key exchange"
            )]
            drop(rustls::crypto::ring::default_provider().install_default());
            let mut builder = Client::builder()
                .user_agent(concat!("hermetic/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(CONNECT_TIMEOUT);
            if local {
                builder = builder.no_proxy();
            }
            if local && plain {
                builder = builder.tls_certs_only([]);
            }
            builder
                .build()
                .map_err(|cause| Error::machine(format!("cannot set up HTTPS: {}", root_cause(&cause))))
        };
        self.by_route[usize::from(local)][usize::from(plain)].get_or_init(build).clone()
    }
}

impl Fetcher {
    /// For a library that makes its own requests to the server of `url`. It follows no redirect.
    pub fn client(&self, url: &Url) -> Result<Client> {
        self.clients.get(url)
    }

    /// Tries again after a failed connection, a 408, a 429 or a 5xx, so `request` must be safe to repeat;
    /// the upload of a file is not repeated.
    /// An error does not name the URL; any status that is left is the caller's to judge.
    pub fn send(&self, request: &Request) -> Result<Response> {
        if self.cx.offline {
            return Err(Error::machine("--offline forbids using the network"));
        }
        let (mut retries, mut logins) = (0, 0);
        loop {
            let outcome = self.follow(request)?;
            let wait = match &outcome {
                Ok(response) if response.status() == StatusCode::UNAUTHORIZED => {
                    logins += 1;
                    let ours = logins <= 2 && response.url().origin() == request.url.origin();
                    match &self.login {
                        Some(login) if ours && login.answer(&request.url, response.headers())? => continue,
                        _ => None,
                    }
                }
                Ok(response) if matches!(response.status().as_u16(), 408 | 429 | 500 | 502..=504) => {
                    let asked = text(response, header::RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
                    Some(asked.map_or(backoff(retries), Duration::from_secs))
                        .filter(|wait| *wait <= MAX_RETRY_AFTER)
                }
                Ok(_) => None,
                // A server that is down or silent gets one more chance, so that the next mirror is reached soon.
                Err(failure) => (retries == 0 || !failure.lasting).then(|| backoff(retries)),
            };
            match wait {
                Some(wait) if retries < RETRIES && !matches!(request.body, Body::File(_)) => {
                    self.pause(wait)?
                }
                _ => return outcome.map_err(|failure| failure.error),
            }
            retries += 1;
        }
    }

    /// The whole body of a response that should be small.
    pub fn body(&self, mut response: Response, limit: usize) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = next_chunk(&mut response)? {
            if body.len() + chunk.len() > limit {
                return Err(Error::input(format!(
                    "the reply is larger than the limit of {} KiB",
                    limit >> 10
                )));
            }
            body.extend(chunk);
        }
        Ok(body)
    }

    pub(super) fn pause(&self, time: Duration) -> Result<()> {
        std::thread::sleep(time);
        self.cx.cancel.check()
    }

    /// The outer error is final; the inner one may pass.
    fn follow(&self, request: &Request) -> Result<Result<Response, Failure>> {
        let mut url = request.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = match self.exchange(request, &url)? {
                Ok(response) => response,
                failed => return Ok(failed),
            };
            let next = text(&response, header::LOCATION).and_then(|location| url.join(location).ok());
            let (Some(next), 301..=303 | 307 | 308) = (next, response.status().as_u16()) else {
                return Ok(Ok(response));
            };
            let refusal = if next.scheme() != "https" && next.scheme() != url.scheme() {
                "is less secure"
            } else if !request.method.is_safe()
                && (response.status() == StatusCode::SEE_OTHER || last_name(&next) != last_name(&url))
            {
                // What has only moved keeps its name. Anything else must not be sent the request.
                "is another page, perhaps for logging in"
            } else if matches!(request.body, Body::Bytes(_)) && next.origin() != url.origin() {
                // Such a body may be a refresh token.
                "is another server"
            } else {
                url = next;
                continue;
            };
            return Err(Error::machine(format!(
                "the server redirects to {}, which {refusal}",
                redacted(&next)
            )));
        }
        Err(Error::machine(format!("the server redirects more than {MAX_REDIRECTS} times")))
    }

    fn exchange(&self, request: &Request, url: &Url) -> Result<Result<Response, Failure>> {
        tracing::debug!("{} {}", request.method, redacted(url));
        if !matches!(url.scheme(), "https" | "http") {
            return Err(Error::input("only https://, http:// and file:// addresses can be fetched"));
        }
        let mut headers = request.headers.clone();
        if url.origin() != request.url.origin() {
            headers.remove(header::AUTHORIZATION);
            for (name, _) in request.headers.iter().filter(|(_, value)| value.is_sensitive()) {
                headers.remove(name);
            }
        } else if let Some(login) = &self.login
            && let Some(value) = login.header(&request.url)?
        {
            headers.insert(header::AUTHORIZATION, value);
        }
        let builder = self.clients.get(url)?.request(request.method.clone(), url.clone()).headers(headers);
        let (builder, patience) = match &request.body {
            Body::None => (builder, SILENCE_TIMEOUT),
            Body::Bytes(bytes) => {
                (builder.header(header::CONTENT_LENGTH, bytes.len()).body(bytes.clone()), SILENCE_TIMEOUT)
            }
            Body::Stream(size, open) => {
                (builder.header(header::CONTENT_LENGTH, *size).body(open()?), UPLOAD_TIMEOUT)
            }
            Body::File(path) => {
                let file = File::open(path).cannot("read", path)?;
                let size = file.metadata().cannot("read", path)?.len();
                (builder.header(header::CONTENT_LENGTH, size).body(stream(file)), UPLOAD_TIMEOUT)
            }
        };
        Ok(match tokio().block_on(async { tokio::time::timeout(patience, builder.send()).await }) {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(cause)) => Err(Failure { lasting: cause.is_connect(), error: explain(cause) }),
            Err(_) => Err(Failure { lasting: true, error: silent() }),
        })
    }
}

fn last_name(url: &Url) -> Option<&str> {
    url.path_segments()?.rfind(|name| !name.is_empty())
}

struct Failure {
    error: Error,
    lasting: bool,
}

fn stream(file: File) -> reqwest::Body {
    reqwest::Body::wrap_stream(futures_util::stream::iter(std::iter::from_fn(move || {
        let mut chunk = Vec::with_capacity(256 << 10);
        match std::io::Read::read_to_end(&mut std::io::Read::take(&file, 256 << 10), &mut chunk) {
            Ok(0) => None,
            read => Some(read.map(|_| chunk)),
        }
    })))
}

pub fn next_chunk(response: &mut Response) -> Result<Option<Bytes>> {
    let chunk = tokio().block_on(async { tokio::time::timeout(SILENCE_TIMEOUT, response.chunk()).await });
    chunk.map_err(|_| silent())?.map_err(explain)
}

pub(super) fn text(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

pub(super) fn backoff(retries: u32) -> Duration {
    Duration::from_millis(100) * 3u32.pow(retries)
}

fn silent() -> Error {
    Error::machine("the server has stopped answering")
}

fn explain(cause: reqwest::Error) -> Error {
    let cause = root_cause(&cause.without_url());
    let error = Error::machine(&cause);
    if cause.contains("certificate") {
        return error.hint("to trust a private authority, add it to the system's store or set SSL_CERT_FILE");
    }
    error
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// `url` for a message: without its login, its query, or the token in a conda-style `/t/TOKEN/`.
pub fn redacted(url: &Url) -> String {
    let path = match url.path().strip_prefix("/t/").and_then(|rest| rest.split_once('/')) {
        Some((_, rest)) => format!("/t/***/{rest}"),
        None => url.path().to_owned(),
    };
    format!("{}://{}{path}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPort])
}
