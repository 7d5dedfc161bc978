//! Where a shared cache is, with the credentials for it kept apart from what messages show.

use std::fmt;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::backend::Backend;
use super::backends::folder::Folder;
use super::backends::grpc::Grpc;
use super::backends::http::Http;
use super::backends::s3::{self, S3};
use super::objects::Layout;
use crate::base::{Error, Result};
use crate::net::fetch::{basic_header, redacted};
use crate::store::Context;

#[derive(Clone)]
pub struct Address {
    /// It holds no login.
    url: Url,
    /// Each is marked as sensitive.
    headers: HeaderMap,
}

impl Address {
    /// An error never quotes `text`, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        let bad = |flaw: &dyn fmt::Display| {
            Error::input(format!("the shared cache's address is not valid: {flaw}")).hint(
                "it is file:///FOLDER, http(s)://HOST/PATH, s3://BUCKET/PREFIX or grpc(s)://HOST:PORT/INSTANCE",
            )
        };
        let mut url = Url::parse(text).map_err(|cause| bad(&cause))?;
        let has_login = !url.username().is_empty() || url.password().is_some();
        match url.scheme() {
            "file" if url.to_file_path().is_ok() && text.trim_start().starts_with("file:/") => {}
            "file" => return Err(bad(&"the folder's path must be absolute")),
            "s3" if has_login => return Err(bad(&"S3 takes its credentials from the AWS_ variables")),
            "s3" | "http" | "https" | "grpc" | "grpcs" if url.has_host() => {}
            _ => return Err(bad(&"it starts with no known scheme and host")),
        }
        // A `/` in a login ends the host, and the rest of the secret would be shown as a path.
        if url.scheme() != "file" && url.path().contains('@') {
            return Err(bad(&"its path holds an `@`; write that as %40, and a `/` in a login as %2F"));
        }
        if url.scheme() == "s3" {
            s3::check(&url).map_err(|flaw| bad(&flaw))?;
        } else if url.query().is_some() || url.fragment().is_some() {
            return Err(bad(&"it holds a `?` or `#`; write those as %3F and %23"));
        }
        let login = [url.username(), ":", url.password().unwrap_or_default()].map(percent_decode).concat();
        // These fail only for a folder, which has no login.
        let _ = (url.set_username(""), url.set_password(None));
        let mut address = Self { url, headers: HeaderMap::new() };
        if has_login {
            address.headers.insert(AUTHORIZATION, basic_header(login));
        }
        Ok(address)
    }

    /// An error quotes neither part, since one may have been typed for the other.
    pub fn set_header(&mut self, name: &str, value: &str) -> Result<()> {
        let (Ok(name), Ok(mut value)) =
            (HeaderName::try_from(name.trim()), HeaderValue::try_from(value.trim()))
        else {
            return Err(Error::input(
                "a header or token for the shared cache holds a character that none may",
            ));
        };
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(())
    }

    pub fn is_same_place(&self, other: &Self) -> bool {
        self.url.as_str().trim_end_matches('/') == other.url.as_str().trim_end_matches('/')
    }

    pub fn needs_network(&self) -> bool {
        self.url.scheme() != "file"
    }

    /// buildbox-casd hides an entry unless each folder of its outputs is also a blob.
    pub(super) fn wants_folders(&self) -> bool {
        matches!(self.url.scheme(), "grpc" | "grpcs")
    }

    /// A cache that is to be written is made if it is not there, where that can be done.
    pub(super) fn connect(&self, cx: &Context, writing: bool) -> Result<Box<dyn Backend>> {
        let Self { url, headers } = self;
        Ok(match url.scheme() {
            "file" => Box::new(Layout::new(cx, Folder::open(url, writing)?)),
            "http" | "https" => Box::new(Layout::new(cx, Http::new(cx, url, headers))),
            "s3" => Box::new(Layout::new(cx, S3::open(cx, url)?)),
            _ => Box::new(Grpc::open(cx, url, headers)?),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redacted(&self.url))
    }
}

fn percent_decode(text: &str) -> Vec<u8> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        match piece.get(..2).and_then(|digits| hex::decode(digits).ok()) {
            Some(byte) => bytes.extend([&byte, &piece.as_bytes()[2..]].concat()),
            None => bytes.extend([b"%", piece.as_bytes()].concat()),
        }
    }
    bytes
}
