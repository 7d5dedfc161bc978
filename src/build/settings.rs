//! How a command wants its jobs to be built.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::shared_cache::SharedResults;
use crate::base::{RelPath, parallel};
use crate::formats::signing::Signers;
use crate::model::dependencies::DependencyPins;
use crate::sandbox::{Limits, RuntimeKind};

/// What a build takes from earlier builds.
#[derive(Clone, Copy, PartialEq)]
pub enum Reuse {
    Results,
    /// `--no-cache`: every job runs, and its result replaces the cached one.
    SourceOnly,
    /// An audit: no result, stamp or source copy is read, and none is written.
    Nothing,
}

pub struct Settings {
    pub reuse: Reuse,
    /// How many jobs may run at once.
    pub parallel: usize,
    pub keep_going: bool,
    /// The runtime that the user asked for. It decides whether results made on a copy of the source count.
    pub runtime: Option<RuntimeKind>,
    /// Jobs run on a remote executor, whose hosts are not known. A job that depends on its host is not cached.
    pub remote: bool,
    /// The GPUs for the steps that ask for some; empty leaves the choice to each step.
    pub gpus: Vec<String>,
    pub limits: Limits,
    /// The output folder, if it is not the default one. Its path holds no symlink.
    pub out: Option<PathBuf>,
    /// Files that are never source, such as a signing key. Their paths hold no symlink.
    pub skip: Vec<PathBuf>,
    /// If set, only these files of the checkout are source.
    pub listed: Option<BTreeSet<RelPath>>,
    /// Jobs with a network may run without a pin, so that `hermetic lock` can record one.
    pub pinning: bool,
    /// Stands in for the pinned dependencies while `hermetic lock` chooses them.
    pub draft_dependencies: Option<BTreeMap<String, DependencyPins>>,
    pub shared_cache: Option<SharedResults>,
    /// If set, a result that came from a shared cache counts only if one of these signed it.
    pub signers: Option<Signers>,
}

impl Settings {
    pub fn new(reuse: Reuse, runtime: Option<RuntimeKind>) -> Self {
        Self {
            reuse,
            parallel: parallel::cores(),
            keep_going: false,
            runtime,
            remote: false,
            gpus: Vec::new(),
            limits: Limits::default(),
            out: None,
            skip: Vec::new(),
            listed: None,
            pinning: false,
            draft_dependencies: None,
            shared_cache: None,
            signers: None,
        }
    }
}
