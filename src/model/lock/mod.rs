//! A lock: a toolchain definition, and a hash for every byte that the toolchain is made of.

mod identity;
mod origin;
mod packages;
mod validate;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml::Spanned;

pub use packages::{AptPin, CondaPin, Pin, WheelPin};

use super::contract::Env;
use super::definition::{Definition, Text, conda_spec};
use super::ids::LockId;
use super::image_ref::ImagePin;
use crate::base::{Digest, Document, IoContext, Result};

const VERSION: u32 = 1;
const HEADING: &str =
    "# Written by `hermetic lock`. After an edit under [definition], run it on this file.\n";

#[derive(Clone, Debug)]
pub struct Lock {
    path: PathBuf,
    content: Content,
    id: LockId,
}

/// The file's own shape.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Content {
    version: u32,
    /// `Definition::request` as it was when the packages were chosen.
    pub request: Digest,
    /// The toolchain has been assembled and started, and its `check` passed.
    pub checked: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<origin::Origin>,
    pub definition: Definition,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<ImagePin>,
    /// What the conda packages' activation scripts set. It is pinned so that no host can change it.
    #[serde(default, skip_serializing_if = "Env::is_empty")]
    pub activation: Env,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub apt: Vec<AptPin>,
    /// By prefix key; the definition holds their order.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub conda: BTreeMap<String, Vec<CondaPin>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pypi: Vec<WheelPin>,
}

impl Lock {
    /// Refuses a lock whose pins do not fit its definition.
    pub fn read(path: &Path) -> Result<Self> {
        let document = Document::read(path)?;
        let content = Content::parse(&document)?;
        validate::fits(&content, &document).map_err(|error| {
            error.hint(format!("run `hermetic lock {}`, which keeps the pins that still fit", path.display()))
        })?;
        Self::new(path, content)
    }

    /// A lock that is, or will be, the file at `path`.
    pub fn new(path: &Path, content: Content) -> Result<Self> {
        let path = std::path::absolute(path).cannot_input("find", path)?;
        Ok(Self { id: LockId(identity::id(&content)), path, content })
    }

    /// Absolute.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file's name, for messages.
    pub fn name(&self) -> impl std::fmt::Display {
        self.path.file_name().unwrap_or_default().display()
    }

    /// The folder from which the path of a local image starts.
    pub fn dir(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn content(&self) -> &Content {
        &self.content
    }

    pub fn id(&self) -> LockId {
        self.id
    }

    /// What `id` is the hash of, in words: two locks' ids differ where these do.
    pub fn components(&self) -> BTreeMap<String, String> {
        identity::components(&self.content, Digest::short)
    }
}

impl Content {
    /// Nothing is pinned yet.
    pub fn new(definition: Definition) -> Self {
        Self {
            version: VERSION,
            request: definition.request(),
            checked: false,
            origin: None,
            definition,
            image: None,
            activation: Env::new(),
            apt: Vec::new(),
            conda: BTreeMap::new(),
            pypi: Vec::new(),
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
        validate::well_formed(&content, document)?;
        Ok(content)
    }

    pub fn to_toml(&self) -> String {
        HEADING.to_owned() + &toml::to_string_pretty(self).expect("a lock has string keys")
    }

    /// Names the root's files, leaving out the variables.
    pub fn files_id(&self) -> Digest {
        identity::files_id(self)
    }

    /// Whether a pin in the prefix `key` is what the conda spec `text` asks for.
    pub fn satisfies(&self, key: &str, text: &Text) -> bool {
        let mut pins = self.conda.get(key).into_iter().flatten();
        conda_spec(text.get_ref()).is_ok_and(|spec| pins.any(|pin| validate::satisfies(pin, &spec)))
    }

    /// Each conda prefix's key and packages, in the definition's order.
    pub fn prefixes(&self) -> impl Iterator<Item = (&str, &[CondaPin])> {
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
