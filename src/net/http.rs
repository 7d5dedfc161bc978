//! An HTTP client that follows redirects, logs in and retries. Its calls block.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use url::{Host, Url};

use super::retry::RetryPolicy;
use super::transfer::{Chunks, read_chunks, unavailable};
use super::{certificate_hint, root_cause, tls, tls_cause, tokio};
use crate::base::{Error, IoContext, Result};
use crate::store::Context;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a server may send nothing. A whole download may take longer.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
/// A server sends nothing while it receives and checks an upload; keep-alives find a dead one sooner.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(6 * 3600);
/// A server may refuse an upload by its headers and hang up, and a failed write then hides the answer. So after
/// a broken connection, the body waits this long for one.
const REFUSAL_WAIT: Duration = Duration::from_secs(1);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: u32 = 10;
const MAX_LOGINS: u32 = 3;
pub(super) const RETRY: RetryPolicy = RetryPolicy::exponential(4, 3, MAX_RETRY_AFTER);

#[derive(Clone)]
pub struct Client {
    cx: Context,
    /// By whether the server is on loopback, and then by whether it speaks plain HTTP. On loopback no proxy
    /// is used, and plain HTTP there needs no trust store, which is slow to load.
    pools: Arc<[[OnceLock<Result<reqwest::Client>>; 2]; 2]>,
    login: Option<Arc<dyn Login>>,
}

/// Supplies credentials. It is never asked for those of another server that a redirect leads to.
pub trait Login: Send + Sync {
    /// What supplies that server's own credentials, for reading.
    fn after_redirect(&self, _: &Url) -> Option<Arc<dyn Login>> {
        None
    }

    /// The Authorization header to send, if one is known.
    fn header(&self, url: &Url) -> Result<Option<HeaderValue>>;

    /// Called on a 401 with the response's headers; says whether `header` now has something new to try.
    fn answer(&self, url: &Url, challenge: &HeaderMap) -> Result<bool>;
}

pub struct Request {
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Body,
    /// Of the first try.
    body_delay: Duration,
}

enum Body {
    None,
    Bytes(Bytes),
    File(PathBuf),
    Stream(u64, Box<dyn Fn() -> Result<Chunks>>),
}

/// Why a request got no response. No message names the URL.
pub enum SendError {
    /// No connection could be made, or the server is silent.
    Unreachable(Error),
    /// The server answered the TLS handshake with something else, such as plain HTTP.
    NotTls(Error),
    /// The connection broke.
    Interrupted(Error),
    /// Another try would not help.
    Final(Error),
}

impl From<Error> for SendError {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl From<SendError> for Error {
    fn from(failure: SendError) -> Self {
        use SendError::{Final, Interrupted, NotTls, Unreachable};
        let (Unreachable(error) | NotTls(error) | Interrupted(error) | Final(error)) = failure;
        error
    }
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: Body::None, body_delay: Duration::ZERO }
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

    /// The caller repeats such an upload itself; `is_retry` says that an earlier one has failed.
    #[must_use]
    pub fn file(self, path: PathBuf, is_retry: bool) -> Self {
        let body_delay = if is_retry { REFUSAL_WAIT } else { Duration::ZERO };
        Self { body: Body::File(path), body_delay, ..self }
    }

    /// `open` gives the `size` bytes anew for each try.
    #[must_use]
    pub fn stream(self, size: u64, open: impl Fn() -> Result<Chunks> + 'static) -> Self {
        Self { body: Body::Stream(size, Box::new(open)), ..self }
    }
}

impl Client {
    /// Costs nothing until the first request.
    pub fn new(cx: &Context) -> Self {
        Self { cx: cx.clone(), pools: Arc::default(), login: None }
    }

    #[must_use]
    pub fn with_login(&self, login: Arc<dyn Login>) -> Self {
        Self { login: Some(login), ..self.clone() }
    }

