//! What one line of a project's files holds: a requirement, or an address to look at.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;
use url::Url;

use crate::base::{Error, Place, Result};
use crate::model::definition::pypi_name;

/// PEP 508's name, extras and versions.
static REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?";
    let clause = r"(?:===|[=!~<>]=|[<>]) *[A-Za-z0-9][A-Za-z0-9._*+!-]* *";
    let versions = format!("{clause}(?:, *{clause})*,? *");
    Regex::new(&format!(r"^{name} *(?:\[[A-Za-z0-9._, -]*\] *)?(?:{versions}|\( *{versions}\))?$"))
        .expect("the pattern is valid")
});
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Z0-9_]+)\}").expect("the pattern is valid"));

#[derive(Clone, Debug, Serialize)]
pub struct Requirement {
    /// Normalised.
    pub name: String,
    /// The name, extras and versions, with no spaces.
    pub text: String,
    pub marker: Option<String>,
    /// Each like `sha256:HEX`.
    pub hashes: Vec<String>,
    #[serde(skip)]
    pub place: Place,
}

/// An index, a page of links or a file, as the user's file has it.
#[derive(Clone, Debug, Serialize)]
pub struct Address {
    pub text: String,
    /// Where a path starts.
    #[serde(skip)]
    pub dir: PathBuf,
    #[serde(skip)]
    pub place: Place,
}

impl Requirement {
    /// `line` is a requirement of PEP 508, which may have a marker.
    pub fn parse(line: &str, place: Place) -> Result<Self> {
        let line = line.replace(['\t', '\n'], " ");
        let (text, marker) =
            line.split_once(';').map_or((&line[..], None), |(text, marker)| (text, Some(marker.trim())));
        let text = text.trim();
        if text.contains('@') || text.contains("://") {
            return Err(not_from_an_index(text).at(place));
        }
        if !REQUIREMENT.is_match(text) || marker.is_some_and(|marker| marker.contains(char::is_control)) {
            return Err(Error::input(format!("`{text}` is not a requirement"))
                .hint("write it like `numpy`, `numpy==1.19.5` or `tomli>=2; python_version < '3.11'`")
                .at(place));
        }
        Ok(Self {
            name: pypi_name(text),
            text: text.replace([' ', '(', ')'], ""),
            marker: marker.filter(|marker| !marker.is_empty()).map(str::to_owned),
            hashes: Vec::new(),
            place,
        })
    }

    /// The one version that it allows, if it is written with `==`.
    pub fn exact_version(&self) -> Option<&str> {
        let (_, version) = self.text.split_once("==")?;
        Some(version.trim_start_matches('=')).filter(|version| !version.contains(['*', ',']))
    }

    /// As a line of a requirements file.
    pub fn line(&self) -> String {
        let hashes: String = self.hashes.iter().map(|hash| format!(" --hash={hash}")).collect();
        format!("{}{hashes}\n", self.line_without_hashes().trim_end())
    }

    pub fn line_without_hashes(&self) -> String {
        match &self.marker {
            Some(marker) => format!("{} ; {marker}\n", self.text),
            None => format!("{}\n", self.text),
        }
    }

    /// The extras that it asks for, normalised.
    pub fn extras(&self) -> Vec<String> {
        let list = self.text.split(['[', ']']).nth(1).unwrap_or_default();
        list.split(',').filter(|extra| !extra.is_empty()).map(pypi_name).collect()
    }
}

/// The error for a package that comes from a repository, or from an address of its own.
pub(super) fn not_from_an_index(what: &str) -> Error {
    Error::input(format!("`{what}` cannot be pinned, since it does not come from an index"))
        .hint("pin it as a [source] and install it from there, or name its folder or page with --find-links")
}

impl Address {
    pub fn new(text: &str, dir: &Path, place: Place) -> Self {
        Self { text: text.to_owned(), dir: dir.to_owned(), place }
    }

    /// Each `${NAME}` is taken from the environment, as pip does.
    pub fn url(&self) -> Result<Url> {
        let refuse = |message: String| Error::input(message).at(self.place.clone());
        let mut text = self.text.clone();
        for found in VARIABLE.captures_iter(&self.text) {
            let value = std::env::var(&found[1]).map_err(|_| refuse(format!("${} is not set", &found[1])))?;
            text = text.replace(&found[0], &value);
        }
        let url = match Url::parse(&text) {
            Ok(url) => Some(url).filter(|url| ["https", "http", "file"].contains(&url.scheme())),
            Err(_) if text.contains("://") => None,
            Err(_) => {
                std::path::absolute(self.dir.join(&text)).ok().and_then(|path| Url::from_file_path(path).ok())
            }
        };
        url.ok_or_else(|| refuse("this is not a path, nor an https://, http:// or file:// address".into()))
    }

    /// Like `url`, with a slash at the end.
    pub fn folder_url(&self) -> Result<Url> {
        let mut url = self.url()?;
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        Ok(url)
    }
}
