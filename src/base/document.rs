//! A TOML file that a user wrote, parsed so that every mistake can point at its line.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::error::{Error, IoContext, Place, Result};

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
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
            .cannot_input("read", path)?;
        if text.len() as u64 > MAX_BYTES {
            return Err(Error::input(format!("{} is larger than the limit of 16 MiB", path.display())));
        }
        let here = std::env::current_dir().unwrap_or_default();
        Ok(Self::new(&path.strip_prefix(here).unwrap_or(path).to_string_lossy(), &text))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Use `deny_unknown_fields` on `T`, and `toml::Spanned` for values that are checked later.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|cause| {
            let mut error = explain(cause.message());
            let culprit = cause.span().and_then(|span| self.text.get(span.start..)?.chars().next());
            error.hints.extend(culprit.and_then(look_alike));
            match cause.span() {
                Some(span) => error.at(self.place(span)),
                None => error.within(&self.name),
            }
        })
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

/// Names a character that text pasted from a web page has in place of a space or a quote.
fn look_alike(found: char) -> Option<String> {
    let meant = match found {
        '‘' | '’' | '“' | '”' => "quote",
        _ if found.is_whitespace() && !found.is_ascii() => "space",
        _ => return None,
    };
    Some(format!("U+{:04X} only looks like a {meant}; type a plain one", u32::from(found)))
}

/// Rewords serde's "unknown field `a`, expected one of `b`, `c`" to name the near miss.
fn explain(message: &str) -> Error {
    let Some(rest) = message.strip_prefix("unknown field ") else {
        return Error::input(message.replace("missing field", "missing key"));
    };
    let mut names = rest.split('`').skip(1).step_by(2);
    let typed = names.next().unwrap_or_default();
    let known: Vec<&str> = names.collect();
    let error = Error::input(format!("unknown key `{typed}`")).suggest(typed, known.iter().copied());
    if error.hints.is_empty() && !known.is_empty() {
        return error.hint(format!("the keys here are {}", known.join(", ")));
    }
    error
}
