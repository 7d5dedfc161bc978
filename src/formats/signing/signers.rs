//! OpenSSH's allowed-signers format: which keys are trusted, for what, and when.

use std::path::Path;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use signature::Verifier;
use ssh_key::PublicKey;

use super::{encoding, fingerprint};
use crate::base::{Document, Error, Result};

/// Limits the work: a signature that names no key is tried against every signer.
const MAX_SIGNERS: usize = 1000;

/// The keys of an allowed-signers file, with their options checked for one namespace at one time.
pub struct Signers(Vec<Line>);

/// A key that the file allows.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Trusted {
    /// The signer's names, as the file writes them.
    pub principals: String,
    /// The key's identity: one key may stand on many lines.
    pub fingerprint: String,
}

struct Line {
    signer: Trusted,
    key: PublicKey,
    /// Why the line's options do not allow its key here and now; `None` if they do.
    refusal: Option<String>,
}

impl Signers {
    /// A line with `namespaces=` counts only if its patterns match `namespace`.
    pub fn read(path: &Path, namespace: &str, at: Timestamp) -> Result<Self> {
        let signers = Self::parse(&Document::read_lossy(path)?, namespace, at)?;
        if signers.0.is_empty() {
            return Err(Error::input(format!("{} lists no signer", path.display()))
                .hint("a line is a name and a public key: `alice@example.org ssh-ed25519 AAAA…`"));
        }
        Ok(signers)
    }

    pub(super) fn only(key: PublicKey, fingerprint: String) -> Self {
        Self(vec![Line {
            signer: Trusted { principals: "this build".to_owned(), fingerprint },
            key,
            refusal: None,
        }])
    }

    fn parse(document: &Document, namespace: &str, at: Timestamp) -> Result<Self> {
        let (mut lines, mut start) = (Vec::new(), 0);
        for text in document.text().split('\n') {
            let span = start..start + text.len();
            start = span.end + 1;
            if !text.trim().is_empty() && !text.trim_start().starts_with('#') {
                if lines.len() == MAX_SIGNERS {
                    return Err(document.error(span, format!("more signers than the limit of {MAX_SIGNERS}")));
                }
                lines.push(parse_line(text, namespace, at).map_err(|problem| document.error(span, problem))?);
            }
        }
        Ok(Self(lines))
    }

    /// Who made `signature`. A `keyid` that is an SSH fingerprint narrows the search to that key.
    pub(super) fn identify(&self, keyid: &str, message: &[u8], signature: &[u8]) -> Result<Trusted> {
        let named = keyid.starts_with("SHA256:");
        let tried: Vec<&Line> =
            self.0.iter().filter(|line| !named || line.signer.fingerprint == keyid).collect();
        let signed = |line: &&&Line| {
            encoding::from_dsse(line.key.algorithm(), signature)
                .is_some_and(|signature| line.key.key_data().verify(message, &signature).is_ok())
        };
        let name = |line: &Line| line.signer.principals.escape_debug().to_string();
        match (tried.iter().filter(signed).min_by_key(|line| line.refusal.is_some()), tried.first()) {
            (Some(Line { signer, refusal: None, .. }), _) => Ok(signer.clone()),
            (Some(line @ Line { refusal: Some(refusal), .. }), _) => {
                Err(Error::mismatch(format!("the key of {} {refusal}", name(line))))
            }
            (None, Some(line)) if named => Err(Error::mismatch(format!(
                "the signature of {} does not match: the payload or the signature was changed",
                name(line)
            ))),
            (None, _) if named => Err(Error::mismatch(format!(
                "unknown signer: the key {} is not among the allowed signers",
                keyid.escape_debug()
            ))),
            (None, _) => Err(Error::mismatch(
                "the signature matches no allowed key: the signer is unknown, or the envelope was changed",
            )),
        }
    }
}

fn parse_line(text: &str, namespace: &str, at: Timestamp) -> Result<Line, String> {
    let fields = split(text, char::is_whitespace);
    let key_at = |index: usize| PublicKey::from_openssh(&fields.get(index..index + 2)?.join(" ")).ok();
    let (options, key) = match (key_at(1), key_at(2)) {
        (Some(key), _) => ("", key),
        (_, Some(key)) => (fields[1], key),
        _ => return Err("not a signer: expected names, any options, a key's type and the key".to_owned()),
    };
    let mut refusal = encoding::refusal(key.key_data());
    for option in split(options, |c| c == ',') {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = value.trim_matches('"');
        let refused = match name.to_ascii_lowercase().as_str() {
            "cert-authority" => {
                Some("is a certificate authority, and an envelope carries no certificate".to_owned())
            }
            "namespaces" => (!list_matches(value, namespace))
                .then(|| format!("is allowed for the namespaces {value:?}, not for {namespace:?}")),
            "valid-after" => Some(parse_time(value)?)
                .filter(|from| at < *from)
                .map(|from| format!("is not valid until {from}")),
            "valid-before" => {
                Some(parse_time(value)?).filter(|end| at > *end).map(|end| format!("expired at {end}"))
            }
            _ => return Err(format!("unknown option {name:?}")),
        };
        refusal = refusal.or(refused);
    }
    let principals = fields[0].trim_matches('"').to_owned();
    Ok(Line { signer: Trusted { principals, fingerprint: fingerprint(key.key_data()) }, key, refusal })
}

