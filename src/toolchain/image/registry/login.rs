//! Answering a registry's Basic or Bearer challenge with the user's Docker or Podman login.

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use docker_credential::DockerCredential;
use http_auth::ChallengeParser;
use parking_lot::Mutex;
use regex::{Captures, Regex};
use reqwest::Method;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use serde::Deserialize;
use url::{Url, form_urlencoded};

use crate::base::{Error, Result};
use crate::model::image_ref::Name;
use crate::net::http::{
    Client, Login, Request, basic_header, host_and_port, is_loopback, read_body, redacted, secret_header,
};
use crate::net::transfer::unavailable;
use crate::store::Context;

/// The login to one repository.
pub struct Authenticator {
    cx: Context,
    name: Name,
    scope: String,
    /// Has no login of its own.
    client: Client,
    /// Looked up when first asked for, since a credential helper may prompt.
    credential: OnceLock<Option<DockerCredential>>,
    authorization: Mutex<Option<Authorization>>,
}

struct Authorization {
    header: HeaderValue,
    /// When a token needs renewing, and how it was asked for.
    renewal: Option<(Instant, Challenge)>,
}

/// From a WWW-Authenticate header.
#[derive(Clone)]
struct Challenge {
    /// In lower case, as are the names of the parameters.
    scheme: String,
    parameters: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
    expires_in: Option<u32>,
}

impl Authenticator {
    pub fn new(cx: &Context, client: &Client, name: &Name, actions: &str) -> Self {
        Self {
            name: name.clone(),
            scope: format!("repository:{}:{actions}", name.repository),
            cx: cx.clone(),
            client: client.clone(),
            credential: OnceLock::new(),
            authorization: Mutex::default(),
        }
    }

    /// Adds how to log in, or how to renew a login that was refused.
    pub fn add_login_hint(&self, error: Error) -> Error {
        let host = &self.name.host;
        error.hint(match self.credential.get() {
            Some(Some(_)) => format!(
                "your login was not accepted for this name; check it, or renew it with `docker login {host}`"
            ),
            _ => format!("check the name; if the repository is private, run `docker login {host}`"),
        })
    }

    fn token(&self, registry: &Url, challenge: &Challenge) -> Result<Authorization> {
        let realm = challenge.parameters.get("realm").and_then(|realm| registry.join(realm).ok());
        let realm =
            realm.ok_or_else(|| unavailable("the registry asks for a token, and does not say from where"))?;
        let about = |error: Error| error.within(format_args!("cannot get a token from {}", redacted(&realm)));
        let plain_allowed = is_loopback(registry) && is_loopback(&realm)
            || self.cx.config.allows_plain_http(host_and_port(&realm));
        if realm.scheme() != "https" && !plain_allowed {
            return Err(about(unavailable("it does not use TLS"))
                .hint("to allow that, add its host to plain-http under [registry]"));
        }
        let asked = Instant::now();
        let response = self
            .client
            .send(&self.token_request(realm.clone(), challenge))
            .map_err(Error::from)
            .map_err(about)?;
        if !response.status().is_success() {
            return Err(self.add_login_hint(about(unavailable(format!("it answers {}", response.status())))));
        }
        let body = read_body(response, 1 << 20).map_err(about)?;
        let authorization =
            serde_json::from_slice(&body).ok().and_then(|Token { token, access_token, expires_in }| {
                let token = [token, access_token].into_iter().flatten().find(|token| !token.is_empty())?;
                // By the protocol, a token lasts at least 60 s, which is also the default.
                let life = Duration::from_secs(expires_in.unwrap_or(0).max(60).into());
                Some(Authorization {
                    header: secret_header(&format!("Bearer {token}"))?,
                    renewal: Some((asked + life * 3 / 4, challenge.clone())),
                })
            });
        authorization.ok_or_else(|| about(unavailable("its reply holds none")))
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
        self.credential.get_or_init(|| super::credentials::find(&self.cx.events, &self.name)).as_ref()
    }
}

impl Login for Authenticator {
    /// Renews a token before it runs out: a refusal in the middle of an upload would waste it.
    fn header(&self, url: &Url) -> Result<Option<HeaderValue>> {
        let mut authorization = self.authorization.lock();
        if let Some(Authorization { renewal: Some((due, challenge)), .. }) = &*authorization
            && *due < Instant::now()
        {
            *authorization = Some(self.token(url, challenge)?);
        }
        Ok(authorization.as_ref().map(|authorization| authorization.header.clone()))
    }

    fn answer(&self, url: &Url, headers: &HeaderMap) -> Result<bool> {
        let texts = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let challenges: Vec<Challenge> = texts.flat_map(parse_challenges).collect();
        let offered = |scheme| challenges.iter().find(|challenge| challenge.scheme == scheme);
        let authorization = match (offered("bearer"), offered("basic")) {
            (Some(challenge), _) => self.token(url, challenge)?,
            (None, Some(_)) => {
                let header = self
                    .basic()
                    .ok_or_else(|| self.add_login_hint(unavailable("the registry wants a login")))?;
                Authorization { header, renewal: None }
            }
            (None, None) => return Ok(false),
        };
        *self.authorization.lock() = Some(authorization);
        Ok(true)
    }
}

/// The challenges in `header`, up to the first that is malformed.
fn parse_challenges(header: &str) -> Vec<Challenge> {
    // Some registries leave an address or a scope unquoted, which the standard and http-auth forbid.
    static VALUES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:\\.|[^"\\])*"|=\s*(?<bare>[^\s",]+)"#).expect("the pattern is valid")
    });
    let header = VALUES.replace_all(header, |found: &Captures<'_>| match found.name("bare") {
        Some(bare) => format!("=\"{}\"", bare.as_str()),
        None => found[0].to_owned(),
    });
    let challenges = ChallengeParser::new(&header).map_while(Result::ok).map(|found| {
        let parameters =
            found.params.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.to_unescaped()));
        Challenge { scheme: found.scheme.to_ascii_lowercase(), parameters: parameters.collect() }
    });
    challenges.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_part_challenges_except_in_quotes() {
        let found = parse_challenges(
            r#"Basic realm="a \"b\"", BEARER Realm="https://t/?a=b" , service = s,scope="r:x:pull,push""#,
        );
        assert_eq!(found.len(), 2);
        assert_eq!(found[0].parameters["realm"], "a \"b\"");
        assert_eq!(found[1].scheme, "bearer");
        assert_eq!(Vec::from_iter(found[1].parameters.values()), ["https://t/?a=b", "r:x:pull,push", "s"]);
    }

    #[test]
    fn values_need_no_quotes() {
        let found = parse_challenges("Negotiate YQ==, Bearer realm=https://t:1/a?b=c,scope=r:x/y:pull,");
        assert_eq!(Vec::from_iter(found[1].parameters.values()), ["https://t:1/a?b=c", "r:x/y:pull"]);
    }

    #[test]
    fn every_short_header_is_parsed_to_its_end() {
        let marks = ['a', ' ', ',', '=', '"', '\\', 'é'];
        for number in 0..marks.len().pow(5) {
            let header: String =
                (0..5).map(|place| marks[number / marks.len().pow(place) % marks.len()]).collect();
            assert!(
                parse_challenges(&header).iter().all(|challenge| !challenge.scheme.is_empty()),
                "{header}"
            );
        }
    }
}
