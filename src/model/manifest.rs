//! `hermetic.toml` as it is written, with the place of each value that `plan` may refuse.

mod value;

use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

pub use value::{GitInfo, Gpu, Setting, Text, Timeout};

use crate::base::{Digest, Document, Result};

pub const FILE: &str = "hermetic.toml";

pub type Name = Spanned<String>;
/// In the order written.
pub type Table<T> = IndexMap<Name, T>;
pub type List = Vec<Spanned<String>>;

pub struct Manifest {
    pub document: Document,
    pub body: Body,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Body {
    /// Read by `Manifest::parse`, before the rest.
    #[serde(rename = "version")]
    _version: Option<u32>,
    pub lock: Option<Spanned<String>>,
    /// Of the project's own files, for the SBOM.
    pub license: Option<String>,
    #[serde(default)]
    pub env: Table<Spanned<Text>>,
    #[serde(default)]
    pub options: Table<Setting>,
    /// Axis or option, then one of its values, then that value's variables.
    #[serde(default)]
    pub variables: Table<Table<Table<Text>>>,
    #[serde(default)]
    pub source: Table<Source>,
    #[serde(default)]
    pub step: Table<Step>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Source {
    pub git: Option<Spanned<String>>,
    pub rev: Option<Spanned<String>>,
    pub submodules: Option<bool>,
    pub url: Option<Spanned<String>>,
    pub sha256: Option<Digest>,
    pub unpack: Option<bool>,
    #[serde(default)]
    pub strip_components: usize,
    #[serde(default)]
    pub mirrors: List,
    pub at: Option<Spanned<String>>,
    /// For the SBOM.
    pub license: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Step {
    pub run: Spanned<String>,
    pub lock: Option<Spanned<String>>,
    pub inputs: Option<List>,
    #[serde(default)]
    pub outputs: List,
    #[serde(default)]
    pub optional_outputs: List,
    #[serde(default)]
    pub env: Table<Spanned<Text>>,
    #[serde(default)]
    pub needs: List,
    #[serde(default)]
    pub matrix: Table<Vec<Spanned<Text>>>,
    #[serde(default)]
    pub exclude: Vec<Spanned<Table<Spanned<Text>>>>,
    #[serde(default)]
    pub caches: List,
    #[serde(default)]
    pub gpu: Gpu,
    pub timeout: Option<Timeout>,
    #[serde(default)]
    pub retries: u8,
    #[serde(default = "yes")]
    pub default: bool,
    #[serde(default = "yes")]
    pub normalize: bool,
    #[serde(default = "yes")]
    pub deterministic_nvcc: bool,
    #[serde(default)]
    pub host_specific: bool,
    #[serde(default)]
    pub network: bool,
    pub git_info: Option<Spanned<GitInfo>>,
}

fn yes() -> bool {
    true
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(Document::read(path)?)
    }

    pub fn parse(document: Document) -> Result<Self> {
        document.require_version(1)?;
        Ok(Self { body: document.parse()?, document })
    }
}
