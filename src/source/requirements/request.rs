//! What the readers give: requirements, locked packages, and where to look for them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::graph::{Graph, Package};
use super::line::{Address, Requirement};
use crate::base::{Digest, Place};
use crate::model::Definition;
use crate::model::definition::{Text, pypi_name};

#[derive(Default, Serialize)]
pub struct Requirements {
    /// For pip to resolve.
    pub wanted: Vec<Requirement>,
    pub constraints: Vec<Requirement>,
    /// Resolved already.
    pub graphs: Vec<Graph>,
    /// The folders of the projects that a requirements file names.
    #[serde(skip)]
    pub folders: Vec<PathBuf>,
    pub index: Option<Address>,
    pub extra_indexes: Vec<Address>,
    pub find_links: Vec<Address>,
    pub no_index: bool,
    /// The projects that come only from an index of their own. A definition names them, and no file.
    #[serde(skip)]
    pub own_indexes: BTreeMap<String, Address>,
    /// The other options that bear on pip's choice, each as one argument.
    pub options: Vec<String>,
}

impl Requirements {
    /// Changes with what is asked for, and not with comments, layout or the project's location.
    pub fn digest(&self) -> Digest {
        Digest::of_json(self)
    }

    /// Takes the definition's `index`. `place` says where one of its texts stands.
    pub fn add_own_indexes(&mut self, definition: &Definition, place: impl Fn(&Text) -> Place) {
        for (project, address) in &definition.index {
            let address = Address::new(address.get_ref(), "/".as_ref(), place(address));
            self.own_indexes.insert(pypi_name(project.get_ref()), address);
        }
    }

    /// Whether the files say where to look, in place of pip's own index or beside it.
    pub fn names_indexes(&self) -> bool {
        self.index.is_some() || !self.extra_indexes.is_empty() || !self.find_links.is_empty()
    }

    /// The folders of the projects that an installation builds from the checkout.
    pub fn projects(&self) -> impl Iterator<Item = &PathBuf> {
        let packages = self.graphs.iter().flat_map(|graph| &graph.packages);
        self.folders.iter().chain(packages.filter_map(Package::folder))
    }

    pub fn has_hashes(&self) -> bool {
        self.wanted.iter().any(|requirement| !requirement.hashes.is_empty())
    }
}
