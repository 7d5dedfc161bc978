//! A toolchain definition: what its author asks for, before anything is pinned.
//!
//! `hermetic schema definition` is derived from `Definition`, so editors show its doc comments to users.

use std::collections::BTreeMap;
use std::path::Path;

use indexmap::IndexMap;
use rattler_conda_types::{MatchSpec, ParseStrictness, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::apt_sources::AptSources;
use super::image_ref::Reference;
use super::{contract, manifest};
use crate::base::{Digest, Document, Error, RelPath, Result};

pub type Text = Spanned<String>;

const DEFAULT_CHANNEL: &str = "conda-forge";
/// The virtual package whose value is a CPU's name, and not a version.
pub const ARCHSPEC: &str = "archspec";
const NATIVE_SUBDIR: &str = "linux-64";
const FOREIGN_SUBDIRS: [&str; 2] = ["linux-aarch64", "win-64"];
/// Packages reserve 255 bytes for their prefix, and the oldest ones 32.
const MAX_PREFIX_KEY: usize = 24;
/// The folders that a runtime mounts over.
pub const MOUNT_POINTS: [&str; 8] = [
    contract::SOURCE_DIR,
    contract::NEEDS_DIR,
    contract::HOME_DIR,
    "/tmp",
    "/proc",
    "/dev",
    "/sys",
    "/.hermetic",
];
/// The files that a runtime may mount over.
pub const SYSTEM_FILES: [&str; 5] =
    ["/etc/passwd", "/etc/group", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"];

/// What a toolchain is made of. `hermetic lock` pins it. It needs `image`, `conda` or both.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "A hermetic toolchain definition")]
pub struct Definition {
    /// The image to start from: a name in a registry, rootfs:FILE, oci:DIR[:TAG], oci-archive:FILE or docker-archive:FILE.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub image: Option<Text>,
    /// Packages such as `cmake` or `cmake=3.18.4-2`, over an image that has apt.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub apt: Vec<Text>,
    /// Requirements such as `numpy==1.19.5`, installed as wheels for the toolchain's Python.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub pypi: Vec<Text>,
    /// Requirements files, `uv.lock` or `pylock.toml`, whose packages are installed like `pypi`. Their hashes are kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub requirements: Vec<Text>,
    /// Python packages that come only from an index of their own, each with that index's address.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub index: BTreeMap<Text, Text>,
    /// The names of conda channels, the most preferred first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", extend("default" = [DEFAULT_CHANNEL]))]
    channels: Vec<Text>,
    /// A command that must succeed before the lock is written.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub check: Option<Text>,
    /// Sources of apt packages to drop or add, and the date of a snapshot.
    #[serde(rename = "apt-sources", skip_serializing_if = "AptSources::is_empty")]
    pub apt_sources: AptSources,
    /// Each key is a prefix, `/opt/KEY`, with its package specs. Later ones come first on PATH.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    #[schemars(with = "IndexMap<String, Vec<String>>")]
    pub conda: IndexMap<Text, Vec<Text>>,
    /// The prefixes that hold packages for another platform, `linux-aarch64` or `win-64`, to cross-compile against.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub foreign: BTreeMap<Text, Text>,
    /// The versions of `cuda`, `glibc` and `linux` that the conda solver may assume, and the CPU as `archspec`.
    #[serde(rename = "virtual", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub virtual_packages: BTreeMap<Text, Text>,
    /// Environment variables. `${NAME}` is the value that one had before.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub env: BTreeMap<Text, Text>,
    /// Symbolic links: an absolute path, and its target.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub links: BTreeMap<Text, Text>,
    /// Small files: an absolute path, and its text. One that starts with `#!` is executable.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub files: BTreeMap<Text, Text>,
    /// Repositories and downloads, which the scripts of `[[run]]` find in their working folder.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    #[schemars(with = "IndexMap<String, manifest::Source>")]
    pub source: manifest::Table<manifest::Source>,
    /// Scripts that change the root, in order, after all packages are installed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub run: Vec<Run>,
}

/// Like a Dockerfile's RUN.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// The commands, run as root by `/bin/sh -e` in `/src`, with a writable root and no network.
    #[schemars(with = "String")]
    pub script: Text,
}

impl Definition {
    pub fn parse(document: &Document) -> Result<Self> {
        let definition: Self = document.parse()?;
        definition.validate(document)?;
        Ok(definition)
    }

    /// The conda channels, the most preferred first.
    pub fn channels(&self) -> Vec<&str> {
        if self.channels.is_empty() { vec![DEFAULT_CHANNEL] } else { words(&self.channels) }
    }

    /// A hash of everything that the choice of packages depends on, except the image.
    pub fn request(&self) -> Digest {
        let request = (&self.apt, &self.pypi, self.channels(), &self.conda, &self.virtual_packages);
        let request = Digest::of(serde_json::to_vec(&request).expect("the keys are strings"));
        let request = if self.requirements.is_empty() {
            request
        } else {
            Digest::of_json(&(request, &self.requirements))
        };
        let request = if self.apt_sources.is_empty() {
            request
        } else {
            Digest::of_json(&(request, &self.apt_sources))
        };
        let has_no_more = self.index.is_empty() && self.foreign.is_empty();
        if has_no_more { request } else { Digest::of_json(&(request, &self.index, &self.foreign)) }
    }

    /// conda's name for the platform of the prefix `key`.
    pub fn subdir(&self, key: &str) -> &str {
        self.foreign.get(key).map_or(NATIVE_SUBDIR, |subdir| subdir.get_ref())
    }

    /// The address of the index that `project` alone comes from.
    pub fn index_of(&self, project: &str) -> Option<&Text> {
        self.index.iter().find(|(name, _)| pypi_name(name.get_ref()) == project).map(|(_, address)| address)
    }

    /// Makes the paths of its image, requirements and sources, which start from the folder `from`, start from `to`.
    /// Both must be canonical.
    pub fn move_paths(&mut self, from: &Path, to: &Path) {
        if let Some(text) = &mut self.image
            && let Ok(asked) = text.get_ref().parse::<Reference>()
            && let moved = asked.clone().moved(from, to)
            && moved != asked
        {
            *text.get_mut() = moved.to_string();
        }
        for text in self.requirements.iter_mut().map(Text::get_mut) {
            *text = crate::base::path::moved(text.as_ref(), from, to).display().to_string();
        }
        for source in self.source.values_mut() {
            // By git's rule, an address has a colon before any slash.
            let is_git = source.git.is_some();
            let is_path = |text: &str| match is_git {
                true => !text.split('/').next().is_some_and(|first| first.contains(':')),
                false => !text.contains("://"),
            };
            let addresses = source.git.iter_mut().chain(&mut source.url).chain(&mut source.mirrors);
            for text in addresses.map(Text::get_mut).filter(|text| !text.is_empty() && is_path(text)) {
                let moved = crate::base::path::moved(text.as_ref(), from, to).display().to_string();
                *text = if is_path(&moved) && !moved.starts_with('-') { moved } else { format!("./{moved}") };
            }
        }
    }

    /// Fails at the first mistake, and points at it in `document`, from which this was parsed.
    pub fn validate(&self, document: &Document) -> Result<()> {
        if self.image.is_none() && self.conda.is_empty() {
            return Err(document
                .error(0..0, "the definition names no `image` and no `[conda]` packages")
                .hint("a toolchain needs at least one of them"));
        }
        let at =
            |text: &Text, check: Result<()>| check.map_err(|error| error.at(document.place(text.span())));
        if let Some(image) = &self.image {
            at(image, image.get_ref().parse::<Reference>().map(drop))?;
        }
        for package in &self.apt {
            at(package, require(self.image.is_some(), "`apt` needs an `image` that has apt"))?;
            at(package, check_apt(package.get_ref()))?;
        }
        self.apt_sources.validate(document)?;
        for requirement in &self.pypi {
            at(requirement, check_pypi(requirement.get_ref()))?;
        }
        for path in &self.requirements {
            let is_relative = !path.get_ref().is_empty() && Path::new(path.get_ref()).is_relative();
            at(path, require(is_relative, "this is not a path from the definition's folder"))?;
        }
        for channel in &self.channels {
            at(channel, check_channel(channel.get_ref()))?;
        }
        for (key, specs) in &self.conda {
            at(key, check_prefix(key.get_ref(), specs))?;
            for spec in specs {
                at(spec, conda_spec(spec.get_ref()).map(drop))?;
                if let (Some(channel), _) = split_channel(spec.get_ref()) {
                    let message = format!("this names a channel, `{channel}`, that `channels` does not list");
                    at(spec, require(self.channels().contains(&channel), message))?;
                }
            }
        }
        for (key, subdir) in &self.foreign {
            at(key, require(self.conda.contains_key(key), format!("[conda] has no prefix `{key}`")))?;
            let is_known = FOREIGN_SUBDIRS.contains(&&subdir.get_ref()[..]);
            at(
                subdir,
                require(is_known, format!("the other platforms are {}", FOREIGN_SUBDIRS.join(" and "))),
            )?;
        }
        for (project, address) in &self.index {
            check_no_login(project.get_ref(), address.get_ref())?;
            at(project, require(is_word(project.get_ref(), "-_."), "this is not a package's name"))?;
            at(address, check_index(address.get_ref()))?;
        }
        for (name, version) in &self.virtual_packages {
            at(name, check_virtual(name.get_ref()))?;
            if name.get_ref() == ARCHSPEC {
                let message = "this is not a CPU's name, such as `x86_64_v3`";
                at(version, require(is_word(version.get_ref(), "_"), message))?;
                continue;
            }
            let parsed = version.get_ref().parse::<Version>();
            at(version, parsed.map(drop).map_err(|cause| Error::input(format!("not a version: {cause}"))))?;
        }
        for (name, value) in &self.env {
            at(name, check_variable(name.get_ref(), value.get_ref()))?;
        }
        for (path, target) in &self.links {
            at(path, self.check_place("link", path.get_ref()))?;
            let target = target.get_ref();
            at(
                path,
                require(!target.is_empty() && !target.contains('\0'), "the link's target is not a path"),
            )?;
        }
        for path in self.files.keys() {
            at(path, self.check_place("file", path.get_ref()))?;
        }
        for Run { script } in &self.run {
            at(script, require(!script.get_ref().trim().is_empty(), "the script is empty"))?;
            at(script, require(!script.get_ref().contains('\0'), "the script contains a NUL"))?;
        }
        Ok(())
    }

    /// `what` is a link or a file.
    fn check_place(&self, what: &str, path: &str) -> Result<()> {
        let path = Path::new("/").join(link_path(path)?);
        let prefixes: Vec<String> = self.conda.keys().map(|key| prefix(key.get_ref())).collect();
        let mut taken =
            MOUNT_POINTS.into_iter().chain(SYSTEM_FILES).chain(prefixes.iter().map(String::as_str));
        if let Some(taken) = taken.find(|taken| Path::new(taken).starts_with(&path)) {
            return Err(Error::input(format!("a {what} at {} would replace {taken}", path.display())));
        }
        if let Some(hidden) = MOUNT_POINTS.iter().find(|folder| path.starts_with(folder)) {
            return Err(Error::input(format!(
                "a step would not see this {what}: {hidden} is the sandbox's own"
            )));
        }
        Ok(())
    }
}

/// The strings without their places in the file.
pub fn words(texts: &[Text]) -> Vec<&str> {
    texts.iter().map(|text| text.get_ref().as_str()).collect()
}

/// Where the packages under `key` are installed.
pub fn prefix(key: &str) -> String {
    format!("/opt/{key}")
}

/// A key of `[links]` or `[files]`, as a path relative to the root.
pub fn link_path(path: &str) -> Result<RelPath> {
    let relative = path.strip_prefix('/').ok_or_else(|| {
        Error::input(format!("`{path}` is not an absolute path")).hint(format!("write \"/{path}\""))
    })?;
    RelPath::new(relative).map_err(|cause| Error::input(cause.to_string()))
}

/// The channel of a spec such as `mine::numpy=1.26`, and the rest.
pub fn split_channel(text: &str) -> (Option<&str>, &str) {
    text.split_once("::").map_or((None, text), |(channel, rest)| (Some(channel.trim()), rest))
}

/// A conda match spec that names one package, and no address. Its channel is left out.
pub fn conda_spec(text: &str) -> Result<MatchSpec> {
    let (channel, text) = split_channel(text);
    if text.contains(['/', ':']) || channel.is_some_and(|name| name.contains(':')) {
        return Err(Error::input("a package's spec holds no address")
            .hint("list channels under `channels`, and their mirrors in the configuration file"));
    }
    MatchSpec::from_str(text, ParseStrictness::Lenient).map_err(|cause| {
        Error::input(format!("`{text}` is not a conda package spec: {cause}"))
            .hint("write it like `make`, `python=3.6` or `cmake>=3.12,<4`")
    })
}

/// The project that a pip requirement names, normalised as the index does.
pub fn pypi_name(requirement: &str) -> String {
    let end = requirement.find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    let name = requirement[..end.unwrap_or(requirement.len())].to_ascii_lowercase();
    name.split(['-', '_', '.']).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")
}

/// Whether `text` starts with a letter or digit, and holds only those and `others`.
pub fn is_word(text: &str, others: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

fn require(holds: bool, message: impl Into<String>) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::input(message)) }
}

