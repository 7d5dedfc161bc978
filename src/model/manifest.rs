//! `hermetic.toml` as it is written, with the place of each value that `plan` may refuse.
//!
//! `hermetic schema` is derived from these types, so editors show their doc comments to users.
//! schemars knows neither `Spanned` nor `Digest`: `with` gives it a field's type without them.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value as Json;
use toml::{Spanned, Value};

use super::contract::EPOCHS;
use super::stabilize::Stabilize;
use super::values::Map;
pub use super::values::{Gpu, List, Name, Table, Text};
use super::wheels::Wheels;
use crate::base::{Digest, Document, Result};

pub const FILE: &str = "hermetic.toml";

pub struct Manifest {
    pub document: Document,
    pub body: Body,
}

/// A project's steps, their toolchains and their pinned sources.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[schemars(title = "hermetic.toml")]
pub struct Body {
    /// The version of this format.
    #[serde(rename = "version")]
    #[schemars(extend("const" = 1))]
    _version: Option<u32>,
    /// The default toolchain: a path, or a name in `lockfiles/` here or in a parent folder. `--lock` replaces
    /// it.
    #[schemars(with = "Option<String>")]
    pub lock: Option<Spanned<String>>,
    /// `SOURCE_DATE_EPOCH` and the time of the source's files: a date, or "commit" for the time of the commit.
    #[schemars(extend("default" = "2000-01-01"))]
    pub epoch: Option<Epoch>,
    /// The project's licence, as an SPDX expression, for the SBOM.
    pub license: Option<String>,
    /// Files that name dependencies, such as Cargo.lock. `hermetic lock` pins those, and steps find them offline.
    #[schemars(with = "Vec<String>")]
    pub dependencies: List,
    /// Environment variables for every step.
    #[schemars(with = "Map<Text>")]
    pub env: Table<Spanned<Text>>,
    /// What `--set NAME=VALUE` may change. `{{NAME}}` is the value, and the receipt records it.
    #[schemars(with = "Map<Setting>")]
    pub options: Table<Setting>,
    /// `[variables.AXIS.VALUE]` holds what `{{AXIS.NAME}}` stands for where that axis or option has that
    /// value.
    #[schemars(with = "Map<Map<Map<Text>>>")]
    pub variables: Table<Table<Table<Text>>>,
    /// Repositories and downloads, which `hermetic lock` pins in hermetic.lock.
    #[schemars(with = "Map<Source>")]
    pub source: Table<Source>,
    /// The steps, by name. Each is published in `hermetic-out/NAME`.
    #[schemars(with = "Map<Step>")]
    pub step: Table<Step>,
    /// A Python project's wheels. It stands for the steps and toolchains that build, repair and test them.
    #[schemars(with = "Option<Wheels>")]
    pub wheels: Option<Spanned<Wheels>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Source {
    /// A git repository's address. Give this or `url`.
    #[schemars(with = "Option<String>")]
    pub git: Option<Spanned<String>>,
    /// With `git`: a branch, a tag or a commit.
    #[schemars(with = "Option<String>", extend("default" = "HEAD"))]
    pub rev: Option<Spanned<String>>,
    /// With `git`: whether to fetch its submodules, nested ones too; or the paths of those to fetch.
    #[schemars(extend("default" = true))]
    pub submodules: Option<Submodules>,
    /// With `git`: let every step clone this address offline, up to the pinned commit.
    #[serde(default)]
    pub history: bool,
    /// A file's address. Give this or `git`.
    #[schemars(with = "Option<String>")]
    pub url: Option<Spanned<String>>,
    /// With `url`: the hash that the file must have.
    #[schemars(with = "Option<String>", pattern("^(sha256:)?[0-9a-fA-F]{64}$"))]
    pub sha256: Option<Digest>,
    /// With `url`: unpack it as a tar or zip archive. By default its name decides.
    pub unpack: Option<bool>,
    /// With `url`: how many leading folders to drop from each path in the archive.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schemars(extend("default" = 0))]
    pub strip_components: usize,
    /// Other addresses of the same content.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub mirrors: List,
    /// Where it appears in the source tree. By default, at the source's name.
    #[schemars(with = "Option<String>")]
    pub at: Option<Spanned<String>>,
    /// Its licence, as an SPDX expression, for the SBOM.
    pub license: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Step {
    /// The commands, run by `/bin/sh -e` in `/src`.
    #[schemars(with = "String")]
    pub run: Spanned<String>,
    /// This step's own toolchain, which `--lock` does not replace.
    #[schemars(with = "Option<String>")]
    pub lock: Option<Spanned<String>>,
    /// Patterns for the source files that the step sees; `!` excludes. By default, all of them.
    #[schemars(with = "Option<Vec<String>>")]
    pub inputs: Option<List>,
    /// Patterns for the files to keep; `!` excludes. One that matches nothing fails the step.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub outputs: List,
    /// Like `outputs`, but they may match nothing.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub optional_outputs: List,
    /// Environment variables for this step.
    #[serde(default)]
    #[schemars(with = "Map<Text>")]
    pub env: Table<Spanned<Text>>,
    /// Steps whose outputs appear, read-only, at `/in/STEP`.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub needs: List,
    /// Axes and their values. Each combination is a job, in which `{{AXIS}}` and `$MATRIX_AXIS` are its
    /// value.
    #[serde(default)]
    #[schemars(with = "Map<Vec<Text>>")]
    pub matrix: Table<Vec<Spanned<Text>>>,
    /// Combinations to leave out, each a table of axes and values.
    #[serde(default)]
    #[schemars(with = "Vec<Map<Text>>")]
    pub exclude: Vec<Spanned<Table<Spanned<Text>>>>,
    /// Absolute paths of folders that are kept between runs, such as `/ccache`.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub caches: List,
    /// `true` for the machine's GPUs, or a list of indexes, UUIDs or CDI names.
    #[serde(default)]
    #[schemars(extend("default" = false))]
    pub gpu: Gpu,
    /// The longest that one try may take: seconds, or text such as "1h 30m".
    pub timeout: Option<Timeout>,
    /// How many more tries a failed job gets, each in a clean sandbox.
    #[serde(default)]
    pub retries: u8,
    /// Whether it is built when no step is named.
    #[serde(default = "yes")]
    pub default: bool,
    /// Take times, owners and order out of the archives among the outputs.
    #[serde(default = "yes")]
    pub normalize: bool,
    /// Keep nvcc's process id and file times out of what it compiles.
    #[serde(default = "yes")]
    pub deterministic_nvcc: bool,
    /// Cache each call of gcc, clang and nvcc, so that an edit costs only the compiles that it reaches.
    #[serde(default = "yes")]
    pub compile_cache: bool,
    /// Facts of the host that the step's programs see fixed. `hermetic check --fix` writes this.
    #[serde(default)]
    pub stabilize: Vec<Stabilize>,
    /// The result depends on this machine's processor, which becomes part of the cache key.
    #[serde(default)]
    pub host_specific: bool,
    /// Let the step use the network. `hermetic lock` pins its inputs and outputs, and any other result is
    /// refused.
    #[serde(default)]
    pub network: bool,
    /// Variables that the step gets from the caller's environment. Their values are masked in the log, and an
    /// output that holds one fails the step.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub secrets: List,
    /// With `false`, other steps may need its outputs, and they are not released.
    #[serde(default = "yes")]
    pub publish: bool,
    /// Set `$GIT_COMMIT` and `$GIT_DESCRIBE`: `true` for the project's repository, or the name of a git
    /// source.
    #[schemars(with = "Option<GitInfo>", extend("default" = false))]
    pub git_info: Option<Spanned<GitInfo>>,
    /// Give the step a small `.git`, with the commit, its tag and its files.
    #[serde(default)]
    pub git: bool,
}

impl Step {
    /// With every other key at its default.
    pub fn new(run: Spanned<String>) -> Self {
        Self { run, ..toml::from_str("run = ''").expect("a step needs no other key") }
    }
}

pub(super) fn is_zero(number: &usize) -> bool {
    *number == 0
}

fn yes() -> bool {
    true
}

impl Manifest {
    /// Bad input at `span`.
    pub fn error(&self, span: std::ops::Range<usize>, message: impl Into<String>) -> crate::base::Error {
        self.document.error(span, message)
    }

    pub fn parse(document: Document) -> Result<Self> {
        document.require_version(1)?;
        Ok(Self { body: document.parse()?, document })
    }
}

/// An option: its default alone, or a table that also limits its values.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, remote = "Self")]
#[schemars(extend("type" = ["object", "string", "integer", "boolean"]))]
pub struct Setting {
    /// The value without `--set`.
    pub default: Text,
    /// The only values that it may have.
    pub values: Option<Vec<Text>>,
}

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct DefaultOrTable;
        impl<'de> Visitor<'de> for DefaultOrTable {
            type Value = Setting;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a default in quotes, or a table with `default` and `values`")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Setting, E> {
                Ok(Setting { default: Text(text.to_owned()), values: None })
            }

            fn visit_i64<E: Error>(self, number: i64) -> Result<Setting, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_bool<E: Error>(self, flag: bool) -> Result<Setting, E> {
                let values = Some(vec![Text(true.to_string()), Text(false.to_string())]);
                Ok(Setting { default: Text(flag.to_string()), values })
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Setting, A::Error> {
                Setting::deserialize(MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_any(DefaultOrTable)
    }
}

/// All of a git source's submodules, none, or those at these paths.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(with = "Json", extend("type" = ["boolean", "array"], "items" = { "type": "string" }))]
pub enum Submodules {
    All(bool),
    Only(List),
}

impl<'de> Deserialize<'de> for Submodules {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct FlagOrList;
        impl<'de> Visitor<'de> for FlagOrList {
            type Value = Submodules;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("true, false or a list of paths")
            }

            fn visit_bool<E: Error>(self, all: bool) -> Result<Submodules, E> {
                Ok(Submodules::All(all))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, paths: A) -> Result<Submodules, A::Error> {
                List::deserialize(SeqAccessDeserializer::new(paths)).map(Submodules::Only)
            }
        }
        deserializer.deserialize_any(FlagOrList)
    }
}

/// Seconds, or text such as "1h 30m".
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(try_from = "Json", extend("type" = ["integer", "string"], "minimum" = 1, "pattern" = "[0-9]"))]
pub struct Timeout(pub Duration);

