//! Answering a registry's Basic or Bearer challenge with the user's Docker or Podman login.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use docker_credential::{CredentialRetrievalError as Unavailable, DockerCredential};
use parking_lot::Mutex;
use reqwest::Method;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use serde::Deserialize;
use url::{Position, Url, form_urlencoded};

use super::challenge::{self, Challenge};
use crate::base::{Error, Events, Result};
use crate::model::image_ref::{DOCKER_HUB, Name};
use crate::net::fetch::{Fetcher, Request, basic_header, is_loopback, redacted};
use crate::store::{Config, Context};

pub struct Session {
    host: String,
    scope: String,
    fetcher: Fetcher,
    config: Arc<Config>,
    events: Events,
    /// Looked up when first asked for, since a helper may prompt.
    credential: OnceLock<Option<DockerCredential>>,
    grant: Mutex<Option<Grant>>,
}

struct Grant {
    header: HeaderValue,
    /// When a token needs renewing, and how it was asked for.
    renewal: Option<(Instant, Challenge)>,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
    expires_in: Option<u32>,
}

impl Session {
    pub fn new(cx: &Context, fetcher: &Fetcher, config: &Arc<Config>, name: &Name, actions: &str) -> Self {
        Self {
            host: name.host.clone(),
            scope: format!("repository:{}:{actions}", name.repository),
            fetcher: fetcher.clone(),
            config: config.clone(),
            events: cx.events.clone(),
            credential: OnceLock::new(),
            grant: Mutex::default(),
        }
    }

    /// Renews a token before it runs out: a refusal in the middle of an upload would waste it.
    pub fn header(&self, url: &Url) -> Result<Option<HeaderValue>> {
        let mut grant = self.grant.lock();
        if let Some(Grant { renewal: Some((due, challenge)), .. }) = &*grant
            && *due < Instant::now()
        {
            *grant = Some(self.token(url, challenge)?);
        }
        Ok(grant.as_ref().map(|grant| grant.header.clone()))
    }

    pub fn answer(&self, url: &Url, headers: &HeaderMap) -> Result<bool> {
        let texts = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let challenges: Vec<Challenge> = texts.flat_map(challenge::parse).collect();
        let offered = |scheme| challenges.iter().find(|challenge| challenge.scheme == scheme);
        let grant = match (offered("bearer"), offered("basic")) {
            (Some(challenge), _) => self.token(url, challenge)?,
            (None, Some(_)) => {
                let header =
                    self.basic().ok_or_else(|| self.advise(Error::machine("the registry wants a login")))?;
                Grant { header, renewal: None }
            }
            (None, None) => return Ok(false),
        };
        *self.grant.lock() = Some(grant);
        Ok(true)
    }

    pub fn advise(&self, error: Error) -> Error {
        let host = &self.host;
        error.hint(match self.credential.get() {
            Some(Some(_)) => format!(
                "your login was not accepted for this name; check it, or renew it with `docker login {host}`"
            ),
            _ => format!("check the name; if the repository is private, run `docker login {host}`"),
        })
    }

    fn token(&self, registry: &Url, challenge: &Challenge) -> Result<Grant> {
        let realm = challenge.parameters.get("realm").and_then(|realm| registry.join(realm).ok());
        let realm = realm
            .ok_or_else(|| Error::machine("the registry asks for a token, and does not say from where"))?;
        let about = |error: Error| error.within(format_args!("cannot get a token from {}", redacted(&realm)));
        let plain_allowed = is_loopback(registry) && is_loopback(&realm)
            || self.config.allows_plain_http(&realm[Position::BeforeHost..Position::AfterPort]);
        if realm.scheme() != "https" && !plain_allowed {
            return Err(about(Error::machine("it does not use TLS"))
                .hint("to allow that, add its host to plain-http under [registry]"));
        }
        let asked = Instant::now();
        let response = self.fetcher.send(&self.token_request(realm.clone(), challenge)).map_err(about)?;
        if !response.status().is_success() {
            return Err(self.advise(about(Error::machine(format!("it answers {}", response.status())))));
        }
        let body = self.fetcher.body(response, 1 << 20).map_err(about)?;
        let grant =
            serde_json::from_slice(&body).ok().and_then(|Token { token, access_token, expires_in }| {
                let token = [token, access_token].into_iter().flatten().find(|token| !token.is_empty())?;
                // The protocol's default life is also its shortest.
                let life = Duration::from_secs(expires_in.unwrap_or(0).max(60).into());
                Some(Grant {
                    header: secret(format!("Bearer {token}"))?,
                    renewal: Some((asked + life * 3 / 4, challenge.clone())),
                })
            });
        grant.ok_or_else(|| about(Error::machine("its reply holds none")))
    }

    fn token_request(&self, mut realm: Url, challenge: &Challenge) -> Request {
        let service = challenge.parameters.get("service").map(|service| ("service", &service[..]));
        let theirs =
            challenge.parameters.get("scope").into_iter().flat_map(|scopes| scopes.split_whitespace());
        let scopes: Vec<&str> = theirs.filter(|scope| *scope != self.scope).chain([&*self.scope]).collect();
        if let Some(DockerCredential::IdentityToken(token)) = self.credential() {
            let form = form_urlencoded::Serializer::new(String::new())
                .extend_pairs([
                    ("grant_type", "refresh_token"),
                    ("refresh_token", token),
                    ("client_id", "hermetic"),
                ])
                .extend_pairs(service)
                .append_pair("scope", &scopes.join(" "))
                .finish();
            let kind = HeaderValue::from_static("application/x-www-form-urlencoded");
            return Request::new(Method::POST, realm).header(CONTENT_TYPE, kind).bytes(form);
        }
        realm
            .query_pairs_mut()
            .extend_pairs(service)
            .extend_pairs(scopes.iter().map(|scope| ("scope", scope)));
        let request = Request::new(Method::GET, realm);
        match self.basic() {
            Some(header) => request.header(AUTHORIZATION, header),
            None => request,
        }
    }

    fn basic(&self) -> Option<HeaderValue> {
        let DockerCredential::UsernamePassword(user, password) = self.credential()? else { return None };
        Some(basic_header(format!("{user}:{password}")))
    }

    fn credential(&self) -> Option<&DockerCredential> {
        let look_up = || {
            let key = if self.host == DOCKER_HUB { "https://index.docker.io/v1/" } else { &self.host };
            let found = docker_credential::get_credential(key);
            if let Some(trouble) = found.as_ref().err().and_then(trouble) {
                self.events.notice(format!("cannot use Docker's login for {}: {trouble}", self.host));
            }
            found.or_else(|_| docker_credential::get_podman_credential(&self.host)).ok()
        };
        self.credential.get_or_init(look_up).as_ref()
    }
}

/// `None` where the user simply has no login. A helper's output is never shown: it may hold the secret.
fn trouble(cause: &Unavailable) -> Option<String> {
    match cause {
        Unavailable::NoCredentialConfigured | Unavailable::ConfigNotFound | Unavailable::ConfigReadError => {
            None
        }
        Unavailable::HelperFailure { stdout, .. } if stdout.contains("credentials not found") => None,
        Unavailable::HelperFailure { helper, .. } => Some(format!("`{helper} get` failed")),
        Unavailable::HelperCommunicationError => Some("its credential helper does not start".into()),
        other => Some(other.to_string().to_lowercase()),
    }
}

fn secret(text: String) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(text).ok()?;
    header.set_sensitive(true);
    Some(header)
}