fn check_apt(package: &str) -> Result<()> {
    // To apt, a trailing `-` means "remove".
    let is_valid = is_word(package, "+-.:=~") && !package.ends_with('-');
    require(is_valid, format!("`{package}` is not an apt package"))
        .map_err(|error| error.hint("write it like `cmake` or `cmake=3.18.4-2`, one package a string"))
}

pub fn check_pypi(requirement: &str) -> Result<()> {
    let is_file = [".whl", ".zip", ".tar.gz"].iter().any(|suffix| requirement.ends_with(suffix));
    let is_valid = is_word(requirement, "-_.[],<>=!~*+;'\"() ") && !is_file;
    let hint = "write it like `numpy` or `numpy==1.19.5`; options, paths and URLs cannot be pinned";
    require(is_valid, format!("`{requirement}` is not a requirement that an index can serve"))
        .map_err(|error| error.hint(hint))
}

pub fn check_index(address: &str) -> Result<()> {
    let has_scheme = ["https://", "http://", "file://"].iter().any(|scheme| address.starts_with(scheme));
    require(
        has_scheme && !address.contains(char::is_whitespace),
        "this is not an https://, http:// or file:// address",
    )
}

/// The error points at no line, since that would show the login.
pub fn check_no_login(project: &str, index: &str) -> Result<()> {
    let variables = regex::Regex::new(r"\$\{\w+\}(:\$\{\w+\})?@").expect("it is valid");
    let message = format!("the index of `{project}` holds a login, which the lock would publish");
    require(!crate::base::secret::has_login(&variables.replace(index, "")), message)
        .map_err(|error| error.hint("write `${LOGIN}` in its place, and set that variable"))
}

