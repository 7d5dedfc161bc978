//! `uv.lock`.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::Deserialize;

use super::graph::{Edge, Graph, LockedFile, Origin, Package, Part};
use super::line::Address;
use crate::base::{Document, Result};
use crate::model::definition::{Text, pypi_name};

type Source = BTreeMap<String, String>;
type Lists = BTreeMap<String, Vec<Dependency>>;

#[derive(Deserialize)]
struct Lock {
    #[serde(default)]
    manifest: Manifest,
    #[serde(default)]
    package: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Manifest {
    members: Vec<String>,
    /// Those of a workspace whose top is no project.
    dependency_groups: BTreeMap<String, Vec<Request>>,
}

#[derive(Deserialize)]
struct Request {
    name: String,
    #[serde(default)]
    extras: Vec<String>,
    marker: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Entry {
    name: Text,
    version: Option<String>,
    source: Source,
    #[serde(default)]
    resolution_markers: Vec<String>,
    #[serde(default)]
    dependencies: Vec<Dependency>,
    #[serde(default)]
    optional_dependencies: Lists,
    #[serde(default, alias = "dependency-groups")]
    dev_dependencies: Lists,
    sdist: Option<File>,
    #[serde(default)]
    wheels: Vec<File>,
}

#[derive(Deserialize)]
struct Dependency {
    name: Text,
    version: Option<String>,
    source: Option<Source>,
    #[serde(default)]
    extra: Vec<String>,
    marker: Option<String>,
}

#[derive(Deserialize)]
struct File {
    url: Option<Text>,
    /// From the index's folder.
    path: Option<Text>,
    hash: Option<String>,
}

pub fn parse(document: &Document, dir: &Path) -> Result<Graph> {
    document.require_version(1)?;
    let Lock { manifest, package: entries } = document.parse()?;
    let mut by_name: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, entry) in entries.iter().enumerate() {
        by_name.entry(entry.name.get_ref()).or_default().push(index);
    }
    let named = |name: &str| by_name.get(name).into_iter().flatten().copied();
    let edge = |wanted: &Dependency, part_of| -> Result<Edge> {
        let fits = |entry: &Entry| {
            (wanted.version.is_none() || wanted.version == entry.version)
                && wanted.source.as_ref().is_none_or(|source| *source == entry.source)
        };
        let absent =
            || document.error(wanted.name.span(), format!("the lock has no package `{}`", wanted.name));
        let to = named(wanted.name.get_ref()).find(|&index| fits(&entries[index])).ok_or_else(absent)?;
        Ok(Edge { to, extras: wanted.extra.clone(), marker: wanted.marker.clone(), part_of })
    };

    let (mut packages, mut roots) = (Vec::new(), Vec::new());
    for (index, entry) in entries.iter().enumerate() {
        let mut edges: Vec<_> = entry.dependencies.iter().map(|wanted| edge(wanted, Part::Always)).collect();
        for (name, list) in &entry.optional_dependencies {
            edges.extend(list.iter().map(|wanted| edge(wanted, Part::Extra(name.clone()))));
        }
        for (name, list) in &entry.dev_dependencies {
            edges.extend(list.iter().map(|wanted| edge(wanted, Part::Group(name.clone()))));
        }
        let is_top =
            ["editable", "virtual"].iter().any(|key| entry.source.get(*key).is_some_and(|path| path == "."));
        if is_top || manifest.members.contains(entry.name.get_ref()) {
            roots.push(Edge { to: index, extras: Vec::new(), marker: None, part_of: Part::Always });
        }
        let origin = origin(entry, document, dir)?;
        packages.push(Package {
            name: pypi_name(entry.name.get_ref()),
            version: entry
                .version
                .clone()
                .filter(|_| !matches!(origin, Origin::Local(_)))
                .unwrap_or_default(),
            origin,
            edges: edges.into_iter().collect::<Result<_>>()?,
            place: document.place(entry.name.span()),
        });
    }
    for (group, requests) in &manifest.dependency_groups {
        for request in requests {
            for to in named(&request.name) {
                let forks = Some(entries[to].resolution_markers.join(") or (")).filter(|all| !all.is_empty());
                let both = request.marker.iter().cloned().chain(forks.map(|forks| format!("({forks})")));
                let marker = both.reduce(|one, other| format!("({one}) and ({other})"));
                roots.push(Edge {
                    to,
                    extras: request.extras.clone(),
                    marker,
                    part_of: Part::Group(group.clone()),
                });
            }
        }
    }
    Ok(Graph { packages, roots, default_groups: vec!["dev".to_owned()] })
}

fn origin(entry: &Entry, document: &Document, dir: &Path) -> Result<Origin> {
    let source = |key: &str| entry.source.get(key);
    if let Some(index) = source("registry") {
        let file = |file: &File| {
            let nameless =
                || document.error(entry.name.span(), "a file of this package has no `url` or `path`");
            let text = file.url.as_ref().or(file.path.as_ref()).ok_or_else(nameless)?;
            let address = Address::new(text.get_ref(), &dir.join(index), document.place(text.span()));
            LockedFile::new(address, Vec::from_iter(file.hash.clone()))
        };
        let wheels = entry.wheels.iter().map(file).collect::<Result<_>>()?;
        return Ok(Origin::Index { wheels, sdist: entry.sdist.as_ref().map(file).transpose()? });
    }
    Ok(match source("editable").or(source("directory")) {
        Some(folder) => Origin::Local(Some(dir.join(folder))),
        None if source("virtual").or(source("path")).is_some() => Origin::Local(None),
        None => Origin::Elsewhere,
    })
}
