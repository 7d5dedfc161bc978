//! Logins from the user's `.netrc`, where curl and git find them too.

use netrc::Netrc;
use reqwest::header::{HeaderMap, HeaderValue};
use url::Url;

use crate::base::{Events, Result};
use crate::net::http::{Login, basic_header};

pub struct NetrcLogin(Netrc);

impl NetrcLogin {
    /// Reads `$NETRC`, or else `~/.netrc`.
    pub fn read(events: &Events) -> Self {
        let read = |file: std::path::PathBuf| {
            let netrc = std::fs::read_to_string(&file)
                .ok()
                .and_then(|text| text.trim_start_matches('\u{feff}').parse().ok());
            if netrc.is_none() {
                // The parser's own message would quote the file.
                events.warning(format!("cannot read {}, so its logins are not used", file.display()));
            }
            netrc
        };
        Self(Netrc::get_file().and_then(read).unwrap_or_default())
    }
}

impl Login for NetrcLogin {
    /// The `default` entry is never used: a manifest could name any server.
    fn header(&self, url: &Url) -> Result<Option<HeaderValue>> {
        let entry = url.host_str().filter(|&host| host != "default").and_then(|host| self.0.hosts.get(host));
        Ok(entry.map(|entry| basic_header(format!("{}:{}", entry.login, entry.password))))
    }

    fn answer(&self, _: &Url, _: &HeaderMap) -> Result<bool> {
        Ok(false)
    }
}
