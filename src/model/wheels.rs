//! The manifest's `[wheels]` table as it is written, and what `hermetic.lock` records of it.
//!
//! `hermetic schema` is derived from `Wheels`, so editors show its doc comments to users.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::stabilize::Stabilize;
use super::values::{Gpu, List, Map, Table, Text};
use crate::base::Digest;

/// The steps that the table stands for.
pub const BUILD: &str = "wheel-build";
pub const REPAIR: &str = "wheel-repair";
pub const TEST: &str = "wheel-test";
pub const SDIST: &str = "sdist";
/// Where their locks are, from the manifest's folder.
pub const LOCKS_FOLDER: &str = "lockfiles/wheels/";

/// Wheels for each combination of Python, platform, CUDA and build requirements.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case", remote = "Self")]
pub struct Wheels {
    /// Versions such as "3.12". "3.11-abi3" is one wheel for that Python and later ones.
    #[schemars(with = "Vec<Text>")]
    pub python: Vec<Spanned<Text>>,
    /// Of `manylinux_2_28_x86_64`, `manylinux_2_28_aarch64` and `win_amd64`. By default, the first.
    #[schemars(with = "Vec<Text>")]
    pub platforms: Vec<Spanned<Text>>,
    /// Versions such as "12.8", or "cpu" for a wheel without CUDA.
    #[schemars(with = "Vec<Text>")]
    pub cuda: Vec<Spanned<Text>>,
    /// Compute capabilities such as "8.0" or "9.0+PTX", given to torch, CMake and nvcc.
    #[schemars(with = "Vec<Text>")]
    pub cuda_archs: Vec<Spanned<Text>>,
    /// Build requirements, each with the versions to build against.
    #[schemars(with = "Map<Vec<Text>>")]
    pub requires: Table<Vec<Spanned<Text>>>,
    /// Packages that come only from an index of their own. `{{cuda.tag}}` is 128 for CUDA 12.8.
    #[schemars(with = "Map<String>")]
    pub index: Table<Spanned<String>>,
    /// Combinations to leave out, each a table of `python`, `platform`, `cuda` or a requirement, and values.
    #[schemars(with = "Vec<Map<Text>>")]
    pub exclude: Vec<Spanned<Table<Spanned<Text>>>>,
    /// Patterns for the shared libraries that are left to the user's machine, and not vendored.
    #[schemars(with = "Vec<String>")]
    pub exclude_libs: List,
    /// A shell command that tests the installed wheel.
    #[schemars(with = "Option<String>")]
    pub test: Option<Spanned<String>>,
    /// Python packages that the test needs, beside the wheel's dependencies.
    #[schemars(with = "Vec<String>")]
    pub test_requires: List,
    /// `true` to test with the machine's GPUs, or a list of indexes, UUIDs or CDI names.
    #[schemars(extend("default" = false))]
    pub gpu: Gpu,
    /// The Debian or Ubuntu image that Wine is installed on, to test Windows wheels.
    #[schemars(with = "Option<String>", extend("default" = "debian:13"))]
    pub wine_image: Option<Spanned<String>>,
    /// The folder that has pyproject.toml or setup.py, if that is not the manifest's.
    #[schemars(with = "Option<String>")]
    pub folder: Option<Spanned<String>>,
    /// Further build requirements or limits on them, such as "numpy<2".
    #[schemars(with = "Vec<String>")]
    pub pypi: List,
    /// conda packages to link against, beside those that the project names. `!NAME` leaves one of those out.
    #[schemars(with = "Vec<String>")]
    pub libraries: List,
    /// conda packages that the build runs, beside those that the project names. `!NAME` leaves one of those out.
    #[schemars(with = "Vec<String>")]
    pub tools: List,
    /// Settings for the build's back end, each as `NAME=VALUE`.
    #[schemars(with = "Vec<String>")]
    pub config_settings: List,
    /// Environment variables for the build and the test.
    #[schemars(with = "Map<Text>")]
    pub env: Table<Spanned<Text>>,
    /// Steps whose outputs the build finds, read-only, at `/in/STEP`.
    #[schemars(with = "Vec<String>")]
    pub needs: List,
    /// Facts of the host that the build's programs see fixed. `hermetic check --fix` writes this.
    pub stabilize: Vec<Stabilize>,
}

super::values::only_from_table!(Wheels);

/// What `hermetic lock` found in the project, and made for the table.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct WheelsPin {
    /// A hash of the project's `[build-system]`, and of the table's keys that shape toolchains.
    pub request: Digest,
    /// They join the manifest's `dependencies`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependencies: Vec<String>,
    /// The build takes its version from git.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub git: bool,
    /// It would, but there was no commit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_commit: bool,
    /// The build calls nvcc itself, and not through torch or CMake.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub calls_nvcc: bool,
    /// The hash of the definition in each lock, by the lock's path.
    pub toolchains: BTreeMap<String, Digest>,
    /// By variant.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub asked: BTreeMap<String, Asked>,
}

/// The requirements that a back end names only when it is run.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Asked {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub build: BTreeSet<String>,
    /// The wheel's dependencies, for the test.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub run: BTreeSet<String>,
}
