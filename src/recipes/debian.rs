//! Debian packages: a definition and a manifest from a `.buildinfo`, or from the source's `debian/control`.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::checkout::Checkout;
use super::recipe::{Recipe, quoted};
use super::toolchain::text;
use crate::base::{Digest, Document, Error, Result};
use crate::model::Definition;
use crate::model::definition::is_word;

const CONTROL: &str = "debian/control";
const CHANGELOG: &str = "debian/changelog";
/// The variable for dpkg-buildpackage's `--build`.
const KINDS: &str = "DEBIAN_BUILD_KINDS";
/// The one for the entry that a rebuild without a new source adds to the changelog.
const CHANGES: &str = "DEBIAN_BINARY_ONLY_CHANGES";
/// The variables that are taken from a `.buildinfo`. Others, such as `CC`, could run any program.
const VARIABLES: [&str; 5] = ["DEB_BUILD_OPTIONS", "DEB_BUILD_PROFILES", "LANG", "LC_ALL", "LC_COLLATE"];
/// Ubuntu's releases with long support, by the first number of their `base-files`.
const UBUNTU: [(&str, &str); 5] =
    [("9", "16.04"), ("10", "18.04"), ("11", "20.04"), ("12", "22.04"), ("13", "24.04")];

/// How a source package was, or may have been, built.
#[derive(Default)]
pub struct DebianBuild {
    source: String,
    version: String,
    image: String,
    packages: Vec<String>,
    /// It is known from a `.buildinfo`.
    is_exact: bool,
    /// For the step: dpkg's own variables, `KINDS` and `CHANGES`.
    pub env: BTreeMap<String, String>,
    pub epoch: Option<u64>,
    pub build_path: Option<String>,
    /// The packages that it made, by name.
    pub files: BTreeMap<String, Digest>,
    pub guesses: Vec<String>,
}

/// The fields of a file's first paragraph, by their names in lower case, each with its place. A signature is passed over.
fn paragraph(text: &str) -> HashMap<String, (String, Range<usize>)> {
    let start = text.strip_prefix("-----BEGIN PGP SIGNED").and_then(|_| text.find("\n\n")).unwrap_or(0);
    let (mut fields, mut at) = (Vec::<(String, (String, Range<usize>))>::new(), start);
    for line in text[start..].split_inclusive('\n') {
        match (line.split_once(':'), fields.last_mut()) {
            (_, Some(_)) if line.trim().is_empty() => break,
            _ if line.starts_with('#') => {}
            (_, Some((_, (value, _)))) if line.starts_with([' ', '\t']) => {
                *value += &format!("\n{}", line[1..].trim_end())
            }
            (Some((name, value)), _) => {
                fields.push((name.to_ascii_lowercase(), (value.trim().to_owned(), at..at + name.len())))
            }
            (None, _) => {}
        }
        at += line.len();
    }
    fields.into_iter().collect()
}

fn is_version(text: &str) -> bool {
    is_word(text, ".+-:~")
}

