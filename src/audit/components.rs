//! What some jobs are built from besides the checkout, with the package URL of each part.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use crate::base::{Digest, Result};
use crate::dependencies;
use crate::model::dependencies::Package;
use crate::model::lock::Content;
use crate::model::project_lock::Request;
use crate::model::{ImagePin, JobId, LockId, Pin, Reference, SourcePin, TreeId};
use crate::net::fetch::redacted;
use crate::source::{Project, project};

pub struct Components {
    /// What the manifest gives as the licence of the project's own files.
    pub license: Option<String>,
    /// Each lock's parts, by the lock's id.
    pub toolchains: BTreeMap<LockId, Vec<Part>>,
    /// The pinned sources, then the dependencies.
    pub sources: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Image,
    Package,
    Source,
    Dependency,
}

pub struct Part {
    pub kind: Kind,
    pub name: String,
    pub version: String,
    pub purl: String,
    /// Of the file that was downloaded; for a git source, of its tree.
    pub sha256: Digest,
    pub commit: Option<String>,
    pub license: Option<String>,
}

impl Components {
    pub fn of(project: &Project, jobs: &[JobId]) -> Result<Self> {
        let manifest = project::read_manifest(&project.root)?.body;
        let mut toolchains = BTreeMap::new();
        for &id in jobs {
            let lock = project.lock(id)?;
            toolchains.entry(lock.id()).or_insert_with(|| parts(lock.content()));
        }
        let sources = project.sources_of(jobs)?.into_iter().map(|source| {
            let license = manifest.source.get(source.name.as_str()).and_then(|source| source.license.clone());
            Part { license, ..pinned(&source.name, &project.pins.source[&source.name]) }
        });
        let mut sources = Vec::from_iter(sources);
        if jobs.iter().any(|&id| !project.plan.jobs[id].network) {
            for (kind, pins) in &project.pins.dependencies {
                sources.extend(pins.given().filter_map(|package| dependency(kind, package)));
            }
        }
        Ok(Self { toolchains, sources, license: manifest.license })
    }

    /// Each once, however many locks have it; sorted.
    pub fn parts(&self) -> Vec<&Part> {
        let all = self.toolchains.values().flatten().chain(&self.sources);
        all.map(|part| ((&part.purl, part.sha256), part)).collect::<BTreeMap<_, _>>().into_values().collect()
    }
}

impl Part {
    /// The project's own files, whose tree is `tree`.
    pub fn own_source(name: &str, TreeId(tree): TreeId, license: Option<String>) -> Self {
        let part = Self::new("generic", name, &tree.short(), tree, &[("checksum", &tree.to_string())]);
        Self { kind: Kind::Source, license, ..part }
    }

    /// `space` is the package URL's type, with its namespace. `qualifiers` are sorted.
    fn new(space: &str, name: &str, version: &str, sha256: Digest, qualifiers: &[(&str, &str)]) -> Self {
        let qualifiers = qualifiers.iter().filter(|(_, value)| !value.is_empty());
        let qualifiers: Vec<_> = qualifiers.map(|(key, value)| format!("{key}={}", encode(value))).collect();
        let purl = format!("pkg:{space}/{}@{}?{}", encode(name), encode(version), qualifiers.join("&"));
        let purl = purl.trim_end_matches('?').to_owned();
        let (name, version) = (name.to_owned(), version.to_owned());
        Self { kind: Kind::Package, name, version, purl, sha256, commit: None, license: None }
    }
}