/// Cuts at each separator outside double quotes.
fn split(text: &str, separator: fn(char) -> bool) -> Vec<&str> {
    let mut quoted = false;
    let cuts = |c| {
        quoted ^= c == '"';
        !quoted && separator(c)
    };
    text.split(cuts).filter(|field| !field.is_empty()).collect()
}

/// OpenSSH's pattern list: `*` and `?` are wildcards, and a match of a `!` pattern overrules the rest.
fn list_matches(list: &str, name: &str) -> bool {
    let matches = |pattern: &str| {
        // `reached[n]` is whether the pattern so far matches the first `n` bytes of the name.
        let mut reached: Vec<bool> = (0..=name.len()).map(|length| length == 0).collect();
        for symbol in pattern.bytes() {
            if symbol == b'*' {
                (1..reached.len()).for_each(|length| reached[length] |= reached[length - 1]);
                continue;
            }
            for (index, byte) in name.bytes().enumerate().rev() {
                reached[index + 1] = reached[index] && (symbol == b'?' || symbol == byte);
            }
            reached[0] = false;
        }
        reached[name.len()]
    };
    list.split(',').any(matches)
        && !list.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(matches)
}

/// `YYYYMMDD[HHMM[SS]][Z]`. It is UTC even without the `Z`, so that a verdict is the same everywhere.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let digits = text.trim_end_matches(['Z', 'z']);
    DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}"))
        .and_then(|time| TimeZone::UTC.to_timestamp(time))
        .ok()
        .filter(|_| matches!(digits.len(), 8 | 12 | 14))
        .ok_or_else(|| format!("{text:?} is not a time of the form YYYYMMDD[HHMM[SS]][Z]"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::mutate::{Dice, damaged};

    fn key() -> String {
        let pair = ssh_key::private::Ed25519Keypair::from_seed(&[7; 32]);
        PublicKey::from(pair.public).to_openssh().unwrap()
    }

    fn parse(text: &str) -> Result<Signers> {
        Signers::parse(&Document::new("signers", text), "hermetic", parse_time("202501021200").unwrap())
    }

    fn refusal(options: &str) -> Option<String> {
        parse(&format!("a@b {options} {}", key())).unwrap().0.remove(0).refusal
    }

    #[test]
    fn reads_quotes_comments_crlf_and_a_bom() {
        let key = key();
        let text = format!("\u{feff}# who\r\n\r\n  \"Zoë Q,z@b\"\t{key} an \"odd comment\r\nb@b {key}");
        let names: Vec<_> = parse(&text).unwrap().0.into_iter().map(|line| line.signer.principals).collect();
        assert_eq!(names, ["Zoë Q,z@b", "b@b"]);
    }

    #[test]
    fn options_allow_or_refuse_a_key() {
        for options in [
            r#"namespaces="git,herm?t*""#,
            r#"NameSpaces="a b,hermetic",valid-after="20250102",valid-before="20250102120000Z""#,
        ] {
            assert_eq!(refusal(options), None, "{options}");
        }
        for (options, why) in [
            (r#"namespaces="git,hermetic-cache""#, "namespaces"),
            (r#"namespaces="*,!hermetic""#, "namespaces"),
            (r#"valid-before="202501021159""#, "expired"),
            (r#"valid-after="20250103Z""#, "not valid until"),
            ("cert-authority", "certificate authority"),
        ] {
            assert!(refusal(options).is_some_and(|refusal| refusal.contains(why)), "{options}");
        }
    }

    #[test]
    fn a_thousand_signers_are_the_limit() {
        let line = format!("a@b {}\n", key());
        assert!(parse(&line.repeat(1000)).is_ok());
        assert!(parse(&line.repeat(1001)).is_err_and(|error| error.message.contains("limit")));
    }

    #[test]
    fn a_mutated_file_is_read_or_refused_at_a_place() {
        let options = r#"namespaces="a*,!b,herm?tic",valid-after="20200101",valid-before="203001011200Z""#;
        let sample = format!("# é\n\"Zoë Q\" {options} {0} note\r\nb@b cert-authority {0}\n", key());
        let (mut read, mut refused) = (0, 0);
        for case in 0..3000 {
            let bytes = damaged(&mut Dice(case), sample.as_bytes());
            let text = String::from_utf8_lossy(&bytes);
            match parse(&text) {
                Ok(signers) => read += usize::from(signers.0.len() <= text.lines().count()),
                Err(error) => {
                    let place = error.place.expect("it points at its line");
                    refused += usize::from(place.text.get(place.span).is_some());
                }
            }
        }
        assert!(read > 30 && refused > 30 && read + refused == 3000, "{read} and {refused}");
    }

    #[test]
    fn a_line_that_is_not_understood_is_an_error() {
        let key = key();
        for line in [
            key.clone(),
            format!("a@b valid-until=\"20200101\" {key}"),
            format!("a@b valid-before=\"20201301\" {key}"),
            format!("a@b valid-before=\"2030010\" {key}"),
            format!("a@b namespaces=\"git {key}"),
            "a@b ssh-ed25519 AAAA".to_owned(),
        ] {
            assert!(parse(&line).is_err_and(|error| error.place.is_some()), "{line}");
        }
    }
}
