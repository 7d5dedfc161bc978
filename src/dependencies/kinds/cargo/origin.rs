//! Where a crate comes from, as Cargo.lock spells it and as cargo's configuration does.

use toml::{Table, Value};

use crate::base::Digest;
use crate::model::dependencies::Package;

/// What Cargo.lock calls cargo's default registry. It is a name, and is never contacted.
const DEFAULT_REGISTRY: &str = "registry+https://github.com/rust-lang/crates.io-index";
/// What the configuration calls it.
pub const DEFAULT_NAME: &str = "crates-io";
const REFERENCES: [&str; 3] = ["branch", "tag", "rev"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Default,
    /// The address of its index, which starts with `sparse+` unless that is a git repository.
    Registry(String),
    Git {
        url: String,
        reference: Option<(String, String)>,
    },
}

impl Origin {
    /// Reads a `source` of Cargo.lock, without the commit after its `#`.
    pub fn parse(id: &str) -> Option<Self> {
        Some(match id.split_once('+')? {
            _ if id == DEFAULT_REGISTRY => Self::Default,
            ("sparse", _) => Self::Registry(id.to_owned()),
            ("registry", index) => Self::Registry(index.to_owned()),
            ("git", address) => {
                let (url, query) = address.split_once('?').unwrap_or((address, ""));
                let mut pairs = url::form_urlencoded::parse(query.as_bytes()).into_owned();
                Self::Git {
                    url: url.to_owned(),
                    reference: pairs.find(|(key, _)| REFERENCES.contains(&&key[..])),
                }
            }
            _ => return None,
        })
    }

    /// The reverse of `parse`.
    pub fn id(&self) -> String {
        match self {
            Self::Default => DEFAULT_REGISTRY.to_owned(),
            Self::Registry(index) if index.starts_with("sparse+") => index.clone(),
            Self::Registry(index) => format!("registry+{index}"),
            Self::Git { url, reference: None } => format!("git+{url}"),
            Self::Git { url, reference: Some((key, value)) } => {
                let value = String::from_iter(url::form_urlencoded::byte_serialize(value.as_bytes()));
                format!("git+{url}?{key}={value}")
            }
        }
    }

    pub fn of(package: &Package) -> Self {
        let reference =
            REFERENCES.iter().find_map(|&key| Some((key.to_owned(), package.detail(key)?.to_owned())));
        match package.url.clone() {
            None => Self::Default,
            Some(url) if package.commit.is_some() => Self::Git { url, reference },
            Some(index) => Self::Registry(index),
        }
    }

    /// The reverse of `of`.
    pub fn package(self, name: &str, version: &str) -> Package {
        let package = Package::new(name, version);
        match self {
            Self::Default => package,
            Self::Registry(index) => Package { url: Some(index), ..package },
            Self::Git { url, reference } => Package {
                url: Some(url),
                submodules: true,
                details: reference.into_iter().collect(),
                ..package
            },
        }
    }

    /// Reads a `[source.NAME]` table that names a registry or a repository.
    pub fn from_table(table: &Table) -> Option<Self> {
        let text = |key: &str| Some(table.get(key)?.as_str()?.to_owned());
        let reference = REFERENCES.iter().find_map(|&key| Some((key.to_owned(), text(key)?)));
        match text("registry") {
            Some(index) if DEFAULT_REGISTRY.strip_prefix("registry+") == Some(&index) => Some(Self::Default),
            Some(index) => Some(Self::Registry(index)),
            None => Some(Self::Git { url: text("git")?, reference }),
        }
    }

    /// The reverse of `from_table`. The default registry needs no key.
    pub fn to_table(&self) -> Table {
        let keys = match self.clone() {
            Self::Default => Vec::new(),
            Self::Registry(index) => vec![("registry".to_owned(), index)],
            Self::Git { url, reference } => [("git".to_owned(), url)].into_iter().chain(reference).collect(),
        };
        keys.into_iter().map(|(key, value)| (key, Value::String(value))).collect()
    }

    /// Equal for the spellings that cargo takes for one source.
    pub fn canonical(&self) -> Self {
        let plain = |address: &str| {
            let address = address.trim_end_matches('/').trim_end_matches(".git");
            if address.contains("://github.com/") { address.to_lowercase() } else { address.to_owned() }
        };
        match self {
            Self::Default => Self::Default,
            Self::Registry(index) => Self::Registry(plain(index)),
            Self::Git { url, reference } => Self::Git { url: plain(url), reference: reference.clone() },
        }
    }

    /// The folder that holds its crates, within the kind's: empty, or ending in a slash.
    pub fn folder(&self) -> String {
        let hash = Digest::of(self.canonical().id()).short();
        match self {
            Self::Default => String::new(),
            Self::Registry(_) => format!("registry-{hash}/"),
            Self::Git { .. } => format!("git-{hash}/"),
        }
    }
}
