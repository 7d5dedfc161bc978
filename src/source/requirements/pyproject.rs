//! What a project's `pyproject.toml` asks for: to be built, and to run.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::files::{self, Load};
use super::line::Requirement;
use crate::base::{Document, Result};
use crate::model::definition::{Text, pypi_name};

const FILE: &str = "pyproject.toml";
/// What pip and uv give a project that names no build requirements.
const DEFAULT_REQUIRES: &str = "setuptools>=40.8.0";
/// What a back end asks for only once it runs: for an editable install, or in its older versions.
const ASKED_LATER: [(&str, &str); 2] = [("hatchling", "editables"), ("setuptools", "wheel")];

pub struct Project {
    document: Document,
    tables: Tables,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Tables {
    build_system: Option<BuildSystem>,
    project: Option<Metadata>,
}

#[derive(Deserialize)]
struct BuildSystem {
    requires: Option<Vec<Text>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Metadata {
    name: String,
    dependencies: Vec<Text>,
    optional_dependencies: BTreeMap<String, Vec<Text>>,
    dynamic: Vec<String>,
}

impl Project {
    pub fn is_in(load: Load<'_>, folder: &Path) -> bool {
        [FILE, "setup.py"].iter().any(|name| !matches!(load(&folder.join(name)), Ok(None)))
    }

    /// A project with only a `setup.py` counts as one with an empty file.
    pub fn read(load: Load<'_>, folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let document = match load(&path)? {
            Some(bytes) => files::document(&path, &bytes),
            None => files::document(&folder.join("setup.py"), &[]),
        };
        Ok(Self { tables: document.parse()?, document })
    }

    pub fn name(&self) -> Option<String> {
        self.tables.project.as_ref().map(|project| pypi_name(&project.name))
    }

    /// What an isolated build of it installs.
    pub fn build_requirements(&self) -> Result<Vec<Requirement>> {
        let mut all = match self.tables.build_system.as_ref().and_then(|table| table.requires.as_ref()) {
            Some(requires) => requires.iter().map(|text| self.requirement(text)).collect::<Result<_>>()?,
            None => vec![Requirement::parse(DEFAULT_REQUIRES, self.document.place(0..0))?],
        };
        for (back_end, later) in ASKED_LATER {
            if let Some(found) = all.iter().find(|requirement| requirement.name == back_end) {
                all.push(Requirement::parse(later, found.place.clone())?);
            }
        }
        Ok(all)
    }

    /// `None` if only a build can tell.
    pub fn dependencies(&self, mut extras: Vec<String>) -> Result<Option<Vec<Requirement>>> {
        let is_dynamic =
            |key: &String| key == "dependencies" || key == "optional-dependencies" && !extras.is_empty();
        let Some(project) =
            self.tables.project.as_ref().filter(|project| !project.dynamic.iter().any(is_dynamic))
        else {
            return Ok(None);
        };
        let mut all: Vec<_> =
            project.dependencies.iter().map(|text| self.requirement(text)).collect::<Result<_>>()?;
        let mut optional = project.optional_dependencies.clone();
        while let Some(extra) = extras.pop() {
            for text in optional.extract_if(.., |name, _| pypi_name(name) == extra).flat_map(|(_, list)| list)
            {
                let requirement = self.requirement(&text)?;
                // One extra takes in another by naming the project itself.
                if Some(&requirement.name) == self.name().as_ref() {
                    extras.extend(requirement.extras());
                }
                all.push(requirement);
            }
        }
        Ok(Some(all))
    }

    fn requirement(&self, text: &Text) -> Result<Requirement> {
        Requirement::parse(text.get_ref(), self.document.place(text.span()))
    }
}
