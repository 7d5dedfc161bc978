//! Finding logins, tokens and private keys in text, so that they are never shown or stored.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use memchr::memmem;
use regex::Regex;

const MASK: &str = "***";
/// In lower case; each may be set in upper case too.
pub const PROXY_VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];
/// A shorter secret would be found by chance all over a log.
pub const SHORTEST: usize = 4;
/// The least that counts in an output, of an encoded secret and of one line of a longer one.
const SHORTEST_ENCODED: usize = 8;
const SHORTEST_LINE: usize = 12;
/// Where the `base64` program breaks its lines.
const BASE64_LINE: usize = 76;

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
    for (login, _) in &Secrets::of_proxies().telling {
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

/// Values that a step is given and must not reveal, in the forms in which programs write them.
#[derive(Clone, Default)]
pub struct Secrets {
    /// Each with the words that name it in a message. These do not occur in a file by chance.
    telling: Vec<(String, String)>,
    /// Parts that may occur by chance, and so are only masked.
    parts: Vec<String>,
}

impl Secrets {
    /// The logins in the addresses of this process's proxies.
    pub fn of_proxies() -> &'static Self {
        static LOGINS: LazyLock<Secrets> = LazyLock::new(|| {
            let names = PROXY_VARIABLES.iter().flat_map(|name| [name.to_string(), name.to_ascii_uppercase()]);
            let mut logins = Secrets::default();
            names.filter_map(|name| std::env::var(name).ok()).for_each(|address| logins.add_proxy(&address));
            logins
        });
        &LOGINS
    }

    fn add_proxy(&mut self, address: &str) {
        let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
        let Some((written, _)) = rest.rsplit_once('@') else { return };
        let decoded = percent_encoding::percent_decode_str(written).decode_utf8_lossy();
        let basic = if decoded.contains(':') { decoded.to_string() } else { format!("{decoded}:") };
        let mut forms = vec![STANDARD_NO_PAD.encode(basic)];
        for login in [written, &decoded] {
            let (whole, password) = match login.split_once(':') {
                Some((_, password)) => (login.to_owned(), password),
                None => (format!("{login}@"), login),
            };
            forms.push(whole);
            self.add_part(password);
        }
        forms.retain(|form| form.len() > SHORTEST);
        self.add_forms("the proxy's login", forms);
    }

    /// Adds the value of the variable `name`, if it has at least `SHORTEST` bytes besides space at its ends.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        let trimmed = value.trim();
        if trimmed.len() < SHORTEST {
            return;
        }
        let mut forms = vec![trimmed.to_owned(), Vec::from_iter(value.split_whitespace()).join(" ")];
        forms.extend(escaped(trimmed));
        let mut encoded = Vec::from_iter([value, trimmed].into_iter().flat_map(in_base64));
        encoded.push(hex::encode(trimmed));
        for line in value.lines().map(str::trim) {
            self.add_part(line);
            // A key's own lines, and not the words around them, which other files have too.
            if line.len() >= SHORTEST_LINE && !line.contains(' ') && !line.starts_with("-----") {
                forms.push(line.to_owned());
            }
        }
        encoded.iter().for_each(|form| self.add_part(form));
        forms.extend(encoded.into_iter().filter(|form| form.len() >= SHORTEST_ENCODED));
        self.add_forms(&format!("the secret {name}"), forms);
    }

    fn add_forms(&mut self, what: &str, mut forms: Vec<String>) {
        forms.sort();
        forms.dedup();
        self.telling.extend(forms.into_iter().map(|form| (form, what.to_owned())));
    }

    fn add_part(&mut self, part: &str) {
        self.parts.extend((part.len() >= SHORTEST).then(|| part.to_owned()));
    }

    pub fn is_empty(&self) -> bool {
        self.telling.is_empty()
    }

    /// What to call a secret that is anywhere in what `reader` yields.
    pub fn find_in(&self, mut reader: impl Read) -> io::Result<Option<&str>> {
        let longest = self.telling.iter().map(|(form, _)| form.len()).max().unwrap_or(0);
        let mut window = Vec::new();
        while reader.by_ref().take(1 << 20).read_to_end(&mut window)? > 0 {
            if let Some(what) = self.find(&window) {
                return Ok(Some(what));
            }
            window.drain(..window.len().saturating_sub(longest));
        }
        Ok(None)
    }

    pub fn find(&self, bytes: &[u8]) -> Option<&str> {
        let found = self.telling.iter().find(|(form, _)| memmem::find(bytes, form.as_bytes()).is_some());
        found.map(|(_, what)| what.as_str())
    }

    pub fn mask(&self, text: &str) -> String {
        let mut filter = self.filter();
        filter.held = text.into();
        String::from_utf8_lossy(&filter.finish()).into_owned()
    }

    pub fn filter(&self) -> Filter<'_> {
        let forms = self.telling.iter().map(|(form, _)| form).chain(&self.parts);
        Filter { forms: forms.map(String::as_bytes).collect(), held: Vec::new() }
    }
}

