//! How an image is named, and how a lock pins it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::base::{Digest, Error, Result};

pub const DOCKER_HUB: &str = "docker.io";

/// `digest` and `platform` decide every byte; `reference` only says where to look for them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImagePin {
    pub reference: Reference,
    /// The digest of the manifest, which holds all other hashes. A pin made offline may have an index's.
    pub digest: Digest,
    /// Such as `linux/amd64`.
    pub platform: String,
}

/// Where an image is. A relative path starts from the folder of the file that holds the reference.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Reference {
    Registry(Name),
    OciDir {
        path: PathBuf,
        tag: Option<String>,
    },
    OciArchive {
        path: PathBuf,
        tag: Option<String>,
    },
    DockerArchive {
        path: PathBuf,
        tag: Option<String>,
    },
    DockerDaemon(String),
    /// A root file system, as a tar file or a folder.
    Rootfs(PathBuf),
}

/// An image in a registry, with Docker's defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub host: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

impl Name {
    pub fn tag_or_latest(&self) -> &str {
        self.tag.as_deref().unwrap_or("latest")
    }
}

/// The platform whose images run on this machine.
pub fn this_platform() -> String {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    };
    format!("linux/{architecture}")
}

impl Reference {
    /// Makes a path that is relative to the folder `from` relative to `to`. Both must be canonical.
    #[must_use]
    pub fn moved(mut self, from: &Path, to: &Path) -> Self {
        if let Self::OciDir { path, .. }
        | Self::OciArchive { path, .. }
        | Self::DockerArchive { path, .. }
        | Self::Rootfs(path) = &mut self
        {
            *path = crate::base::path::moved(path, from, to);
        }
        self
    }
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (transport, rest) = text.split_once(':').unwrap_or_default();
        let (path, tag) =
            rest.split_once(':').map_or((rest, None), |(path, tag)| (path, Some(tag.to_owned())));
        let reference = match transport {
            "oci" => Self::OciDir { path: path.into(), tag },
            "oci-archive" => Self::OciArchive { path: path.into(), tag },
            "docker-archive" => Self::DockerArchive { path: path.into(), tag },
            "rootfs" => Self::Rootfs(rest.into()),
            "docker-daemon" => Self::DockerDaemon(rest.parse::<Name>().map(|_| rest.to_owned())?),
            _ => return text.strip_prefix("docker://").unwrap_or(text).parse().map(Self::Registry),
        };
        if path.is_empty() {
            return Err(Error::input(format!("the image {text:?} names no file")));
        }
        Ok(reference)
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad = |flaw: &str| {
            Error::input(format!("{text:?} is not an image name: {flaw}")).hint(
                "write [HOST/]NAME[:TAG][@sha256:HASH], rootfs:FILE, oci:DIR, oci-archive:FILE, docker-archive:FILE or docker-daemon:NAME",
            )
        };
        let (rest, digest) = text.split_once('@').map_or((text, None), |(rest, digest)| (rest, Some(digest)));
        let digest = digest.map(str::parse).transpose().map_err(|_| bad("its digest is not a SHA-256"))?;
        let (host, rest) = match rest.split_once('/') {
            Some(("index.docker.io" | "registry-1.docker.io", rest)) => (DOCKER_HUB, rest),
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (host, rest),
            _ => (DOCKER_HUB, rest),
        };
        let (path, tag) = rest.split_once(':').map_or((rest, None), |(path, tag)| (path, Some(tag)));
        let made_of =
            |text: &str, marks: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
        let is_part = |part: &str| {
            made_of(part, "._-") && !part.is_empty() && part.trim_matches(['.', '_', '-']) == part
        };
        if !is_host(host) {
            return Err(bad("its registry is not HOST or HOST:PORT"));
        }
        if !path.split('/').all(is_part) || path.len() > 255 || path != path.to_ascii_lowercase() {
            return Err(bad("a repository is lower-case letters and digits, parted by `.`, `_`, `-` or `/`"));
        }
        if tag.is_some_and(|tag| {
            !made_of(tag, "._-") || !(1..=128).contains(&tag.len()) || tag.starts_with(['.', '-'])
        }) {
            return Err(bad("a tag is up to 128 letters, digits, `.`, `_` and `-`"));
        }
        let library = if host == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        let (host, repository) = (host.to_ascii_lowercase(), format!("{library}{path}"));
        Ok(Self { host, repository, tag: tag.map(str::to_owned), digest })
    }
}

/// Whether `text` is HOST or HOST:PORT, and nothing more.
pub fn is_host(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c))
        && url::Url::parse(&format!("https://{text}")).is_ok()
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (transport, path, tag) = match self {
            Self::Registry(name) => return name.fmt(f),
            Self::DockerDaemon(name) => return write!(f, "docker-daemon:{name}"),
            Self::Rootfs(path) => ("rootfs", path, &None),
            Self::OciDir { path, tag } => ("oci", path, tag),
            Self::OciArchive { path, tag } => ("oci-archive", path, tag),
            Self::DockerArchive { path, tag } => ("docker-archive", path, tag),
        };
        write!(f, "{transport}:{}", path.display())?;
        tag.iter().try_for_each(|tag| write!(f, ":{tag}"))
    }
}

impl TryFrom<String> for Reference {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Reference> for String {
    fn from(reference: Reference) -> Self {
        reference.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_take_dockers_defaults() {
        for (typed, whole) in [
            ("ubuntu:16.04", "docker.io/library/ubuntu:16.04"),
            ("docker://index.docker.io/nvidia/cuda", "docker.io/nvidia/cuda"),
            ("localhost/a", "localhost/a"),
            ("[::1]:5000/a/b__c:V_1", "[::1]:5000/a/b__c:V_1"),
            ("docker-archive:my image.tar:a/b:1", "docker-archive:my image.tar:a/b:1"),
        ] {
            assert_eq!(typed.parse::<Reference>().unwrap().to_string(), whole);
        }
    }

    #[test]
    fn names_that_could_alter_a_url_are_refused() {
        for text in [
            "",
            "A",
            "a/../b",
            "a//b",
            "a:b?c",
            "a:",
            "a@md5:0",
            "https://a.b/c",
            "a.b#/c",
            "a.b:x/c",
            "oci:",
        ] {
            assert!(text.parse::<Reference>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_relative_path_follows_its_file() {
        let moved = |text: &str, to: &str| {
            text.parse::<Reference>().unwrap().moved(Path::new("/p/images"), Path::new(to)).to_string()
        };
        assert_eq!(moved("oci:./base:1", "/p/lockfiles"), "oci:../images/base:1");
        assert_eq!(moved("oci-archive:../a.tar", "/p"), "oci-archive:a.tar");
        assert_eq!(moved("oci:base", "/p/images/base"), "oci:.");
        assert_eq!(moved("oci:/base", "/q"), "oci:/base");
    }
}
