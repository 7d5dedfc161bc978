//! A TOML file that a user wrote, parsed so that every mistake can point at its line.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::error::{Error, IoContext, Place, Result};
use super::path::from_here;

/// Far above the largest real lock, which holds a few thousand packages.
const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub struct Document {
    name: Arc<str>,
    text: Arc<str>,
}

impl Document {
    /// A BOM and CRLF line ends are dropped, so they never reach a command or a hash.
    pub fn new(name: &str, text: &str) -> Self {
        Self { name: name.into(), text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n").into() }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = String::from_utf8(read_at_most(path, MAX_BYTES)?).map_err(|cause| {
            let line =
                cause.as_bytes()[..cause.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
            let error = Error::input("this line is not UTF-8").hint("save the file as UTF-8");
            error.within(format_args!("{}:{line}", from_here(path).display()))
        })?;
        Ok(Self::new(&from_here(path).to_string_lossy(), &text))
    }

    /// For a format whose comments and names of people may be in any encoding.
    pub fn read_lossy(path: &Path) -> Result<Self> {
        Ok(Self::new(
            &from_here(path).to_string_lossy(),
            &String::from_utf8_lossy(&read_at_most(path, MAX_BYTES)?),
        ))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Use `deny_unknown_fields` on `T`, and `toml::Spanned` for values that are checked later.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|cause| {
            let error = self.explain(&cause);
            match cause.span() {
                Some(span) => error.at(self.place(span)),
                None => error.within(&self.name),
            }
        })
    }

    /// Like `parse`, for a file in which any value may be a secret. The error names a line, and quotes none.
    pub fn parse_private<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|cause| {
            let is_word =
                |key: &str| key.len() < 24 && key.chars().all(|c| c.is_ascii_lowercase() || "-_".contains(c));
            let message = match Mistake::of(&cause) {
                Mistake::UnknownKey { typed, .. } if is_word(typed) => format!("unknown key `{typed}`"),
                Mistake::UnknownKey { .. } => "unknown key".to_owned(),
                Mistake::Other(text) => match text.rsplit_once(", expected ") {
                    Some((_, expected)) => format!("expected {expected}"),
                    None if !text.starts_with("expected ") && text.contains(['"', '`']) => {
                        "this is not valid TOML".to_owned()
                    }
                    None => text,
                },
            };
            let line = cause
                .span()
                .map(|span| self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1);
            let mut error = Error::input(message);
            error.hints = self.explain(&cause).hints;
            error.within(line.map_or(self.name.to_string(), |line| format!("{}:{line}", self.name)))
        })
    }

    fn explain(&self, cause: &toml::de::Error) -> Error {
        let mut error = match Mistake::of(cause) {
            Mistake::Other(text) => Error::input(text),
            Mistake::UnknownKey { typed, known } => {
                let error =
                    Error::input(format!("unknown key `{typed}`")).suggest(typed, known.iter().copied());
                match error.hints.is_empty() && !known.is_empty() {
                    true => error.hint(format!("the keys here are {}", known.join(", "))),
                    false => error,
                }
            }
        };
        let culprit = cause.span().and_then(|span| self.text.get(span.start..)?.chars().next());
        error.hints.extend(culprit.and_then(look_alike));
        error
    }

    /// Refuses a `version` other than `known`, before any key of a later version is called unknown.
    pub fn require_version(&self, known: u32) -> Result<()> {
        #[derive(serde::Deserialize)]
        struct Header {
            version: Option<toml::Spanned<u32>>,
        }
        match self.parse::<Header>()?.version.filter(|version| *version.get_ref() != known) {
            Some(version) => Err(self
                .error(version.span(), format!("this hermetic cannot read version {version} of this file"))
                .hint("upgrade hermetic")),
            None => Ok(()),
        }
    }

    pub fn place(&self, span: Range<usize>) -> Place {
        Place { file: self.name.clone(), text: self.text.clone(), span }
    }

    /// Bad input at `span`.
    pub fn error(&self, span: Range<usize>, message: impl Into<String>) -> Error {
        Error::input(message).at(self.place(span))
    }
}

/// All of a file that the user named, or an error without reading it if it is larger than `limit`,
/// which is a whole number of MiB.
pub fn read_at_most(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let file = File::open(path).cannot_input("read", path)?;
    let (stated, mut bytes) = (file.metadata().cannot_input("read", path)?.len(), Vec::new());
    if stated <= limit {
        file.take(limit + 1).read_to_end(&mut bytes).cannot_input("read", path)?;
    }
    if stated.max(bytes.len() as u64) > limit {
        let (path, limit) = (path.display(), limit >> 20);
        return Err(Error::input(format!("{path} is larger than the limit of {limit} MiB")));
    }
    Ok(bytes)
}

/// Names a character that text pasted from a web page has in place of a space or a quote.
fn look_alike(found: char) -> Option<String> {
    let meant = match found {
        '‘' | '’' | '“' | '”' => "quote",
        _ if found.is_whitespace() && !found.is_ascii() => "space",
        _ => return None,
    };
    Some(format!("U+{:04X} only looks like a {meant}; type a plain one", u32::from(found)))
}

enum Mistake<'a> {
    UnknownKey { typed: &'a str, known: Vec<&'a str> },
    Other(String),
}

impl<'a> Mistake<'a> {
    /// The parser offers only text, such as "unknown field `a`, expected one of `b`, `c`".
    fn of(cause: &'a toml::de::Error) -> Self {
        let Some(rest) = cause.message().strip_prefix("unknown field ") else {
            return Self::Other(cause.message().replace("missing field", "missing key"));
        };
        let mut names = rest.split('`').skip(1).step_by(2);
        Self::UnknownKey { typed: names.next().unwrap_or_default(), known: names.collect() }
    }
}
