//! The user's configuration: where pinned bytes may be fetched from. It never changes what they are.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use url::Url;

use crate::base::{Document, Result, env};
use crate::model::image_ref::{Name, is_host};

/// Names the key that signs what is pushed to a shared cache.
pub const KEY_VARIABLE: &str = "HERMETIC_REMOTE_CACHE_KEY";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// Where it was read from.
    #[serde(skip)]
    file: Option<PathBuf>,
    pub cache: Cache,
    pub remote_cache: SharedCache,
    registry: Registries,
    conda: Mirrors<BTreeMap<String, Vec<Base>>>,
    apt: Apt,
    pypi: Mirrors<Vec<Base>>,
    executor: BTreeMap<String, Executor>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Cache {
    /// What the cache trims itself to, in bytes.
    #[serde(deserialize_with = "size")]
    pub max_size: u64,
}

impl Default for Cache {
    fn default() -> Self {
        Self { max_size: 20 << 30 }
    }
}

fn size<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    crate::base::size::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

/// How the remote executor at one address is used.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Executor {
    pub headers: BTreeMap<String, String>,
    pub platform: BTreeMap<String, String>,
    pub gpu_platform: BTreeMap<String, String>,
    pub worker_cache: Option<String>,
    pub worker_binary: Option<PathBuf>,
    client_certificate: Option<PathBuf>,
    client_key: Option<PathBuf>,
}

/// What `build` uses where its flags and variables say nothing.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct SharedCache {
    pub url: Option<String>,
    /// For that address alone.
    pub headers: BTreeMap<String, String>,
    pub sign_with: Option<PathBuf>,
    pub signers: Option<PathBuf>,
    pub timeout: Option<std::num::NonZeroU32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Registries {
    mirrors: BTreeMap<Prefix, Vec<Prefix>>,
    plain_http: Vec<Host>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Mirrors<T> {
    mirrors: T,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Apt {
    mirrors: Vec<Base>,
    snapshots: Vec<Base>,
}

/// The address of a folder; it ends with a slash.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Base(Url);

/// A registry's host, and perhaps the start of a repository's name.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
struct Prefix(String);

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Host(String);

impl Config {
    /// Reads `$HERMETIC_CONFIG`, or else `hermetic/config.toml` in the user's configuration folder.
    /// Only that second file may be absent.
    pub fn load() -> Result<Self> {
        let default = || Some(env::xdg_folder("XDG_CONFIG_HOME", ".config")?.join("hermetic/config.toml"));
        let (path, document) = match env::path("HERMETIC_CONFIG") {
            Some(path) => {
                let document = Document::read(&path).map_err(|error| {
                    error.within("HERMETIC_CONFIG").hint("name a file that exists, or unset it; a relative path starts at the folder that -C names")
                });
                (path, document?)
            }
            None => match default().filter(|path| path.symlink_metadata().is_ok()) {
                Some(path) => (path.clone(), Document::read(&path)?),
                None => return Ok(Self::default()),
            },
        };
        let mut config: Self = document.parse_private()?;
        let SharedCache { sign_with, signers, .. } = &mut config.remote_cache;
        let of_executors = config.executor.values_mut().flat_map(|executor| {
            [&mut executor.worker_binary, &mut executor.client_certificate, &mut executor.client_key]
        });
        for file in sign_with.iter_mut().chain(signers).chain(of_executors.flatten()) {
            *file = path.with_file_name(&*file);
        }
        Ok(Self { file: Some(path), ..config })
    }

    /// This file, and the files of keys and logins that hermetic or its git may use. They are never source.
    /// The paths hold no symlink.
    pub fn private_files(&self) -> Vec<PathBuf> {
        let signing = self.remote_cache.sign_with.clone().into_iter().chain(env::path(KEY_VARIABLE));
        let clients = self.executor.values().filter_map(|executor| Some(executor.identity()?.1));
        let named =
            ["NETRC", "REGISTRY_AUTH_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"].into_iter().filter_map(env::path);
        let docker = env::path("DOCKER_CONFIG").map(|folder| folder.join("config.json"));
        let in_home = std::env::home_dir().into_iter().flat_map(|home| {
            [".netrc", ".git-credentials", ".docker/config.json"].map(|name| home.join(name))
        });
        let files = self.file.clone().into_iter().chain(signing.map(private_half)).chain(clients);
        files.chain(named).chain(docker).chain(in_home).filter_map(|file| file.canonicalize().ok()).collect()
    }

    /// Empty unless the file names `url`, so that no login goes to another service.
    pub fn executor(&self, url: &str) -> Executor {
        let is_it = |known: &str| known.trim_end_matches('/') == url.trim_end_matches('/');
        self.executor
            .iter()
            .find(|(known, _)| is_it(known))
            .map(|(_, found)| found.clone())
            .unwrap_or_default()
    }

    /// The folders, each ending with a slash, that hold a copy of `channel`, in the order to try.
    pub fn conda_mirrors(&self, channel: &str) -> Vec<Url> {
        self.conda.mirrors.get(channel).into_iter().flatten().map(|base| base.0.clone()).collect()
    }

    /// Archives (the folders that hold `pool`), each ending with a slash, in the order to try.
    pub fn apt_mirrors(&self) -> Vec<Url> {
        self.apt.mirrors.iter().map(|base| base.0.clone()).collect()
    }

    /// Services that keep an archive under each time, each ending with a slash.
    pub fn apt_snapshots(&self) -> Vec<Url> {
        self.apt.snapshots.iter().map(|base| base.0.clone()).collect()
    }

    /// Simple indexes, each ending with a slash, in the order to try.
    pub fn pypi_mirrors(&self) -> Vec<Url> {
        self.pypi.mirrors.iter().map(|base| base.0.clone()).collect()
    }

    /// The other names of an image, from the longest matching prefix to the shortest.
    pub fn registry_mirrors(&self, name: &Name) -> Vec<Name> {
        let whole = format!("{}/{}", name.host, name.repository);
        let mut names = Vec::new();
        for (from, mirrors) in self.registry.mirrors.iter().rev() {
            let Some(rest) = below(&whole, &from.0) else { continue };
            for to in mirrors {
                let moved = format!("{}{rest}", to.0);
                // A bare host that stands for a whole repository keeps that repository's name.
                let (host, repository) = moved.split_once('/').unwrap_or((&moved, &name.repository));
                names.push(Name { host: host.into(), repository: repository.into(), ..name.clone() });
            }
        }
        names
    }

    /// Whether the user allows the registry at HOST or HOST:PORT to be reached without TLS.
    pub fn allows_plain_http(&self, host: &str) -> bool {
        self.registry.plain_http.iter().any(|allowed| allowed.0.eq_ignore_ascii_case(host))
    }
}

impl Executor {
    /// The client's certificate and its key, which may be in one file.
    pub fn identity(&self) -> Option<(PathBuf, PathBuf)> {
        let certificate = self.client_certificate.as_ref().or(self.client_key.as_ref())?;
        Some((certificate.clone(), self.client_key.as_ref().unwrap_or(certificate).clone()))
    }
}

/// The file that holds the private half of the OpenSSH key `key`.
pub fn private_half(key: PathBuf) -> PathBuf {
    if key.extension().is_some_and(|extension| extension == "pub") { key.with_extension("") } else { key }
}

/// What follows `prefix` in `text`, if that is nothing or starts with a slash.
fn below<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl TryFrom<String> for Base {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(&format!("{}/", text.trim_end_matches('/'))).ok();
        url.filter(|url| {
            matches!(url.scheme(), "https" | "http" | "file")
                && url.query().is_none()
                && url.fragment().is_none()
        })
        .map(Self)
        .ok_or("expected the https://, http:// or file:// address of a folder")
    }
}

impl TryFrom<String> for Prefix {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim_end_matches('/').to_ascii_lowercase();
        match format!("{text}/a/b").parse::<Name>() {
            Ok(name) if below(&text, &name.host).is_some() => Ok(Self(text)),
            _ => Err("expected HOST or HOST/REPOSITORY with no scheme or tag, such as `docker.io/nvidia`"),
        }
    }
}

