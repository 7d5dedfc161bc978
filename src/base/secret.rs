//! Finding logins, tokens and private keys in text, so that they are never shown or stored.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::LazyLock;

use base64::Engine;
use memchr::memmem;
use regex::Regex;

use super::search::StreamSearch;

const MASK: &str = "***";
/// In lower case; each may be set in upper case too.
pub const PROXY_VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];
/// A shorter password would be found by chance all over a log.
const SHORTEST_PASSWORD: usize = 4;

/// In each alternative, the group is the secret.
static IN_ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        // Over HTTP a name alone can be a token. Over SSH it is only a name.
        r#"\b(?:https?|grpcs?|ftp|socks[45][ah]?)://([^/\s'"`]+)@"#,
        // A password may hold a slash. A port is no password, and a digest after it is no host.
        r#"://([^/\s'"`:@]*:(?:[0-9]*[^0-9/\s'"`@][^\s'"`]*|[0-9]+))@"#,
        r#"([^/\s'"`:@=]+:[^/\s'"`@]+)@[a-z0-9.-]+(?::[0-9]+)?/"#,
        r#"[?&](?:[a-z_-]*(?:token|password|secret|signature|api_?key)|sig)=([^&#\s'"`]+)"#,
        r#"://[^/\s'"`]+/t/([^/\s'"`]{16,})/"#,
    ];
    Regex::new(&format!("(?i){}", forms.join("|"))).expect("the pattern is valid")
});

static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----(.+?)(?:-----END |\z)";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Whether an address in `text` holds a login or a token.
pub fn has_login(text: &str) -> bool {
    // Most text has nothing that could match, and need not pay for compiling the patterns.
    (text.contains(['@', '?']) || text.contains("/t/")) && IN_ADDRESS.is_match(text)
}

fn find(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut search = |pattern: &Regex| {
        let groups = pattern.captures_iter(text).filter_map(|groups| groups.iter().skip(1).flatten().next());
        found.extend(groups.map(|group| group.range()));
    };
    if has_login(text) {
        search(&IN_ADDRESS);
    }
    if text.contains("PRIVATE KEY") {
        search(&PRIVATE_KEY);
    }
    for login in &ProxyLogins::of_this_process().whole {
        found.extend(text.match_indices(login).map(|(start, login)| start..start + login.len()));
    }
    found.sort_by_key(|range| range.start);
    found
}

fn replace<'a>(text: &'a str, with: impl Fn(&str) -> String) -> Cow<'a, str> {
    let (mut shown, mut done) = (String::new(), 0);
    for range in find(text) {
        if range.end > done {
            let start = range.start.max(done);
            shown += &text[done..start];
            shown += &with(&text[start..range.end]);
            done = range.end;
        }
    }
    if done == 0 { text.into() } else { (shown + &text[done..]).into() }
}

/// `text` with `***` in place of each secret.
pub fn mask(text: &str) -> Cow<'_, str> {
    replace(text, |_| MASK.to_owned())
}

/// Like `mask`, but every line and byte offset stays where it was.
pub fn blank(text: &str) -> Cow<'_, str> {
    replace(text, |secret| secret.bytes().map(|byte| if byte == b'\n' { '\n' } else { '*' }).collect())
}

/// The logins in proxy addresses, in the forms in which programs print them.
#[derive(Default)]
pub struct ProxyLogins {
    /// Name and password together, which do not occur in a file by chance.
    whole: Vec<String>,
    passwords: Vec<String>,
}

