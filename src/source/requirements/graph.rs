//! Another tool's lock: packages for every platform, and which of them one Python needs.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};
use serde::Serialize;

use super::line::{Address, not_from_an_index};
use crate::base::{Error, Place, Result};
use crate::model::definition::{is_word, pypi_name};

/// A marker's test of the chosen extras or groups, which pip's own parser may not know.
static CHOICE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"\bextra *([=!])= *['"][^'"]*['"]|['"]([^'"]*)['"] +(not +)?in +(extras|dependency_groups)\b"#,
    )
    .expect("the pattern is valid")
});

#[derive(Serialize)]
pub struct Graph {
    pub packages: Vec<Package>,
    pub roots: Vec<Edge>,
    /// The groups that are installed unless the user chooses others.
    pub default_groups: Vec<String>,
}

#[derive(Serialize)]
pub struct Package {
    pub name: String,
    /// Empty for a folder, whose version is the project's own business.
    pub version: String,
    pub origin: Origin,
    pub edges: Vec<Edge>,
    #[serde(skip)]
    pub place: Place,
}

#[derive(Serialize)]
pub enum Origin {
    Index {
        wheels: Vec<LockedFile>,
        sdist: Option<LockedFile>,
    },
    /// The project or a part of it, which a step has in its source. A folder is given if it gets built.
    Local(#[serde(skip)] Option<PathBuf>),
    /// A repository, or an address of its own.
    Elsewhere,
}

#[derive(Serialize)]
pub struct LockedFile {
    pub name: String,
    pub address: Address,
    /// Each like `sha256:HEX`.
    pub hashes: Vec<String>,
}

#[derive(Serialize)]
pub struct Edge {
    /// An index of `packages`.
    pub to: usize,
    /// The extras that it asks of that package.
    pub extras: Vec<String>,
    pub marker: Option<String>,
    pub part_of: Part,
}

/// The list of its package that an edge is in.
#[derive(Serialize)]
pub enum Part {
    Always,
    Extra(String),
    Group(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// What is installed with no option: no extras, and the default groups.
    Default,
    /// What any choice of extras and groups installs.
    Everything,
}

impl Graph {
    /// Every marker, with the line of the package that it leads to. `select` must be told which hold.
    pub fn markers(&self) -> impl Iterator<Item = (String, &Place)> {
        let edges = self.packages.iter().flat_map(|package| &package.edges).chain(&self.roots);
        let uses = edges.flat_map(|edge| [(edge, Scope::Default), (edge, Scope::Everything)]);
        uses.filter_map(|(edge, scope)| Some((self.marker(edge, scope)?, &self.packages[edge.to].place)))
    }

    /// The packages that a Python needs, for which just the markers in `holding` are true.
    pub fn select(&self, scope: Scope, holding: &HashSet<String>) -> Vec<&Package> {
        let holds = |edge: &Edge| self.marker(edge, scope).is_none_or(|marker| holding.contains(&marker));
        let is_chosen = |part: &Part| match part {
            Part::Always => true,
            Part::Extra(_) => scope == Scope::Everything,
            Part::Group(name) => scope == Scope::Everything || self.default_groups.contains(name),
        };
        let mut edges: Vec<&Edge> = self.roots.iter().filter(|edge| is_chosen(&edge.part_of)).collect();
        let own = edges.iter().filter(|edge| holds(edge)).flat_map(|edge| &self.packages[edge.to].edges);
        edges.extend(Vec::from_iter(own.filter(|edge| is_chosen(&edge.part_of))));
        let mut seen = BTreeSet::new();
        while let Some(edge) = edges.pop() {
            let parts = [None].into_iter().chain(edge.extras.iter().map(Some));
            for extra in parts.filter(|&extra| holds(edge) && seen.insert((edge.to, extra))) {
                edges.extend(self.packages[edge.to].edges.iter().filter(|next| match &next.part_of {
                    Part::Always => extra.is_none(),
                    Part::Extra(name) => extra == Some(name),
                    Part::Group(_) => false,
                }));
            }
        }
        seen.into_iter()
            .filter(|(_, extra)| extra.is_none())
            .map(|(index, _)| &self.packages[index])
            .collect()
    }

    /// The edge's marker, with each test of extras and groups replaced by one that has the same answer.
    /// Markers have no `not`, so one that holds for some choice holds when all these tests are true.
    fn marker(&self, edge: &Edge, scope: Scope) -> Option<String> {
        let answer = |test: &Captures<'_>| {
            let is_default = |name| self.default_groups.contains(&pypi_name(name));
            let is_chosen = test.get(4).is_some_and(|set| set.as_str() != "extras") && is_default(&test[2]);
            let is_negated = test.get(3).is_some() || test.get(1).is_some_and(|sign| sign.as_str() == "!");
            if scope == Scope::Everything || is_chosen != is_negated {
                "os_name != ''"
            } else {
                "os_name == ''"
            }
        };
        Some(CHOICE.replace_all(edge.marker.as_ref()?, answer).into_owned())
    }
}

impl Package {
    /// The wheel that fits best, or else the source distribution. `tags` is in order of preference.
    /// `None` for a part of the project, or if nothing fits.
    pub fn file_for(&self, tags: &[String]) -> Result<Option<&LockedFile>> {
        match &self.origin {
            Origin::Index { wheels, sdist } => {
                let ranked = wheels.iter().filter_map(|wheel| Some((wheel_rank(&wheel.name, tags)?, wheel)));
                Ok(ranked.min_by_key(|(rank, _)| *rank).map(|(_, wheel)| wheel).or(sdist.as_ref()))
            }
            Origin::Local(_) => Ok(None),
            Origin::Elsewhere => Err(not_from_an_index(&self.name).at(self.place.clone())),
        }
    }

    pub fn is_local(&self) -> bool {
        matches!(self.origin, Origin::Local(_))
    }

    pub(super) fn folder(&self) -> Option<&PathBuf> {
        if let Origin::Local(folder) = &self.origin { folder.as_ref() } else { None }
    }
}

impl LockedFile {
    /// Its name is the last one in `address`, which is also how a step's tools find it.
    pub(super) fn new(address: Address, hashes: Vec<String>) -> Result<Self> {
        let path = address.text.split(['?', '#']).next().unwrap_or_default();
        let name = percent_decode_str(path.rsplit('/').next().unwrap_or_default()).decode_utf8_lossy();
        if !is_word(&name, "-_.+!") {
            return Err(
                Error::input(format!("`{name}` is not the name of a package's file")).at(address.place)
            );
        }
        Ok(Self { name: name.into_owned(), address, hashes })
    }
}

/// The place of the first of `tags` that a wheel has. Each of the last three parts of its name may list several.
pub fn wheel_rank(name: &str, tags: &[String]) -> Option<usize> {
    let own: Vec<&str> = name.strip_suffix(".whl")?.rsplitn(4, '-').take(3).collect();
    tags.iter()
        .position(|tag| tag.rsplit('-').zip(&own).all(|(part, list)| list.split('.').any(|own| own == part)))
}
