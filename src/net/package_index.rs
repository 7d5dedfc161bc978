//! Finding a file among the links of a Python package index (PEP 503), or in a folder of packages.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;
use reqwest::header::{self, HeaderValue};
use reqwest::{Method, StatusCode};
use url::Url;

use super::http::{Client, Request, last_name, read_body, redacted};
use super::transfer::unavailable;
use crate::base::{Error, Result, read_at_most};

/// The longest real pages have about 10 MiB.
const MAX_PAGE_BYTES: usize = 64 << 20;

static LINK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?is)<(a|base)\s[^>]*?href\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))"#)
        .expect("the pattern is valid")
});

/// The page of `project`, a normalised name, in `index`, which ends with a slash.
pub fn page(index: &Url, project: &str) -> Url {
    let mut page = index.clone();
    page.set_path(&format!("{}{project}/", index.path()));
    page
}

/// The address of the file `name`, if `page` links to it.
pub fn find(http: &Client, page: &Url, name: &str) -> Result<Option<Url>> {
    let in_folder =
        page.to_file_path().ok().filter(|_| page.scheme() == "file").map(|folder| folder.join(name));
    match in_folder.filter(|file| file.is_file()) {
        Some(file) => Ok(Url::from_file_path(file).ok()),
        None => Ok(links(http, page)?.into_iter().find(|url| file_name(url) == name)),
    }
}

/// The names of the files that `page` links to.
pub fn list(http: &Client, page: &Url) -> Result<Vec<String>> {
    Ok(links(http, page)?.iter().map(file_name).collect())
}

fn file_name(url: &Url) -> String {
    percent_decode_str(last_name(url).unwrap_or_default()).decode_utf8_lossy().into_owned()
}

fn links(http: &Client, page: &Url) -> Result<Vec<Url>> {
    let read = match page.to_file_path().ok().filter(|_| page.scheme() == "file") {
        Some(path) => {
            let path = if path.is_dir() { path.join("index.html") } else { path };
            let bytes = path.exists().then(|| read_at_most(&path, MAX_PAGE_BYTES as u64)).transpose()?;
            Url::from_file_path(&path).ok().zip(bytes)
        }
        None => download(http, page).map_err(|error| error.within(redacted(page)))?,
    };
    Ok(read.map(|(base, bytes)| links_in(&String::from_utf8_lossy(&bytes), base, page)).unwrap_or_default())
}

/// The address that the page came from, and its content.
fn download(http: &Client, page: &Url) -> Result<Option<(Url, Vec<u8>)>> {
    let request =
        Request::new(Method::GET, page.clone()).header(header::ACCEPT, HeaderValue::from_static("text/html"));
    let response = http.send(&request).map_err(Error::from)?;
    match response.status() {
        StatusCode::OK => Ok(Some((response.url().clone(), read_body(response, MAX_PAGE_BYTES)?))),
        StatusCode::NOT_FOUND | StatusCode::GONE => Ok(None),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            Err(unavailable(format!("the server answers {status}"))
                .hint("put the index's login in its address, under `pypi.mirrors` or as `${LOGIN}@`"))
        }
        status => Err(unavailable(format!("the server answers {status}"))),
    }
}

/// A link to the server of `page` gets that page's login. A server cannot link to a file of this machine.
fn links_in(html: &str, mut base: Url, page: &Url) -> Vec<Url> {
    let link = |found: regex::Captures<'_>| {
        let target =
            found.iter().skip(2).flatten().next()?.as_str().replace("&amp;", "&").replace("&#43;", "+");
        let mut url = base.join(&target).ok()?;
        if found[1].eq_ignore_ascii_case("base") {
            base = url;
            return None;
        }
        url.set_fragment(None);
        if url.origin() == page.origin() {
            url.set_username(page.username()).and_then(|()| url.set_password(page.password())).ok()?;
        }
        Some(url).filter(|url| url.scheme() != "file" || page.scheme() == "file")
    };
    LINK.captures_iter(html).filter_map(link).collect()
}