/// `value` as it stands in an address, a form or JSON. Programs differ in which signs they escape.
fn escaped(value: &str) -> Vec<String> {
    let mut forms = Vec::new();
    for plain in ["", "-._~", "-._~/", "-._*", "-._~!*'()"] {
        let escape = |byte: u8| match byte.is_ascii_alphanumeric() || plain.as_bytes().contains(&byte) {
            true => [0; 2].map(|_| char::from(byte).to_string()),
            false => [format!("%{byte:02X}"), format!("%{byte:02x}")],
        };
        for case in 0..2 {
            let form = String::from_iter(value.bytes().map(|byte| escape(byte)[case].clone()));
            forms.extend([form.replace("%20", "+"), form]);
        }
    }
    let quoted = serde_json::Value::from(value).to_string();
    forms.push(quoted[1..quoted.len() - 1].to_owned());
    forms
}

/// The base64 of `value` alone, and in longer text such as `user:value`, where it may start at any of three offsets.
fn in_base64(value: &str) -> Vec<String> {
    let mut forms = vec![STANDARD_NO_PAD.encode(value)];
    for before in 0..3_usize {
        let all = STANDARD_NO_PAD.encode(" ".repeat(before) + value);
        // The characters that no neighbour has a share in.
        let (start, end) = ((before * 8).div_ceil(6), (before + value.len()) * 8 / 6);
        forms.push(all[start..end].to_owned());
        if before == 0 && end > BASE64_LINE {
            let lines = (0..end).step_by(BASE64_LINE).map(|at| &all[at..end.min(at + BASE64_LINE)]);
            forms.extend(lines.filter(|line| line.len() >= SHORTEST_LINE).map(str::to_owned));
        }
    }
    let for_addresses = Vec::from_iter(forms.iter().map(|form| form.replace('+', "-").replace('/', "_")));
    [forms, for_addresses].concat()
}

/// Masks secrets in a stream that arrives in pieces.
#[derive(Default)]
pub struct Filter<'a> {
    forms: BTreeSet<&'a [u8]>,
    /// The end of the stream so far, as it came, from where a secret may have begun.
    held: Vec<u8>,
}