impl DebianBuild {
    pub fn of_buildinfo(document: &Document) -> Result<Self> {
        let fields = paragraph(document.text());
        let value = |name: &str| fields.get(name).map_or("", |(value, _)| value.trim());
        let bad = |name: &str, why: &str| match fields.get(&name.to_ascii_lowercase()) {
            Some((_, span)) => document.error(span.clone(), format!("{name} {why}")),
            None => document.error(0..0, format!("this is no .buildinfo: it has no {name}")),
        };
        let source = value("source").split(' ').next().filter(|name| is_word(name, ".+-"));
        let source = source.ok_or_else(|| bad("Source", "is not a package's name"))?.to_owned();
        let version = Some(value("version")).filter(|version| is_version(version));
        let version = version.ok_or_else(|| bad("Version", "is not a version"))?.to_owned();
        let exact = |entry: &str| {
            let (name, version) = entry.trim().strip_suffix(')')?.split_once("(=")?;
            (is_word(name.trim(), ".+-:") && is_version(version.trim()))
                .then(|| format!("{}={}", name.trim(), version.trim()))
        };
        let packages: Option<Vec<_>> = value("installed-build-depends").split(',').map(exact).collect();
        let packages =
            packages.ok_or_else(|| bad("Installed-Build-Depends", "is not a list of `NAME (= VERSION)`"))?;
        if !["", "amd64"].contains(&value("build-architecture")) {
            return Err(bad("Build-Architecture", "is not amd64, on which toolchains run"));
        }
        let mut build = Self { source, version, is_exact: true, ..Self::default() };
        let base =
            packages.iter().find_map(|package| package.strip_prefix("base-files=")).unwrap_or_default();
        let number = base.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
        build.image = match UBUNTU.iter().find(|(first, _)| *first == number) {
            Some((_, release)) if base.contains("ubuntu") => format!("ubuntu:{release}"),
            _ if base.contains("ubuntu") => "ubuntu:latest".to_owned(),
            _ if number.is_empty() => "debian:stable".to_owned(),
            _ => format!("debian:{number}"),
        };
        build.guesses.push(format!("the image is {}, by the version of base-files", build.image));
        for (name, setting) in value("environment").lines().filter_map(|line| line.trim().split_once('=')) {
            let words = setting.trim_matches('"').split(' ').filter(|word| !word.starts_with("parallel="));
            let setting = Vec::from_iter(words).join(" ");
            if name == "SOURCE_DATE_EPOCH" {
                build.epoch = setting.parse().ok();
            } else if !VARIABLES.contains(&name) || !setting.is_empty() && !is_word(&setting, " ._-=+,@") {
                build.guesses.push(format!("the build does not need {name}, which the .buildinfo sets"));
            } else if !setting.is_empty() {
                build.env.insert(name.to_owned(), setting);
            }
        }
        let architectures = || value("architecture").split(' ').filter(|name| *name != "source");
        let has = |is_all| architectures().any(|name| (name == "all") == is_all);
        build.env.extend(
            (has(true) != has(false))
                .then(|| (KINDS.to_owned(), if has(true) { "all" } else { "any" }.to_owned())),
        );
        let changes = Vec::from_iter(
            value("binary-only-changes").lines().map(|line| if line == "." { "" } else { line }),
        );
        if let Some((heading, rest)) = changes.split_first() {
            let is_own = heading.starts_with(&format!("{} ({}) ", build.source, build.version))
                && heading.contains("binary-only=yes");
            if !is_own || !rest.iter().all(|line| line.is_empty() || line.starts_with(' ')) {
                return Err(bad("Binary-Only-Changes", "is not one binary-only entry for this version"));
            }
            build.env.insert(CHANGES.to_owned(), changes.join("\n"));
        }
        build.build_path = Some(value("build-path").to_owned()).filter(|path| !path.is_empty());
        for line in value("checksums-sha256").lines() {
            let (digest, name) = match Vec::from_iter(line.split_whitespace())[..] {
                [digest, _, name] if !name.contains('/') => digest.parse().ok().map(|digest| (digest, name)),
                _ => None,
            }
            .ok_or_else(|| bad("Checksums-Sha256", "is not a list of `HASH SIZE NAME`"))?;
            build.files.extend(is_package(name).then(|| (name.to_owned(), digest)));
        }
        Ok(Self { packages, ..build })
    }

    /// With today's versions of what the source asks for. `None` if it is no Debian source.
    pub fn of_source(checkout: &Checkout) -> Result<Option<Self>> {
        if !checkout.has(CONTROL) {
            return Ok(None);
        }
        let changelog = checkout.text(CHANGELOG);
        let heading = changelog.split_once(')').and_then(|(start, _)| start.split_once('('));
        let heading =
            heading.filter(|(source, version)| is_word(source.trim(), ".+-") && is_version(version));
        let (source, version) = heading
            .ok_or_else(|| Error::input("it does not start with `NAME (VERSION)`").within(CHANGELOG))?;
        let fields = paragraph(&checkout.text(CONTROL));
        let lists = ["build-depends", "build-depends-arch", "build-depends-indep"]
            .iter()
            .filter_map(|name| fields.get(*name));
        let mut packages = Vec::from(["build-essential", "fakeroot"].map(str::to_owned));
        packages.extend(
            lists.flat_map(|(list, _)| list.split(',')).filter_map(|entry| entry.split('|').find_map(wanted)),
        );
        let release =
            version.rsplit_once("deb").and_then(|(_, rest)| rest.split_once('u')?.0.parse::<u8>().ok());
        let image = release.map_or("debian:stable".to_owned(), |release| format!("debian:{release}"));
        Ok(Some(Self {
            guesses: vec![format!(
                "the package was built on {image} as it is today; its .buildinfo has the exact versions"
            )],
            source: source.trim().to_owned(),
            version: version.to_owned(),
            image,
            packages,
            ..Self::default()
        }))
    }

