//! A lock: a toolchain definition, and a hash for every byte that the toolchain is made of.

mod content;
mod identity;
mod packages;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use content::{Content, Origin};
pub use packages::{AptPin, CondaPin, Pin, WheelPin};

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
        Ok(Self { id: LockId(identity::id(&content)), path, content })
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
        identity::components(&self.content, Digest::short)
    }
}