impl Filter<'_> {
    /// What can be passed on now that `piece` has arrived.
    pub fn pass<'p>(&mut self, piece: &'p [u8]) -> Cow<'p, [u8]> {
        if self.forms.is_empty() {
            return piece.into();
        }
        self.held.extend(piece);
        let text = &self.held;
        let begun = |form: &&[u8]| {
            let first = text.len().saturating_sub(form.len() - 1);
            let mut starts = memchr::memchr_iter(form[0], &text[first..]).map(|start| first + start);
            starts.find(|&start| form.starts_with(&text[start..]))
        };
        self.release(self.forms.iter().filter_map(begun).min().unwrap_or(text.len())).into()
    }

    /// What is left at the end of the stream.
    pub fn finish(mut self) -> Vec<u8> {
        self.release(self.held.len())
    }

    /// Masks and gives up what is held before `end`, except for a secret that reaches beyond it.
    fn release(&mut self, mut end: usize) -> Vec<u8> {
        let mut found = Vec::new();
        for form in &self.forms {
            found.extend(memmem::find_iter(&self.held, form).map(|start| start..start + form.len()));
        }
        found.sort_by_key(|range| range.start);
        found.dedup_by(|next, first| {
            let overlaps = next.start < first.end;
            if overlaps {
                first.end = first.end.max(next.end);
            }
            overlaps
        });
        let (mut shown, mut done) = (Vec::new(), 0);
        for range in found {
            if range.end > end {
                end = end.min(range.start);
                break;
            }
            shown.extend([&self.held[done..range.start], MASK.as_bytes()].concat());
            done = range.end;
        }
        shown.extend(self.held.drain(..end).skip(done));
        shown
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

    fn masked_wherever_it_is_cut(secrets: &Secrets, log: &str, expected: &str) {
        for size in 1..=log.len() {
            let mut filter = secrets.filter();
            let mut shown: Vec<u8> =
                log.as_bytes().chunks(size).flat_map(|piece| filter.pass(piece).into_owned()).collect();
            shown.extend(filter.finish());
            assert_eq!(String::from_utf8(shown).unwrap(), expected, "{size}");
        }
    }

    fn variable(value: &str) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add_variable("KEY", value);
        secrets
    }

    #[test]
    fn a_proxy_login_is_masked() {
        let mut logins = Secrets::default();
        logins.add_proxy("ci:p%40ssword@proxy:3128");
        let log = "http://ci:p%40ssword@proxy p@ssword Basic Y2k6cEBzc3dvcmQ= p@ss";
        masked_wherever_it_is_cut(&logins, log, "http://***@proxy *** Basic ***= p@ss");
    }

    #[test]
    fn a_variable_is_masked_and_found_in_its_usual_encodings() {
        let secrets = variable("s3 cr/ét+\"tok?\n");
        let log = "s3 cr/ét+\"tok? s3%20cr%2F%C3%A9t%2B%22tok%3F s3+cr%2f%c3%a9t%2b%22tok%3f s3 cr/ét+\\\"tok? s3 cr";
        masked_wherever_it_is_cut(&secrets, log, "*** *** *** *** s3 cr");
        for user in ["a", "ab", "abc"] {
            let header = STANDARD_NO_PAD.encode(format!("{user}:s3 cr/ét+\"tok?!"));
            assert_eq!(secrets.find(header.as_bytes()), Some("the secret KEY"));
            assert!(secrets.mask(&header).len() <= 13, "{}", secrets.mask(&header));
        }
    }

    #[test]
    fn each_line_of_a_key_is_masked_and_only_its_own_are_sought() {
        let key = "-----BEGIN KEY-----\nZmlyc3QgbGluZQ\nc2Vjb25kIGxpbmU\n-----END KEY-----";
        let secrets = variable(key);
        masked_wherever_it_is_cut(
            &secrets,
            &format!("{key}\n{}", key.replace('\n', "\r\n> ")),
            "***\n***\r\n> ***\r\n> ***\r\n> ***",
        );
        assert!(secrets.find(b"-----BEGIN KEY-----").is_none() && secrets.find(b"c2Vjb25kIGxpbmU").is_some());
    }

    #[test]
    fn a_value_that_is_blank_or_too_short_is_not_sought() {
        assert!(variable(" \n").is_empty() && variable("abc").is_empty());
    }

    #[test]
    fn a_secret_is_found_across_the_pieces_of_a_file() {
        let file = [vec![0; (1 << 20) - 3], b"s3cret".to_vec()].concat();
        assert!(variable("s3cret").find_in(&file[..]).unwrap().is_some());
        assert!(variable("s3crets").find_in(&file[..]).unwrap().is_none());
    }
}
