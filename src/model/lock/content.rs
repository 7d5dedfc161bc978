//! What a lock file holds, and what it must satisfy beyond its syntax. A file is pinned by name, size and
//! hash, and never by address.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use rattler_conda_types::{MatchSpec, Version};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::compilers::Compilers;
use super::scripts::{self, LayerPin, bare};
use crate::base::{Blob, Digest, Document, Error, RelPath, Result};
use crate::model::definition::{self, Text, conda_spec, is_word};
use crate::model::image_ref::{ImagePin, Reference};
use crate::model::manifest::is_zero;
use crate::model::{Definition, Env, SourcePin};

const VERSION: u32 = 1;
const HEADING: &str =
    "# Written by `hermetic lock`. After an edit under [definition], run it on this file.\n";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Content {
    version: u32,
    /// `Definition::request` as it was when the packages were chosen.
    pub request: Digest,
    /// A hash of what the files of the definition's `requirements` asked for then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requirements: Option<Digest>,
    /// Those files said where to fetch, so a wheel may differ from the default index's of that version.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub indexes: bool,
    /// The definition's `PATH`, on which the Python for the wheels was sought. Locks of 0.1.0 did not heed it.
    #[serde(rename = "python-path", skip_serializing_if = "Option::is_none")]
    pub python_path: Option<String>,
    /// The toolchain has been assembled and started, and its `check` passed.
    pub checked: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    pub definition: Definition,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<ImagePin>,
    /// What the conda packages' activation scripts set. It is pinned so that no host can change it.
    #[serde(default, skip_serializing_if = "Env::is_empty")]
    pub activation: Env,
    /// The text files that those scripts wrote, by path.
    #[serde(rename = "activation-files", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub activation_files: BTreeMap<RelPath, String>,
    #[serde(default, skip_serializing_if = "Compilers::is_empty")]
    pub compilers: Compilers,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub apt: Vec<AptPin>,
    /// By prefix key; the definition holds their order.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub conda: BTreeMap<String, Vec<CondaPin>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pypi: Vec<WheelPin>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub source: BTreeMap<String, SourcePin>,
    /// What each of the definition's scripts made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub run: Vec<LayerPin>,
}

/// The definition file that a lock was made from. A lock records it only if it is not at a usual place, or if
/// the definition inside the lock was edited.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// From the lock's folder.
    pub path: PathBuf,
    /// What the file said when the lock's own definition was edited away from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub was: Option<Digest>,
}

impl Content {
    /// Nothing is pinned yet.
    pub fn new(definition: Definition) -> Self {
        Self {
            version: VERSION,
            request: definition.request(),
            requirements: None,
            indexes: false,
            python_path: None,
            checked: false,
            origin: None,
            definition,
            image: None,
            activation: Env::new(),
            activation_files: BTreeMap::new(),
            compilers: Compilers::default(),
            apt: Vec::new(),
            conda: BTreeMap::new(),
            pypi: Vec::new(),
            source: BTreeMap::new(),
            run: Vec::new(),
        }
    }

    /// The pins need not fit the definition.
    pub fn parse(document: &Document) -> Result<Self> {
        let parsed = document.parse::<Self>();
        if !parsed.as_ref().is_ok_and(|content| content.version == VERSION) {
            refuse_other_formats(document)?;
        }
        let content = parsed?;
        content.definition.validate(document)?;
        well_formed(&content, document)?;
        Ok(content)
    }

    pub fn to_toml(&self) -> String {
        HEADING.to_owned() + &toml::to_string_pretty(self).expect("a lock has string keys")
    }

    /// Whether a pin in the prefix `key` is what the conda spec `text` asks for.
    pub fn satisfies(&self, key: &str, text: &Text) -> bool {
        let (channel, _) = crate::model::definition::split_channel(text.get_ref());
        let pins = self.conda.get(key).into_iter().flatten();
        let mut pins = pins.filter(|pin| channel.is_none_or(|name| pin.channel.as_str() == name));
        conda_spec(text.get_ref()).is_ok_and(|spec| pins.any(|pin| satisfies(pin, &spec)))
    }

