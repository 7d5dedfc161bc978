//! A definition's changes to where its image's apt looks for packages.

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;
use url::Url;

use crate::base::{Document, Error, Result};

/// They decide where the packages of `apt` come from. The root keeps the image's own list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, deny_unknown_fields)]
pub struct AptSources {
    /// Each of the image's sources whose entry holds one of these texts is left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub drop: Vec<Spanned<String>>,
    /// A day or a time in UTC, such as `2024-01-15`. Archives are read as they were then, from the user's `apt.snapshots`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub snapshot: Option<Spanned<String>>,
    /// More sources.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub add: Vec<AddedSource>,
}

super::values::only_from_table!(AptSources);

impl Serialize for AptSources {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

/// An archive, and the key that signs it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddedSource {
    /// As in sources.list: `deb ADDRESS SUITE COMPONENT…`, with no options.
    #[schemars(with = "String")]
    pub line: Spanned<String>,
    /// The text of an OpenPGP public key. It is trusted for this source alone. Without it, the image's keys are.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub key: Option<Spanned<String>>,
}

impl AptSources {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn validate(&self, document: &Document) -> Result<()> {
        let bad = |text: &Spanned<String>, message| Err(document.error(text.span(), message));
        if let Some(text) = self.drop.iter().find(|text| text.get_ref().trim().is_empty()) {
            return bad(text, "an empty text would drop every source");
        }
        if let Some(text) = self.snapshot.as_ref().filter(|_| self.stamp().is_none()) {
            return bad(text, "this is not a day such as 2024-01-15, or a time such as 20240115T120000Z");
        }
        for source in &self.add {
            if crate::base::secret::has_login(source.line.get_ref()) {
                return Err(Error::input("an apt source holds a login, which the lock would publish")
                    .hint("leave it out, and put the address with its login in `apt.mirrors`"));
            }
            if source.archive().is_none() {
                return bad(
                    &source.line,
                    "this is not `deb ADDRESS SUITE COMPONENT…`, with http:// or https://",
                );
            }
            if let Some(key) = source.key.as_ref().filter(|_| source.keyring().is_none()) {
                return bad(
                    key,
                    "this is not a text that starts with `-----BEGIN PGP PUBLIC KEY BLOCK-----`",
                );
            }
        }
        Ok(())
    }

    pub fn drops(&self, entry: &str) -> bool {
        self.drop.iter().any(|text| entry.contains(text.get_ref()))
    }

    fn stamp(&self) -> Option<String> {
        let time: jiff::civil::DateTime =
            self.snapshot.as_ref()?.get_ref().trim_end_matches('Z').parse().ok()?;
        Some(time.strftime("%Y%m%dT%H%M%SZ").to_string())
    }

    /// Each service's archive at that time; none unless a snapshot is asked for. The addresses end with a slash.
    pub fn snapshots(&self, services: &[Url]) -> Vec<Url> {
        let at_time = |service: &Url| service.join(&format!("{}/", self.stamp()?)).ok();
        services.iter().filter_map(at_time).collect()
    }
}

impl AddedSource {
    /// The line's words after `deb`.
    pub fn words(&self) -> Vec<&str> {
        self.line.get_ref().split_whitespace().skip(1).collect()
    }

    /// It ends with a slash.
    pub fn archive(&self) -> Option<Url> {
        let words = Vec::from_iter(self.line.get_ref().split_whitespace());
        let ["deb", address, _, ..] = words[..] else { return None };
        let url = Url::parse(&format!("{}/", address.trim_end_matches('/'))).ok()?;
        matches!(url.scheme(), "http" | "https").then_some(url)
    }

    /// The key without its armour, which an apt before 1.4 cannot read.
    pub fn keyring(&self) -> Option<Vec<u8>> {
        let text =
            self.key.as_ref()?.get_ref().trim().strip_prefix("-----BEGIN PGP PUBLIC KEY BLOCK-----")?;
        let lines =
            text.lines().map(str::trim).take_while(|line| !line.starts_with(['=', '-']) || line.len() < 3);
        let bytes =
            BASE64_STANDARD.decode(String::from_iter(lines.filter(|line| !line.contains(':')))).ok()?;
        (!bytes.is_empty()).then_some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_lies_under_its_time() {
        let paths = |time: &str| {
            let sources =
                AptSources { snapshot: Some(Spanned::new(0..0, time.into())), ..Default::default() };
            let found = sources.snapshots(&["http://a.test/archive/".parse().unwrap()]);
            Vec::from_iter(found.iter().map(|url| url.path().to_owned()))
        };
        assert_eq!(paths("2024-01-15"), ["/archive/20240115T000000Z/"]);
        assert_eq!(paths("20240115T120000Z"), ["/archive/20240115T120000Z/"]);
        assert!(paths("yesterday").is_empty());
    }
}