pub fn check_channel(channel: &str) -> Result<()> {
    let is_valid = channel.split('/').all(|name| is_word(name, "-_."));
    require(is_valid, format!("`{channel}` is not a channel's name"))
        .map_err(|error| error.hint("a channel's address belongs in the configuration file, as a mirror"))
}

fn check_prefix(key: &str, specs: &[Text]) -> Result<()> {
    let hint = format!("it becomes /opt/KEY: use up to {MAX_PREFIX_KEY} letters, digits, `-`, `_` and `.`");
    require(is_word(key, "-_.") && key.len() <= MAX_PREFIX_KEY, format!("`{key}` cannot name a prefix"))
        .map_err(|error| error.hint(hint))?;
    require(!specs.is_empty(), format!("the prefix `{key}` lists no package"))
}

fn check_virtual(name: &str) -> Result<()> {
    let known = [ARCHSPEC, "cuda", "glibc", "linux"];
    require(known.contains(&name), format!("unknown virtual package `{name}`"))
        .map_err(|error| error.suggest(name.trim_start_matches('_'), known))
}

pub fn check_variable(name: &str, value: &str) -> Result<()> {
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    require(is_name, format!("`{name}` is not a variable's name"))?;
    require(!value.contains('\0'), format!("the value of `{name}` contains a NUL"))?;
    let lacks_braces = value.split(':').any(|part| part.strip_prefix('$') == Some(name));
    require(!lacks_braces, format!("`${name}` would stay as written"))
        .map_err(|error| error.hint(format!("write `${{{name}}}` for the value that it had before")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_points_at_its_text() {
        let conda = "[conda]\nbase = ['bash']\n";
        for (text, message, marked) in [
            ("imgae = 'x'".to_owned(), "unknown key `imgae`", "imgae"),
            (format!("apt = ['gcc']\n{conda}"), "needs an `image`", "'gcc'"),
            ("image = 'x'\napt = ['-oDebug=1']".into(), "not an apt package", "'-oDebug=1'"),
            ("image = 'x'\napt = ['gcc make']".into(), "not an apt package", "'gcc make'"),
            ("image = 'x'\npypi = ['-e .']".into(), "not a requirement", "'-e .'"),
            ("image = 'x'\npypi = ['a @ file:///a']".into(), "not a requirement", "'a @ file:///a'"),
            (format!("channels = ['http://a.test']\n{conda}"), "channel's name", "'http://a.test'"),
            ("[conda]\n'../etc' = ['bash']".into(), "cannot name a prefix", "'../etc'"),
            ("[conda]\nbase = []".into(), "lists no package", "base"),
            ("[conda]\nbase = ['bash>>=1']".into(), "not a conda package spec", "'bash>>=1'"),
            ("[conda]\nbase = ['other::bash']".into(), "names a channel", "'other::bash'"),
            (format!("{conda}[virtual]\nglbc = '2'"), "unknown virtual package", "glbc"),
            (format!("{conda}[env]\n'A=B' = ''"), "not a variable's name", "'A=B'"),
            (format!("{conda}[env]\nPATH = '/x:$PATH'"), "would stay as written", "PATH"),
            (format!("{conda}[links]\n'opt/x' = '/'"), "not an absolute path", "'opt/x'"),
            (format!("{conda}[links]\n'/a/../../b' = '/'"), "contains `..`", "'/a/../../b'"),
            (format!("{conda}[links]\n'/opt' = '/'"), "would replace /opt/base", "'/opt'"),
            (format!("{conda}[links]\n'/src/x' = '/'"), "would not see", "'/src/x'"),
        ] {
            let error = Definition::parse(&Document::new("t.toml", &text)).unwrap_err();
            assert!(error.message.contains(message), "{text}: {error}");
            assert_eq!(&text[error.place.unwrap().span], marked);
        }
    }

    #[test]
    fn pypi_names_are_normalised() {
        assert_eq!(pypi_name("Ruamel.YAML__clib[x]>=1"), "ruamel-yaml-clib");
    }
}