fn parts(lock: &Content) -> Vec<Part> {
    let mut parts: Vec<Part> = lock.image.iter().map(image).collect();
    for pin in &lock.apt {
        let space = format!("deb/{}", encode(pin.distro.split('-').next().unwrap_or_default()));
        let qualifiers = [("arch", &pin.architecture[..]), ("distro", &pin.distro)];
        parts.push(Part::new(&space, &pin.name, &pin.version, pin.sha256, &qualifiers));
    }
    for pin in lock.conda.values().flatten() {
        let qualifiers = [
            ("build", &pin.build[..]),
            ("channel", pin.channel.as_str()),
            ("subdir", pin.file.names().next().unwrap_or_default()),
            ("type", if pin.file_name().ends_with(".conda") { "conda" } else { "tar.bz2" }),
        ];
        let part = Part::new("conda", &pin.name, &pin.version, pin.sha256, &qualifiers);
        parts.push(Part { license: pin.license.clone(), ..part });
    }
    for pin in &lock.pypi {
        let name = pin.name.to_lowercase().replace('_', "-");
        let part = Part::new("pypi", &name, &pin.version, pin.sha256, &[("file_name", pin.file_name())]);
        parts.push(Part { license: pin.license.clone(), ..part });
    }
    for (name, pin) in &lock.source {
        let license = lock.definition.source.get(name.as_str()).and_then(|source| source.license.clone());
        parts.push(Part { license, ..pinned(name, pin) });
    }
    parts
}

/// The place of an image on the builder's disk says nothing to anyone else, and is left out.
fn image(pin: &ImagePin) -> Part {
    let (repository, tag) = match &pin.reference {
        Reference::Registry(name) => (format!("{}/{}", name.host, name.repository), name.tag.as_deref()),
        _ => (String::new(), None),
    };
    let name = repository.rsplit_once('/').map_or("image", |(_, name)| name);
    let arch = pin.platform.split('/').nth(1).unwrap_or_default();
    let qualifiers = [("arch", arch), ("repository_url", &repository), ("tag", tag.unwrap_or_default())];
    Part { kind: Kind::Image, ..Part::new("oci", name, &pin.digest.to_string(), pin.digest, &qualifiers) }
}

fn pinned(name: &str, pin: &SourcePin) -> Part {
    let sha256 = pin.file.map_or(pin.tree.0, |file| file.digest);
    let part = match &pin.request {
        Request::Git { url, rev, .. } => {
            let at = format!("git+{}@{}", public(url), pin.commit.as_ref().unwrap_or(rev));
            let version = pin.commit.as_ref().filter(|_| rev == "HEAD").unwrap_or(rev);
            Part::new("generic", name, version, sha256, &[("vcs_url", &at)])
        }
        Request::File { url, .. } => {
            let qualifiers = [("checksum", &sha256.to_string()[..]), ("download_url", &public(url))];
            Part::new("generic", name, &sha256.short(), sha256, &qualifiers)
        }
    };
    Part { kind: Kind::Source, commit: pin.commit.clone(), ..part }
}

fn dependency(kind: &str, package: &Package) -> Option<Part> {
    let sha256 = package.sha256.or(package.tree.map(|tree| tree.0))?;
    let (space, name) = dependencies::purl(kind, package)?;
    let space = Vec::from_iter(space.split('/').map(encode)).join("/");
    let url = package.url.as_deref().map(public).unwrap_or_default();
    let qualifier = match &package.commit {
        Some(commit) => ("vcs_url", format!("git+{url}@{commit}")),
        None if space == "generic" => ("download_url", url),
        None if space == "cargo" => ("repository_url", url),
        None => ("", String::new()),
    };
    let version = Some(&package.version).filter(|version| !version.is_empty()).or(package.rev.as_ref());
    let version = version.cloned().unwrap_or_else(|| sha256.short());
    let part = Part::new(&space, name, &version, sha256, &[(qualifier.0, &qualifier.1)]);
    let (commit, license) = (package.commit.clone(), package.detail("license").map(str::to_owned));
    Some(Part { kind: Kind::Dependency, name: package.name.clone(), commit, license, ..part })
}

fn public(address: &str) -> String {
    match Url::parse(address) {
        Ok(url) if url.has_host() => redacted(&url),
        _ => address.to_owned(),
    }
}

/// Percent-encodes a part of a package URL.
fn encode(text: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~').remove(b':');
    utf8_percent_encode(text, RESERVED).to_string()
}
