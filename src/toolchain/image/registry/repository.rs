//! One repository on one registry: its address, and what its refusals mean.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderValue, WARNING};
use reqwest::{Method, Response, StatusCode};
use serde::Deserialize;
use url::Url;

use super::login::Session;
use crate::base::{Error, Events, Result};
use crate::model::image_ref::{DOCKER_HUB, Name};
use crate::net::fetch::{Fetcher, Login, Request, is_loopback};
use crate::store::{Config, Context};

pub struct Remote {
    pub name: Name,
    /// Has no login, so it serves for probes.
    fetcher: Fetcher,
    config: Arc<Config>,
    /// `SCHEME://HOST/v2/REPOSITORY/`.
    base: OnceLock<Url>,
    session: Session,
    warned: Mutex<HashSet<String>>,
}

/// Gives each server the login that the user has for that server, and no other.
pub struct Remotes(pub Vec<Remote>);

impl Remote {
    pub fn new(cx: &Context, fetcher: &Fetcher, config: &Arc<Config>, name: Name, actions: &str) -> Self {
        let session = Session::new(cx, fetcher, config, &name, actions);
        Self {
            name,
            fetcher: fetcher.clone(),
            config: config.clone(),
            base: OnceLock::new(),
            session,
            warned: Mutex::default(),
        }
    }

    pub fn url(&self, rest: &str) -> Url {
        let base = self.base.get_or_init(|| {
            self.api().join(&format!("{}/", self.name.repository)).expect("a repository's name suits a URL")
        });
        base.join(rest).expect("tags and digests suit a URL")
    }

    /// Only on loopback is the scheme found by trying: elsewhere, whoever can block TLS could read the login.
    fn api(&self) -> Url {
        let host = if self.name.host == DOCKER_HUB { "registry-1.docker.io" } else { &self.name.host };
        let [secure, plain] = ["https", "http"]
            .map(|scheme| Url::parse(&format!("{scheme}://{host}/v2/")).expect("the host was checked"));
        let status = |url: &Url| {
            self.fetcher.send(&Request::new(Method::GET, url.clone())).map(|reply| reply.status())
        };
        let is_plain = self.config.allows_plain_http(&self.name.host)
            || is_loopback(&plain)
                && match status(&plain) {
                    // What a TLS server tells a plain client, if it tells it anything.
                    Ok(status) => status != StatusCode::BAD_REQUEST,
                    Err(_) => status(&secure).is_err(),
                };
        if is_plain { plain } else { secure }
    }

    /// Shows each of the registry's warnings, such as that a repository will be deleted, once.
    pub fn pass_on_warnings(&self, events: &Events, response: &Response) {
        let values = response.headers().get_all(WARNING).iter();
        for text in values.filter_map(|value| value.to_str().ok()?.strip_prefix("299 - ")) {
            if self.warned.lock().insert(text.to_owned()) {
                events.notice(format!("{} warns: {text:.300}", self.name.host));
            }
        }
    }

    /// Adds the remedy for a registry that speaks no TLS.
    pub fn advise(&self, error: Error) -> Error {
        if !error.message.contains("corrupt message") {
            return error;
        }
        Error::machine("the registry does not speak TLS").hint(format!(
            "to allow plain HTTP, set plain-http = [\"{}\"] under [registry] in your configuration",
            self.name.host
        ))
    }
}

impl Remotes {
    /// An upload's address may lie anywhere on its registry's server.
    fn serving(&self, url: &Url) -> Option<&Remote> {
        let reached = self.0.iter().filter_map(|remote| Some((remote, remote.base.get()?)));
        let same_server = reached.filter(|(_, base)| base.origin() == url.origin());
        let shared = |base: &Url| url.path().starts_with(base.path()).then(|| base.path().len());
        same_server.max_by_key(|(_, base)| shared(base)).map(|(remote, _)| remote)
    }
}

impl Login for Remotes {
    fn header(&self, url: &Url) -> Result<Option<HeaderValue>> {
        self.serving(url).map_or(Ok(None), |remote| remote.session.header(url))
    }

    fn answer(&self, url: &Url, challenge: &HeaderMap) -> Result<bool> {
        self.serving(url).map_or(Ok(false), |remote| remote.session.answer(url, challenge))
    }
}

/// The error for a status that the protocol does not expect, in the registry's own words.
pub fn refusal(fetcher: &Fetcher, remote: &Remote, response: Response) -> Error {
    #[derive(Deserialize)]
    struct Reply {
        errors: Vec<Reason>,
    }
    #[derive(Deserialize)]
    struct Reason {
        code: Option<String>,
        message: Option<String>,
    }
    let status = response.status();
    let reply =
        fetcher.body(response, 64 << 10).ok().and_then(|body| serde_json::from_slice::<Reply>(&body).ok());
    let mut message = format!("the registry answers {status}");
    let reason = reply.and_then(|reply| reply.errors.into_iter().next());
    if let Some(reason) =
        reason.and_then(|reason| reason.message.filter(|text| !text.is_empty()).or(reason.code))
    {
        message += &format!(": {:.300}", reason.replace(char::is_control, " "));
    }
    match status {
        StatusCode::NOT_FOUND => Error::input(message),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => remote.session.advise(Error::machine(message)),
        StatusCode::TOO_MANY_REQUESTS => Error::machine(message).hint("wait, log in, or use a mirror"),
        _ => Error::machine(message),
    }
}