    /// Fails unless this is a build of `source`, or a rebuild of that without a new source.
    pub fn check_is_of(&self, source: &Self) -> Result<()> {
        let rebuild = self.version.strip_prefix(&source.version).and_then(|rest| rest.strip_prefix("+b"));
        let is_rebuild = rebuild.is_some_and(|number| number.parse::<u32>().is_ok());
        if self.source == source.source && (self.version == source.version || is_rebuild) {
            return Ok(());
        }
        let (Self { source: name, version, .. }, own) =
            (self, format!("{} {}", source.source, source.version));
        Err(Error::mismatch(format!("the .buildinfo is of {name} {version}, and {CHANGELOG} of {own}")))
    }

    /// What its definition and its lock are called.
    pub fn name(&self) -> String {
        if self.is_exact {
            format!("{}_{}", self.source, self.version.replace(':', "_"))
        } else {
            self.source.clone()
        }
    }

    pub fn definition(&self) -> String {
        let mut definition = Definition::default();
        definition.image = Some(text(&self.image));
        definition.apt = self.packages.iter().map(|package| text(package)).collect();
        let settings = toml::to_string_pretty(&definition).expect("a definition has string keys");
        format!("# The toolchain of {}. After an edit, run `hermetic lock`.\n{settings}", self.name())
    }

