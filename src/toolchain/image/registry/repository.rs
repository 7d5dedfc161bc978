//! One repository on one registry: its address, and what its refusals mean.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderValue, WARNING};
use reqwest::{Method, Response, StatusCode};
use url::Url;

use super::login::Authenticator;
use crate::base::{Error, Result};
use crate::model::image_ref::{DOCKER_HUB, Name};
use crate::net::http::{
    Client, Login, Request, SendError, detour, host_and_port, is_loopback, status_and_cause,
};
use crate::net::transfer::unavailable;
use crate::store::Context;

pub struct Repository {
    pub name: Name,
    cx: Context,
    /// Has no login, and is used to find out whether the registry speaks TLS.
    anonymous: Client,
    /// `SCHEME://HOST/v2/REPOSITORY/`.
    base: OnceLock<Url>,
    authenticator: Authenticator,
    warned: Mutex<HashSet<String>>,
}

/// Gives each server the login that the user has for that server, and no other.
pub struct Repositories {
    pub all: Vec<Repository>,
    /// By host and repository: the other registries that those have redirected to.
    redirected: Mutex<HashMap<(String, String), Arc<Authenticator>>>,
}

impl Repository {
    fn new(cx: &Context, anonymous: &Client, name: Name, actions: &str) -> Self {
        Self {
            authenticator: Authenticator::new(cx, anonymous, &name, actions),
            name,
            cx: cx.clone(),
            anonymous: anonymous.clone(),
            base: OnceLock::new(),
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
            self.anonymous.send(&Request::new(Method::GET, url.clone())).map(|reply| reply.status())
        };
        let is_plain = self.cx.config.allows_plain_http(&self.name.host)
            || is_loopback(&plain)
                && match status(&plain) {
                    // A TLS server answers a plain request with 400, or not at all.
                    Ok(status) => status != StatusCode::BAD_REQUEST,
                    Err(_) => status(&secure).is_err(),
                };
        if is_plain { plain } else { secure }
    }

    /// `Client::send`, with the remedy for a registry that speaks no TLS.
    pub fn send(&self, client: &Client, request: &Request) -> Result<Response> {
        client.send(request).map_err(|failure| match failure {
            SendError::NotTls(_) => unavailable("the registry does not speak TLS").hint(format!(
                "to allow plain HTTP, set plain-http = [\"{}\"] under [registry] in your configuration",
                self.name.host
            )),
            other => other.into(),
        })
    }

    /// Shows each of the registry's warnings, such as that a repository will be deleted, once.
    pub fn show_warnings(&self, response: &Response) {
        let values = response.headers().get_all(WARNING).iter();
        for text in values.filter_map(|value| value.to_str().ok()?.strip_prefix("299 - ")) {
            if self.warned.lock().insert(text.to_owned()) {
                self.cx.events.notice(format!("{} warns: {text:.300}", self.name.host));
            }
        }
    }

    /// The error for a status that the protocol does not expect, in the registry's own words.
    pub fn refusal(&self, response: Response) -> Error {
        let (status, detour) = (response.status(), detour(&self.url(""), response.url()));
        let message = format!("{detour}the registry answers {}", status_and_cause(response));
        match status {
            StatusCode::NOT_FOUND => Error::input(message),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                self.authenticator.add_login_hint(unavailable(message))
            }
            StatusCode::TOO_MANY_REQUESTS => unavailable(message).hint("wait, log in, or use a mirror"),
            _ => unavailable(message),
        }
    }
}

impl Repositories {
    /// `actions` are those that a token is asked for, such as `pull,push`.
    pub fn new(cx: &Context, anonymous: &Client, names: Vec<Name>, actions: &str) -> Arc<Self> {
        let all = names.into_iter().map(|name| Repository::new(cx, anonymous, name, actions)).collect();
        Arc::new(Self { all, redirected: Mutex::default() })
    }

    /// The one whose path holds `url`, or else any on that server, where an upload's address may be anywhere.
    fn serving(&self, url: &Url) -> Option<&Repository> {
        let reached = self.all.iter().filter_map(|repository| Some((repository, repository.base.get()?)));
        let same_server = reached.filter(|(_, base)| base.origin() == url.origin());
        let shared = |base: &Url| url.path().starts_with(base.path()).then(|| base.path().len());
        same_server.max_by_key(|(_, base)| shared(base)).map(|(repository, _)| repository)
    }
}

impl Login for Repositories {
    fn after_redirect(&self, url: &Url) -> Option<Arc<dyn Login>> {
        let Repository { cx, anonymous, .. } = self.all.first()?;
        let (host, path) = (host_and_port(url), url.path().strip_prefix("/v2/")?);
        let (repository, _) = path.rsplit_once("/manifests/").or_else(|| path.rsplit_once("/blobs/"))?;
        if url.scheme() != "https" && !is_loopback(url) && !cx.config.allows_plain_http(host) {
            return None;
        }
        let name = Name { host: host.to_owned(), repository: repository.to_owned(), tag: None, digest: None };
        let mut known = self.redirected.lock();
        let entry = known.entry((name.host.clone(), name.repository.clone()));
        Some(entry.or_insert_with(|| Arc::new(Authenticator::new(cx, anonymous, &name, "pull"))).clone())
    }

    fn header(&self, url: &Url) -> Result<Option<HeaderValue>> {
        self.serving(url).map_or(Ok(None), |repository| repository.authenticator.header(url))
    }

    fn answer(&self, url: &Url, challenge: &HeaderMap) -> Result<bool> {
        self.serving(url).map_or(Ok(false), |repository| repository.authenticator.answer(url, challenge))
    }
}
