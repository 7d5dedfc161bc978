//! A lock: a toolchain definition, and a hash for every byte that the toolchain is made of.

mod compilers;
mod content;
mod scripts;

pub use compilers::Compilers;
pub use content::{AptPin, CondaPin, Content, Origin, Pin, WheelPin};
pub use scripts::{LayerPin, sources};

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::ids::LockId;
use super::project_lock::Request;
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
        content::fits(&content, document).and_then(|()| layers_fit(&content, document)).map_err(|error| {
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

    /// Names all that the script of that index is given: the root, the variables, the sources and its own text.
    pub fn script_inputs(&self, index: usize) -> Digest {
        let mut parts = files(&self.before_script(index), Digest::hex);
        add_variables(&mut parts, self);
        add_sources(&mut parts, self, Digest::hex);
        Digest::of_json(&(parts, &self.definition.run[index].script))
    }
}

fn layers_fit(content: &Content, document: &Document) -> Result<()> {
    for (index, run) in content.definition.run.iter().enumerate() {
        if content.run.get(index).is_none_or(|pin| pin.inputs != content.script_inputs(index)) {
            let flaw = "the lock is stale: this script, or what it is given, has changed since it ran";
            return Err(document.error(run.script.span(), flaw));
        }
    }
    Ok(())
}

/// One walk over a lock gives both its hash and the explanation of that hash.
fn components(content: &Content, show: fn(&Digest) -> String) -> Parts {
    let mut parts = files(content, show);
    add_variables(&mut parts, content);
    add_sources(&mut parts, content, show);
    for (number, run) in (1..).zip(&content.definition.run) {
        let text = run.script.get_ref();
        let start = text.trim_start().lines().next().unwrap_or_default();
        parts.insert(format!("script {number}"), format!("{} {start:.40}", show(&Digest::of(text))));
    }
    parts
}

fn add_sources(parts: &mut Parts, content: &Content, show: fn(&Digest) -> String) {
    for (name, source) in &content.definition.source {
        let Some(pin) = content.source.get(name.get_ref()) else { continue };
        let fetched = pin.commit.clone().or(pin.file.map(|file| show(&file.digest))).unwrap_or_default();
        let kind = if matches!(pin.request, Request::File { unpack: false, .. }) { "file" } else { "folder" };
        let at = source.at.as_ref().unwrap_or(name);
        parts
            .insert(format!("source {name}"), format!("{fetched}, the {kind} {} at {at}", show(&pin.tree.0)));
    }
}

fn add_variables(parts: &mut Parts, content: &Content) {
    for (name, value) in &content.activation {
        parts.insert(format!("activation {name}"), value.clone());
    }
    for (name, value) in &content.definition.env {
        parts.insert(format!("env {name}"), value.get_ref().clone());
    }
}

fn files(content: &Content, show: fn(&Digest) -> String) -> Parts {
    let mut parts = BTreeMap::new();
    if let Some(image) = &content.image {
        parts.insert("image".into(), format!("{} {}", image.platform, show(&image.digest)));
    }
    for pin in &content.apt {
        let name = format!("apt {}:{}", pin.name, pin.architecture);
        let layer = if pin.layer == 0 { String::new() } else { format!(" in layer {}", pin.layer) };
        parts.insert(name, format!("{} {}{layer}", pin.version, show(&pin.sha256)));
    }
    let mut order = Vec::new();
    for (key, pins) in content.all_prefixes() {
        order.push(key);
        parts.extend(
            content.definition.foreign.get(key).map(|subdir| (format!("foreign {key}"), subdir.to_string())),
        );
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
    parts.extend(content.python_path.clone().map(|path| ("pip's PATH".to_owned(), path)));
    for (path, text) in &content.activation_files {
        parts.insert(format!("activation file /{path}"), show(&Digest::of(text)));
    }
    for (path, target) in &content.definition.links {
        parts.insert(format!("link {path}"), target.get_ref().clone());
    }
    for (path, text) in &content.definition.files {
        parts.insert(format!("file {path}"), show(&Digest::of(text.get_ref())));
    }
    for (number, pin) in (1..).zip(&content.run) {
        parts.insert(format!("script {number} result"), show(&pin.sha256));
    }
    parts
}
