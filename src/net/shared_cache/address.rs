//! Where a shared cache is, with the credentials for it kept apart from what messages show.

use std::fmt;

use percent_encoding::percent_decode_str;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName};
use url::Url;

use super::backend::{Kind, UNKNOWN_SCHEME};
use super::backends::KINDS;
use crate::base::{Error, Result};
use crate::net::http::{basic_header, has_login, redacted, secret_header};

#[derive(Clone)]
pub struct Address {
    pub(super) kind: &'static Kind,
    /// It holds no login.
    pub(super) url: Url,
    /// Each is marked as sensitive.
    pub(super) headers: HeaderMap,
}

impl Address {
    /// An error never quotes `text`, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        let mut url = Url::parse(text).map_err(invalid)?;
        let kind = KINDS.iter().find(|kind| kind.schemes.contains(&url.scheme()));
        let kind = kind.ok_or_else(|| invalid(UNKNOWN_SCHEME))?;
        (kind.check)(text, &url).map_err(invalid)?;
        let mut headers = HeaderMap::new();
        if has_login(&url) {
            let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            headers.insert(AUTHORIZATION, basic_header(Vec::from_iter(percent_decode_str(&login))));
            // These fail only for an address that can have no login.
            let _ = (url.set_username(""), url.set_password(None));
        }
        Ok(Self { kind, url, headers })
    }

    /// An error quotes neither part, since one may have been typed for the other.
    pub fn set_header(&mut self, name: &str, value: &str) -> Result<()> {
        let header = HeaderName::try_from(name.trim()).ok().zip(secret_header(value.trim()));
        let (name, value) = header.ok_or_else(|| {
            Error::input("a header or token for the shared cache holds a character that none may")
        })?;
        self.headers.insert(name, value);
        Ok(())
    }

    pub fn is_same_place(&self, other: &Self) -> bool {
        self.url.as_str().trim_end_matches('/') == other.url.as_str().trim_end_matches('/')
    }

    pub fn needs_network(&self) -> bool {
        self.kind.needs_network
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redacted(&self.url))
    }
}

fn invalid(flaw: impl fmt::Display) -> Error {
    let forms = Vec::from_iter(KINDS.iter().map(|kind| kind.form));
    let (last, others) = forms.split_last().expect("there are kinds");
    Error::input(format!("the shared cache's address is not valid: {flaw}"))
        .hint(format!("it is {} or {last}", others.join(", ")))
}