    /// The step leaves its packages as dpkg made them.
    pub fn manifest(&self, checkout: &Checkout, epoch: jiff::Timestamp) -> String {
        let mut recipe = Recipe::new("a Debian package", "", &[]);
        let upstream = self.version.split_once(':').map_or(&self.version[..], |(_, rest)| rest);
        let upstream = upstream.rsplit_once('-').map_or(upstream, |(start, _)| start);
        let folder = quoted(&format!("/tmp/build/{}-{upstream}", self.source));
        recipe.line("# dpkg-buildpackage writes beside the source, and / is read-only.");
        recipe
            .line(format!(r#"[ "$PWD" != /src ] || {{ mkdir /tmp/build; cp -a . {folder}; cd {folder}; }}"#));
        recipe.line("# `hermetic reproduce` takes these two variables from a .buildinfo.");
        recipe.line(format!(r#"[ -z "${CHANGES}" ] || {{ printf '%s\n\n' "${CHANGES}" | cat - {CHANGELOG} >/tmp/log; cp /tmp/log {CHANGELOG}; }}"#));
        recipe.line(format!(
            r#"dpkg-buildpackage --build="${{{KINDS}:-binary}}" --no-sign --jobs-try="$JOBS""#
        ));
        let made = recipe.output_folder(checkout, "packages");
        recipe.line(format!("mkdir {made}; mv ../*deb {made}"));
        recipe.manifest(&self.name(), epoch) + "normalize = false\n"
    }
}

pub fn is_package(name: &str) -> bool {
    [".deb", ".udeb", ".ddeb"].iter().any(|ending| name.ends_with(ending))
}

/// The package in `NAME:any (>= 1) [amd64] <!nocheck>`, if a plain build on amd64 needs it.
fn wanted(entry: &str) -> Option<String> {
    let name =
        entry.trim().split([' ', '\n', '(', '[', '<', ':']).next().filter(|name| is_word(name, ".+-"))?;
    let rest = entry.rsplit(')').next().unwrap_or(entry);
    let lists =
        |open, close| rest.split(open).skip(1).filter_map(move |list: &str| Some(list.split_once(close)?.0));
    let is_ours = |name: &str| ["any", "amd64", "linux-any", "any-amd64", "linux-amd64"].contains(&name);
    let suits = |list: &str| match list.contains('!') {
        true => !list.split_whitespace().any(|name| is_ours(name.trim_start_matches('!'))),
        false => list.split_whitespace().any(is_ours),
    };
    let needs_no_profile = |list: &str| list.split_whitespace().all(|profile| profile.starts_with('!'));
    let profiles = Vec::from_iter(lists('<', '>'));
    (lists('[', ']').all(suits) && (profiles.is_empty() || profiles.into_iter().any(needs_no_profile)))
        .then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::mutate::{Dice, damaged};

    fn sample() -> String {
        let hash = "0".repeat(64);
        format!(
            "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA512\n\nFormat: 1.0\nSource: demo (1:2.0-1)\nArchitecture: amd64\n\
             Version: 1:2.0-1+b1\nBinary-Only-Changes:\n demo (1:2.0-1+b1) sid; binary-only=yes\n .\n   * Again\n\
             Checksums-Sha256:\n {hash} 12 demo_2.0-1+b1_amd64.deb\n {hash} 12 demo.dsc\nBuild-Path: /build/demo-2.0\n\
             Installed-Build-Depends:\n base-files (= 12.4+deb12u5),\n libc6:i386 (= 2.36-9)\nEnvironment:\n CC=\"evil\"\n\
             \x20DEB_BUILD_OPTIONS=\"nocheck parallel=4\"\n SOURCE_DATE_EPOCH=\"1700000000\"\n\n-----BEGIN PGP SIGNATURE-----\n"
        )
    }

    #[test]
    fn a_signed_buildinfo_gives_exact_packages_and_only_harmless_variables() {
        let build = DebianBuild::of_buildinfo(&Document::new("a", &sample().replace('\n', "\r\n"))).unwrap();
        let definition = Definition::parse(&Document::new("b", &build.definition())).unwrap();
        assert_eq!(definition.apt, ["base-files=12.4+deb12u5", "libc6:i386=2.36-9"].map(text));
        assert_eq!((&build.image[..], build.epoch), ("debian:12", Some(1_700_000_000)));
        let changes = "demo (1:2.0-1+b1) sid; binary-only=yes\n\n  * Again";
        assert_eq!(Vec::from_iter(build.env.values()), [changes, "any", "nocheck"]);
        assert_eq!(Vec::from_iter(build.files.keys()), ["demo_2.0-1+b1_amd64.deb"]);
        let source = |version: &str| DebianBuild {
            source: "demo".into(),
            version: version.into(),
            ..DebianBuild::default()
        };
        assert!(
            build.check_is_of(&source("1:2.0-1")).is_ok() && build.check_is_of(&source("1:2.0")).is_err()
        );
        assert!(
            DebianBuild::of_buildinfo(&Document::new(
                "a",
                &sample().replace(" demo (1:2.0-1+b1)", " demo (9)")
            ))
            .is_err()
        );
    }

    #[test]
    fn a_mutated_buildinfo_is_refused_or_gives_a_plain_name() {
        let read = |case| {
            let text = String::from_utf8_lossy(&damaged(&mut Dice(case), sample().as_bytes())).into_owned();
            DebianBuild::of_buildinfo(&Document::new("a", &text)).ok()
        };
        let builds = Vec::from_iter((0..3000).filter_map(read));
        assert!((100..2900).contains(&builds.len()), "{}", builds.len());
        for build in builds {
            assert!(is_word(&build.name(), "._+-~") && build.definition().parse::<toml::Table>().is_ok());
        }
    }

    #[test]
    fn build_dependencies_are_those_of_a_plain_build_on_amd64() {
        let all = "a (>= 1), b:any <!nocheck>, c <stage1>, d [!amd64], e [linux-any] <!x> <y>, f [hurd-any] | g (<< 2)";
        let found = all.split(',').filter_map(|entry| entry.split('|').find_map(wanted));
        assert_eq!(Vec::from_iter(found), ["a", "b", "e", "g"]);
    }
}
