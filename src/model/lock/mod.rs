//! A lock: a toolchain definition, and a hash for every byte that the toolchain is made of.

mod compilers;
mod content;

pub use compilers::Compilers;
pub use content::{AptPin, CondaPin, Content, Origin, Pin, WheelPin};

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::ids::LockId;
use crate::base::{Digest, Document, IoContext, Result};

#[derive(Clone, Debug)]
pub struct Lock {
    path: PathBuf,
    content: Content,
    id: LockId,
}

impl Lock {
    /// Refuses a lock whose pins do not fit its definition.
    pub fn parse(path: &Path, document: &Document) -> Result<Self> {
        let content = Content::parse(document)?;
        content::fits(&content, document).map_err(|error| {
            error.hint(format!("run `hermetic lock {}`, which keeps the pins that still fit", path.display()))
        })?;
        Self::new(path, content)
    }

    /// A lock that is, or will be, the file at `path`.
    pub fn new(path: &Path, content: Content) -> Result<Self> {
        let path = std::path::absolute(path).cannot_input("find", path)?;
        Ok(Self { id: LockId(hash_of(&content)), path, content })
    }

    #[must_use]
    pub fn with_origin(mut self, origin: Option<Origin>) -> Self {
        self.content.origin = origin;
        self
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
        components(&self.content, Digest::short)
    }
}

type Parts = BTreeMap<String, String>;

/// The SHA-256 of the components, with whole hashes, as compact JSON with sorted keys.
fn hash_of(content: &Content) -> Digest {
    Digest::of_json(&components(content, Digest::hex))
}

impl Content {
    /// Names the root's files, leaving out the variables.
    pub fn files_id(&self) -> Digest {
        Digest::of_json(&files(self, Digest::hex))
    }
}

/// One walk over a lock gives both its hash and the explanation of that hash.
fn components(content: &Content, show: fn(&Digest) -> String) -> Parts {
    let mut parts = files(content, show);
    for (name, value) in &content.activation {
        parts.insert(format!("activation {name}"), value.clone());
    }
    for (name, value) in &content.definition.env {
        parts.insert(format!("env {name}"), value.get_ref().clone());
    }
    parts
}

fn files(content: &Content, show: fn(&Digest) -> String) -> Parts {
    let mut parts = BTreeMap::new();
    if let Some(image) = &content.image {
        parts.insert("image".into(), format!("{} {}", image.platform, show(&image.digest)));
    }
    for pin in &content.apt {
        let name = format!("apt {}:{}", pin.name, pin.architecture);
        parts.insert(name, format!("{} {}", pin.version, show(&pin.sha256)));
    }
    let mut order = Vec::new();
    for (key, pins) in content.prefixes() {
        order.push(key);
        for pin in pins {
            let value = format!("{} {} {}", pin.version, pin.build, show(&pin.sha256));
            parts.insert(format!("{key}/{}", pin.name), value);
        }
    }
    if !order.is_empty() {
        parts.insert("prefixes".into(), order.join(" "));
    }
    for (key, line) in content.compilers.lines() {
        parts.insert(format!("compilers {key}"), line);
    }
    for pin in &content.pypi {
        parts.insert(format!("pypi {}", pin.name), format!("{} {}", pin.version, show(&pin.sha256)));
    }
    for (path, target) in &content.definition.links {
        parts.insert(format!("link {path}"), target.get_ref().clone());
    }
    parts
}