impl TryFrom<String> for Host {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if is_host(&text) { Ok(Self(text)) } else { Err("expected HOST or HOST:PORT") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config> {
        Document::new("config.toml", text).parse_private()
    }

    #[test]
    fn registry_mirrors_match_whole_names_longest_first() {
        let text = r#"[registry.mirrors]
            "docker.io" = ["m.example"]
            "docker.io/nvidia/cuda" = ["kept.example/old/cuda", "same.example"]
            "docker.io/nvidia/cu" = ["wrong.example"]"#;
        let names = parse(text).unwrap().registry_mirrors(&"nvidia/cuda:10".parse().unwrap());
        let names: Vec<String> = names.iter().map(Name::to_string).collect();
        assert_eq!(
            names,
            ["kept.example/old/cuda:10", "same.example/nvidia/cuda:10", "m.example/nvidia/cuda:10"]
        );
    }

    #[test]
    fn a_mirror_is_a_folder_with_or_without_its_slash() {
        let config = parse("apt.mirrors = ['file:///my copy', 'http://a.example/os/']").unwrap();
        let urls: Vec<String> =
            config.apt_mirrors().iter().map(|base| base.join("pool").unwrap().into()).collect();
        assert_eq!(urls, ["file:///my%20copy/pool", "http://a.example/os/pool"]);
    }

    #[test]
    fn a_mistake_names_its_line_and_quotes_no_value() {
        for (line, message) in [
            ("pypi.mirrors = 'https://me:s3cret@a.example'", "expected a sequence"),
            ("pypi.mirrors = ['http://a.example/?x=s3cret']", "expected the https://"),
            ("remote-cache.token = 's3cret'", "unknown key `token`"),
            ("remote-cache.timeout = 's3cret, expected'", "expected a nonzero u32"),
            ("remote-cache.headers.x = 53", "expected a string"),
            ("remote-cache.url = s3cret", ""),
            ("s3cret = 1", "unknown key"),
            ("cache.max-size = 's3cret'", "expected a size"),
        ] {
            let error = parse(&format!("\n{line}")).err().unwrap();
            assert!(error.message.starts_with(&format!("config.toml:2: {message}")), "{error}");
            assert!(!["s3cret", "53"].iter().any(|secret| format!("{error:?}").contains(secret)), "{error}");
        }
    }
}