    /// The size of the conda packages and wheels together.
    pub fn package_bytes(&self) -> u64 {
        let sizes =
            self.conda.values().flatten().map(|pin| pin.size).chain(self.pypi.iter().map(|pin| pin.size));
        sizes.fold(0, u64::saturating_add)
    }

    /// The apt packages by layer, the lowest first.
    pub fn apt_layers(&self) -> Vec<Vec<AptPin>> {
        let mut layers = BTreeMap::<usize, Vec<AptPin>>::new();
        self.apt.iter().for_each(|pin| layers.entry(pin.layer).or_default().push(pin.clone()));
        layers.into_values().collect()
    }

    /// The toolchain as the script of that index finds it.
    #[must_use]
    pub fn before_script(&self, index: usize) -> Self {
        let mut before = self.clone();
        before.run.truncate(index);
        before
    }

    /// Those of `all_prefixes` whose programs and libraries are for this machine.
    pub fn prefixes(&self) -> impl Iterator<Item = (&str, &[CondaPin])> {
        self.all_prefixes().filter(|(key, _)| !self.definition.foreign.contains_key(*key))
    }

    /// Each conda prefix's key and packages, in the definition's order.
    pub fn all_prefixes(&self) -> impl Iterator<Item = (&str, &[CondaPin])> {
        let keys = self.definition.conda.keys();
        keys.filter_map(|key| self.conda.get_key_value(key.get_ref()))
            .map(|(key, pins)| (&key[..], &pins[..]))
    }
}

/// A later format's keys are unknown, and its version explains that better than they do.
fn refuse_other_formats(document: &Document) -> Result<()> {
    #[derive(Deserialize)]
    struct Head {
        version: Option<Spanned<u32>>,
    }
    match document.parse::<Head>()?.version {
        None => Err(document
            .error(0..0, "this is not a toolchain lock: it has no `version`")
            .hint("`hermetic lock DEFINITION` makes a lock from a definition")),
        Some(version) if *version.get_ref() != VERSION => Err(document
            .error(version.span(), format!("this hermetic reads locks of version {VERSION}, not {version}"))
            .hint("upgrade hermetic")),
        Some(_) => Ok(()),
    }
}

/// Names go into addresses and file names, and each is a key of the lock's identity.
fn well_formed(content: &Content, document: &Document) -> Result<()> {
    let mut seen = HashSet::new();
    let mut check = |key: String, name: &str, pin: &dyn Pin, suffixes: &[&str]| {
        let file = pin.file().as_str();
        let plain = |text: &str| is_word(text.trim_start_matches('_'), "-_.+~!%:=");
        let flaw = if !plain(name) {
            format!("`{name}` is not a package's name")
        } else if !pin.file().names().all(plain) || !suffixes.iter().any(|suffix| file.ends_with(suffix)) {
            format!("`{file}` is not the name of a {} file", suffixes.join(" or "))
        } else if !seen.insert(key) {
            format!("`{name}` is pinned twice")
        } else {
            return Ok(());
        };
        Err(at_last(document, file, Error::input(flaw)))
    };
    for pin in &content.apt {
        check(format!("apt {}:{}", pin.name, pin.architecture), &pin.name, pin, &[".deb"])?;
    }
    for pin in &content.pypi {
        check(format!("pypi {}", pin.name), &pin.name, pin, &[".whl"])?;
        if !is_word(&pin.version, "-_.+!") {
            return Err(at_last(document, &pin.version, Error::input("this is not a wheel's version")));
        }
    }
    for (key, pins) in &content.conda {
        for pin in pins {
            check(format!("{key}/{}", pin.name), &pin.name, pin, &[".conda", ".tar.bz2"])?;
            let channel = pin.channel.as_str();
            definition::check_channel(channel).map_err(|error| at_last(document, channel, error))?;
        }
    }
    for (name, value) in &content.activation {
        definition::check_variable(name, value).map_err(|error| at_last(document, name, error))?;
    }
    Ok(())
}