impl TryFrom<Value> for Timeout {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, &'static str> {
        let time = match value {
            Value::Integer(seconds) => Some(jiff::SignedDuration::from_secs(seconds)),
            Value::String(text) => text.parse().ok(),
            _ => None,
        };
        let time = time.filter(|time| time.is_positive() && time.as_hours() < 24 * 365);
        time.map(|time| Self(time.unsigned_abs()))
            .ok_or("expected a time under a year, such as 90, \"90s\" or \"1h 30m\"")
    }
}

/// A date such as "2026-12-01", or "commit".
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(try_from = "Json", extend("type" = "string", "pattern" = r"^(commit$|\d{4}-\d\d-\d\d)"))]
pub enum Epoch {
    Seconds(u64),
    Commit,
}

impl TryFrom<Value> for Epoch {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, &'static str> {
        let text = match value {
            Value::String(text) if text == "commit" => return Ok(Self::Commit),
            Value::String(text) => text,
            Value::Datetime(date) => date.to_string(),
            _ => String::new(),
        };
        let time = if text.len() == "YYYY-MM-DD".len() { text + "T00:00:00Z" } else { text };
        let time: jiff::Timestamp = time.parse().map_err(|_| {
            "expected a date such as \"2026-12-01\", a time such as \"2026-12-01T09:30:00Z\", or \"commit\""
        })?;
        let seconds = u64::try_from(time.as_second()).ok().filter(|seconds| EPOCHS.contains(seconds));
        seconds.map(Self::Seconds).ok_or("archives can hold only the dates from 1980-01-02 to 2106-02-07")
    }
}

/// The repository that a step's `$GIT_COMMIT` and `$GIT_DESCRIBE` describe.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(try_from = "Json", extend("type" = ["boolean", "string"]))]
pub enum GitInfo {
    Nobody,
    Project,
    Source(String),
}

impl TryFrom<Value> for GitInfo {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, &'static str> {
        match value {
            Value::Boolean(false) => Ok(Self::Nobody),
            Value::Boolean(true) => Ok(Self::Project),
            Value::String(name) => Ok(Self::Source(name)),
            _ => Err("expected true for the project's own repository, or the name of a git source"),
        }
    }
}