    /// The underlying client for the server of `url`. It follows no redirect.
    pub fn raw(&self, url: &Url) -> Result<reqwest::Client> {
        let (local, plain) = (is_loopback(url), url.scheme() == "http");
        let build = || {
            tls::install_provider();
            let mut builder = reqwest::Client::builder()
                .user_agent(concat!("hermetic/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                // Servers label a .tar.gz as encoded, and its published hash is of the bytes that they send.
                .no_gzip()
                .no_deflate()
                .connect_timeout(CONNECT_TIMEOUT);
            if local {
                builder = builder.no_proxy();
            }
            builder = match local && plain {
                true => builder.tls_certs_only([]),
                false => builder.tls_backend_preconfigured(tls::for_https()?),
            };
            builder
                .build()
                .map_err(|cause| unavailable(format!("cannot set up HTTPS: {}", root_cause(&cause))))
        };
        self.pools[usize::from(local)][usize::from(plain)].get_or_init(build).clone()
    }

    /// Tries again after a failed connection, a 408, a 429 or a 5xx, so `request` must be safe to repeat.
    /// The upload of a file is not repeated. The caller judges the status of the last response.
    pub fn send(&self, request: &Request) -> Result<Response, SendError> {
        if self.cx.offline {
            return Err(unavailable("--offline forbids using the network").into());
        }
        let (mut retries, mut logins) = (RETRY.start(&self.cx.cancel), 0);
        let mut body_delay = request.body_delay;
        loop {
            let outcome = self.follow_redirects(request, body_delay);
            let pause = match &outcome {
                Ok(response) if response.status() == StatusCode::UNAUTHORIZED => {
                    logins += 1;
                    let (url, headers) = (response.url(), response.headers());
                    let asked = if url.origin() == request.url.origin() { &request.url } else { url };
                    match self.login_for(request, url) {
                        Some(login) if logins <= MAX_LOGINS && login.answer(asked, headers)? => continue,
                        _ => return outcome,
                    }
                }
                Ok(response) if matches!(response.status().as_u16(), 408 | 429 | 500 | 502..=504) => {
                    let asked = header_text(response, "retry-after").and_then(|seconds| seconds.parse().ok());
                    asked.map_or(retries.next_pause(), Duration::from_secs)
                }
                Ok(_) | Err(SendError::Final(_)) => return outcome,
                // A server that is down or silent gets one retry, so that the next mirror is reached soon.
                Err(SendError::Unreachable(_) | SendError::NotTls(_)) if retries.used() > 0 => {
                    return outcome;
                }
                Err(_) => {
                    body_delay = REFUSAL_WAIT;
                    retries.next_pause()
                }
            };
            if !retries.any_left() || pause > MAX_RETRY_AFTER || matches!(request.body, Body::File(_)) {
                return outcome;
            }
            retries.wait_for(pause)?;
        }
    }

    fn login_for(&self, request: &Request, url: &Url) -> Option<Arc<dyn Login>> {
        let login = self.login.clone()?;
        if url.origin() == request.url.origin() {
            return Some(login);
        }
        request.method.is_safe().then(|| login.after_redirect(url))?
    }

    fn follow_redirects(&self, request: &Request, body_delay: Duration) -> Result<Response, SendError> {
        let mut url = request.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.exchange(request, &url, body_delay).map_err(|mut failure| {
                use SendError::{Final, Interrupted, NotTls, Unreachable};
                let (Unreachable(error) | NotTls(error) | Interrupted(error) | Final(error)) = &mut failure;
                error.message = format!("{}{}", detour(&request.url, &url), error.message);
                failure
            })?;
            let next = header_text(&response, "location").and_then(|location| url.join(location).ok());
            let (Some(next), 301..=303 | 307 | 308) = (next, response.status().as_u16()) else {
                return Ok(response);
            };
            let refusal = if next.scheme() != "https" && next.scheme() != url.scheme() {
                "is less secure"
            } else if !request.method.is_safe()
                && (response.status() == StatusCode::SEE_OTHER || last_name(&next) != last_name(&url))
            {
                // A file that has only moved keeps its name. No other page may be sent a write.
                "is another page, perhaps for logging in"
            } else if matches!(request.body, Body::Bytes(_)) && next.origin() != url.origin() {
                // Such a body may be a refresh token.
                "is another server"
            } else {
                url = next;
                continue;
            };
            return Err(
                unavailable(format!("the server redirects to {}, which {refusal}", redacted(&next))).into()
            );
        }
        Err(unavailable(format!("the server redirects more than {MAX_REDIRECTS} times")).into())
    }

    fn exchange(&self, request: &Request, url: &Url, body_delay: Duration) -> Result<Response, SendError> {
        tracing::debug!("{} {}", request.method, redacted(url));
        if !matches!(url.scheme(), "https" | "http") {
            return Err(Error::input("only https://, http:// and file:// addresses can be fetched").into());
        }
        let mut headers = request.headers.clone();
        let is_asked = url.origin() == request.url.origin();
        if !is_asked {
            headers.remove(header::AUTHORIZATION);
            for (name, _) in request.headers.iter().filter(|(_, value)| value.is_sensitive()) {
                headers.remove(name);
            }
        }
        if let Some(login) = self.login_for(request, url)
            && let Some(value) = login.header(if is_asked { &request.url } else { url })?
        {
            headers.insert(header::AUTHORIZATION, value);
        }
        let builder = self.raw(url)?.request(request.method.clone(), url.clone()).headers(headers);
        let (builder, timeout) = match &request.body {
            Body::None => (builder, SILENCE_TIMEOUT),
            Body::Bytes(bytes) => {
                (builder.header(header::CONTENT_LENGTH, bytes.len()).body(bytes.clone()), SILENCE_TIMEOUT)
            }
            Body::Stream(size, open) => upload(builder, *size, open()?, body_delay),
            Body::File(path) => {
                let file = File::open(path).cannot("read", path)?;
                let size = file.metadata().cannot("read", path)?.len();
                let path = path.clone();
                let chunks = read_chunks(file).map(move |chunk| chunk.cannot("read", &path));
                upload(builder, size, Box::new(chunks), body_delay)
            }
        };
        let sent = tokio().block_on(async { tokio::time::timeout(timeout, builder.send()).await });
        sent.map_err(|_| SendError::Unreachable(silent()))?.map_err(|cause| match tls_cause(&cause) {
            _ if !cause.is_connect() => SendError::Interrupted(explain(cause)),
            Some(rustls::Error::InvalidMessage(_)) => SendError::NotTls(explain(cause)),
            _ => SendError::Unreachable(explain(cause)),
        })
    }
}

/// Gives a request a body that starts after `delay`, and the time that it may take.
fn upload(builder: RequestBuilder, size: u64, chunks: Chunks, delay: Duration) -> (RequestBuilder, Duration) {
    let later = stream::once(async move {
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        stream::iter(chunks)
    });
    let body = reqwest::Body::wrap_stream(later.flatten());
    (builder.header(header::CONTENT_LENGTH, size).body(body), UPLOAD_TIMEOUT)
}

/// The start of a message about `reached`; empty unless that is another server than the one that was asked.
pub fn detour(asked: &Url, reached: &Url) -> String {
    let host = host_and_port(reached);
    if asked.origin() == reached.origin() { String::new() } else { format!("redirected to {host}: ") }
}

/// The status, and the cause if it is in a registry's form or in S3's. The rest of a body may quote a signature.
pub fn status_and_cause(response: Response) -> String {
    let status = response.status();
    let body = String::from_utf8_lossy(&read_body(response, 64 << 10).unwrap_or_default()).into_owned();
    let reply: serde_json::Value = serde_json::from_str(&body).unwrap_or_default();
    let mut said = ["message", "code"].into_iter().filter_map(|key| reply["errors"][0][key].as_str());
    match said.find(|text| !text.is_empty()).or_else(|| error_code(&body)) {
        Some(cause) => format!("{status}: {:.300}", cause.replace(char::is_control, " ")),
        None => status.to_string(),
    }
}

/// The code of an error in S3's XML, which other object stores write too.
pub fn error_code(text: &str) -> Option<&str> {
    let code = text.split_once("<Code>")?.1.split('<').next();
    code.filter(|code| code.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

/// The whole body of a response that should be small.
pub fn read_body(mut response: Response, limit: usize) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = next_chunk(&mut response)? {
        if body.len() + chunk.len() > limit {
            return Err(Error::input(format!("the reply is larger than the limit of {} KiB", limit >> 10)));
        }
        body.extend(chunk);
    }
    Ok(body)
}

pub fn next_chunk(response: &mut Response) -> Result<Option<Bytes>> {
    let chunk = tokio().block_on(async { tokio::time::timeout(SILENCE_TIMEOUT, response.chunk()).await });
    chunk.map_err(|_| silent())?.map_err(explain)
}

fn silent() -> Error {
    unavailable("the server has stopped answering")
}

fn explain(cause: reqwest::Error) -> Error {
    let cause = cause.without_url();
    certificate_hint(&cause).into_iter().fold(unavailable(root_cause(&cause)), Error::hint)
}

pub fn header_text<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// A header's value that is never logged, nor sent to another server after a redirect.
/// `None` if `text` holds a character that no header may.
pub fn secret_header(text: &str) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(text).ok()?;
    header.set_sensitive(true);
    Some(header)
}

/// The Authorization header for `NAME:PASSWORD`.
pub fn basic_header(login: impl AsRef<[u8]>) -> HeaderValue {
    secret_header(&format!("Basic {}", BASE64_STANDARD.encode(login))).expect("base64 is plain text")
}

/// The last name in the path of `url`.
pub(super) fn last_name(url: &Url) -> Option<&str> {
    url.path_segments()?.rfind(|name| !name.is_empty())
}

pub fn host_and_port(url: &Url) -> &str {
    &url[url::Position::BeforeHost..url::Position::AfterPort]
}

pub fn has_login(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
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
    format!("{}://{}{path}", url.scheme(), host_and_port(url))
}