/// Whether the pins answer the definition, as far as can be told without a solver.
pub fn fits(content: &Content, document: &Document) -> Result<()> {
    let definition = &content.definition;
    let stale = |flaw: String| Error::input(format!("the lock is stale: {flaw}"));
    match (&definition.image, &content.image) {
        (Some(image), None) => {
            return Err(stale("this image is not pinned".into()).at(document.place(image.span())));
        }
        (None, Some(_)) => {
            return Err(at_last(document, "[image]", stale("its definition names no image".into())));
        }
        (Some(image), Some(pin)) => {
            let asked: Reference = image.get_ref().parse()?;
            if asked != pin.reference {
                let error = stale(format!("the pinned image is {}", pin.reference));
                return Err(error.at(document.place(image.span())));
            }
        }
        (None, None) => {}
    }
    for (key, specs) in &definition.conda {
        if let Some(text) = specs.iter().find(|text| !content.satisfies(key.get_ref(), text)) {
            return Err(stale(format!("no pin satisfies `{text}`")).at(document.place(text.span())));
        }
    }
    if let Some(key) = content.conda.keys().find(|key| !definition.conda.contains_key(key.as_str())) {
        let error = stale(format!("its definition has no prefix `{key}`"));
        return Err(at_last(document, &format!("conda.{key}"), error));
    }
    let sources = scripts::sources(definition, document)?;
    for source in &sources {
        if content.source.get(&source.name).is_none_or(|pin| pin.request != source.request) {
            return Err(stale(format!("the source `{}` is not pinned", source.name)).at(source.place.clone()));
        }
    }
    if let Some(name) = content.source.keys().find(|name| !definition.source.contains_key(name.as_str())) {
        let error = stale(format!("its definition has no source `{name}`"));
        return Err(at_last(document, &format!("source.{name}"), error));
    }
    if content.run.len() > definition.run.len() {
        return Err(at_last(document, "[[run]]", stale("it pins more layers than it has scripts".into())));
    }
    if content.request != definition.request() {
        let error = stale("its definition has changed since the packages were chosen".into());
        return Err(at_last(document, &content.request.hex(), error));
    }
    Ok(())
}

fn satisfies(pin: &CondaPin, spec: &MatchSpec) -> bool {
    let version = || pin.version.parse::<Version>().ok();
    spec.name.as_exact().is_some_and(|name| name.as_normalized() == pin.name)
        && spec.version.as_ref().is_none_or(|wanted| version().is_some_and(|found| wanted.matches(&found)))
        && spec.build.as_ref().is_none_or(|wanted| wanted.matches(&pin.build))
}

/// Pins carry no spans, which would slow every build for the sake of a rare error.
fn at_last(document: &Document, text: &str, error: Error) -> Error {
    error.at(document.place(document.text().rfind(text).map_or(0..0, |start| start..start + text.len())))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CondaPin {
    pub name: String,
    pub version: String,
    pub build: String,
    pub channel: RelPath,
    /// From the channel's root, such as `linux-64/make-4.4.1-hb9d3cd8_2.conda`.
    pub file: RelPath,
    pub size: u64,
    #[serde(serialize_with = "bare")]
    pub sha256: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub license: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AptPin {
    pub name: String,
    pub version: String,
    pub architecture: String,
    /// The image's `ID` and `VERSION_ID`, such as `debian-11`.
    pub distro: String,
    /// The packages of one layer are installed together, after those of the lower layers.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub layer: usize,
    /// From the archive's root, such as `pool/main/m/make-dfsg/make_4.3-4.1_amd64.deb`.
    pub file: RelPath,
    pub size: u64,
    #[serde(serialize_with = "bare")]
    pub sha256: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WheelPin {
    pub name: String,
    pub version: String,
    pub file: RelPath,
    pub size: u64,
    #[serde(serialize_with = "bare")]
    pub sha256: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub license: Option<String>,
}

/// What the three kinds of pin have in common.
pub trait Pin {
    fn file(&self) -> &RelPath;

    fn blob(&self) -> Blob;

    fn file_name(&self) -> &str {
        self.file().names().next_back().expect("a path has a name")
    }
}

macro_rules! impl_pin {
    ($($kind:ty),*) => {$(
        impl Pin for $kind {
            fn file(&self) -> &RelPath {
                &self.file
            }

            fn blob(&self) -> Blob {
                Blob { digest: self.sha256, size: self.size }
            }
        }
    )*};
}

impl_pin!(CondaPin, AptPin, WheelPin);