impl ProxyLogins {
    pub fn of_this_process() -> &'static Self {
        static LOGINS: LazyLock<ProxyLogins> = LazyLock::new(|| {
            let names = PROXY_VARIABLES.iter().flat_map(|name| [name.to_string(), name.to_ascii_uppercase()]);
            ProxyLogins::new(names.filter_map(|name| std::env::var(name).ok()))
        });
        &LOGINS
    }

    fn new(addresses: impl IntoIterator<Item = String>) -> Self {
        let mut logins = Self::default();
        for address in addresses {
            let rest = address.split_once("://").map_or(&*address, |(_, rest)| rest);
            let Some((written, _)) = rest.rsplit_once('@') else { continue };
            let decoded = percent_encoding::percent_decode_str(written).decode_utf8_lossy();
            for login in [written, &decoded] {
                let (whole, password) = match login.split_once(':') {
                    Some((_, password)) => (login.to_owned(), password),
                    None => (format!("{login}@"), login),
                };
                logins.whole.push(whole);
                logins.passwords.push(password.to_owned());
            }
            let basic = if decoded.contains(':') { decoded.into_owned() } else { format!("{decoded}:") };
            logins.whole.push(base64::engine::general_purpose::STANDARD_NO_PAD.encode(basic));
        }
        logins.whole.retain(|login| login.len() > SHORTEST_PASSWORD);
        logins.passwords.retain(|password| password.len() >= SHORTEST_PASSWORD);
        logins
    }

    /// Whether a whole login is anywhere in what `reader` yields.
    pub fn occur_in(&self, mut reader: impl Read) -> io::Result<bool> {
        if self.whole.is_empty() {
            return Ok(false);
        }
        let (mut search, mut piece) = (StreamSearch::new(self.whole.iter().map(String::as_str)), Vec::new());
        while !search.found && reader.by_ref().take(1 << 20).read_to_end(&mut piece)? > 0 {
            search.read(&piece);
            piece.clear();
        }
        Ok(search.found)
    }

    pub fn filter(&self) -> Filter<'_> {
        let secrets = self.whole.iter().chain(&self.passwords).map(String::as_bytes).collect();
        Filter { secrets, held: Vec::new() }
    }
}

/// Masks secrets in a stream that arrives in pieces.
#[derive(Default)]
pub struct Filter<'a> {
    secrets: Vec<&'a [u8]>,
    /// The end of the last piece, where that could be the start of a secret.
    held: Vec<u8>,
}

impl Filter<'_> {
    /// What can be passed on now that `piece` has arrived.
    pub fn pass<'p>(&mut self, piece: &'p [u8]) -> Cow<'p, [u8]> {
        if self.secrets.is_empty() {
            return piece.into();
        }
        let mut text = [&self.held, piece].concat();
        for secret in &self.secrets {
            let (mut masked, mut done) = (Vec::new(), 0);
            for start in memmem::find_iter(&text, secret) {
                masked.extend([&text[done..start], MASK.as_bytes()].concat());
                done = start + secret.len();
            }
            text.splice(..done, masked);
        }
        let begun =
            |secret: &&[u8]| (1..secret.len()).rev().find(|&length| text.ends_with(&secret[..length]));
        let held = self.secrets.iter().filter_map(begun).max().unwrap_or(0);
        self.held = text.split_off(text.len() - held);
        text.into()
    }

    /// What is left at the end of the stream.
    pub fn finish(self) -> Vec<u8> {
        self.held
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_tokens_and_keys_are_masked() {
        for (text, shown) in [
            ("at 'https://me:s3@cret@a.example/x@y'", "at 'https://***@a.example/x@y'"),
            ("https://s3cret@a.example", "https://***@a.example"),
            ("ssh://me:s3/cret@a.example/x", "ssh://***@a.example/x"),
            ("image = 'me:s3cret@a.example:5000/x'", "image = '***@a.example:5000/x'"),
            (
                "http://a.example/x?ref=1&private_token=s3cret&b",
                "http://a.example/x?ref=1&private_token=***&b",
            ),
            ("http://a.example/t/tk-0123456789-s3cret/x", "http://a.example/t/***/x"),
            ("no -----BEGIN EC PRIVATE KEY-----\ns3cret", "no -----BEGIN EC PRIVATE KEY-----***"),
        ] {
            assert_eq!(mask(text), shown);
            assert_eq!(blank(text).len(), text.len());
            assert!(!blank(text).contains("cret"));
        }
    }

    #[test]
    fn names_ports_and_digests_are_not() {
        for text in [
            "ssh://git@a.example/x",
            "git@a.example:me/x.git",
            "http://a.example:5000/x@sha256:00",
            "gcc:5.5@sha256:00",
            "https://a.example/@scope/x?ref=main",
            "pkg:conda/bash@5.2?build=1",
        ] {
            assert_eq!(mask(text), text);
            assert!(!has_login(text), "{text}");
        }
    }

    #[test]
    fn a_stream_is_masked_wherever_it_is_cut() {
        let logins = ProxyLogins::new(["ci:p%40ssword@proxy:3128".to_owned()]);
        let log = b"http://ci:p%40ssword@proxy p@ssword Basic Y2k6cEBzc3dvcmQ= p@ss";
        for size in 1..=log.len() {
            let mut filter = logins.filter();
            let mut shown: Vec<u8> =
                log.chunks(size).flat_map(|piece| filter.pass(piece).into_owned()).collect();
            shown.extend(filter.finish());
            assert_eq!(String::from_utf8(shown).unwrap(), "http://***@proxy *** Basic ***= p@ss", "{size}");
        }
    }
}
