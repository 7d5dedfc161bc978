//! `sources.json`: what the receipt's source and toolchain digests stand for.
//!
//! It proves nothing. It says which files to rebuild from, and names what differs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::{Digest, Error, Result, json};
use crate::model::output_names::SOURCES;
use crate::model::{Artifact, JobId, Listing, Lock, LockId, Tree, TreeId, receipt};
use crate::source::Project;

const FORMAT: &str = "hermetic-sources";
const VERSION: u32 = 1;

pub struct SourceList {
    /// The components of each lock, by its id.
    pub toolchains: BTreeMap<LockId, BTreeMap<String, String>>,
    /// Every file of the checkout that some job has.
    pub files: Listing,
}

/// The trees and locks that a list is made from. Comparing these is much cheaper than making the list.
#[derive(Default)]
pub struct Origins {
    checkouts: BTreeMap<TreeId, Arc<Tree>>,
    locks: BTreeMap<LockId, Arc<Lock>>,
}

impl Origins {
    pub fn add(&mut self, project: &Project, id: JobId, checkout: Arc<Tree>) -> Result<()> {
        let lock = project.lock(id)?;
        self.locks.insert(lock.id(), lock);
        self.checkouts.insert(checkout.id(), checkout);
        Ok(())
    }

    /// Origins with one id give one list.
    pub fn id(&self) -> Digest {
        Digest::of(format!("{VERSION} {:?} {:?}", self.checkouts.keys(), self.locks.keys()))
    }

    pub fn list(&self) -> SourceList {
        SourceList {
            toolchains: self.locks.iter().map(|(id, lock)| (*id, lock.components())).collect(),
            files: self.checkouts.values().flat_map(|tree| tree.listing()).collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Shape {
    format: String,
    version: u32,
    toolchains: BTreeMap<LockId, BTreeMap<String, String>>,
    files: Vec<Artifact>,
}

impl SourceList {
    /// `None` if `folder` has no list.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(SOURCES);
        if !path.exists() {
            return Ok(None);
        }
        let bytes = crate::base::read_at_most(&path, receipt::MAX_BYTES)?;
        Self::parse(&bytes).map(Some).map_err(|error| error.within(path.display()))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let shape: Shape = json::parse_versioned(bytes, "source listing", FORMAT, VERSION)?;
        let count = shape.files.len();
        let files: Listing = shape.files.into_iter().map(|file| (file.path, file.leaf)).collect();
        if files.len() != count {
            return Err(Error::input("a file is listed twice"));
        }
        Ok(Self { toolchains: shape.toolchains, files })
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let files = self.files.into_iter().map(|(path, leaf)| Artifact { path, leaf }).collect();
        let shape = Shape { format: FORMAT.to_owned(), version: VERSION, toolchains: self.toolchains, files };
        json::pretty(&shape)
    }
}
