//! What each of the manifest's Python files asks for.

use std::path::Path;

use crate::base::{Digest, RelPath, Result};
use crate::dependencies::files::join;
use crate::dependencies::scope::Scope;
use crate::source::requirements::pyproject::Project;
use crate::source::requirements::{self, Requirement, Requirements};

pub struct Asked {
    pub path: RelPath,
    pub named: Requirements,
    /// The build requirements of each project of the checkout that the file names.
    pub to_build: Vec<Vec<Requirement>>,
}

impl Asked {
    pub fn digest(&self) -> Digest {
        Digest::of_json(&(&self.path, &self.named, &self.to_build))
    }
}

/// Each file stands alone, since two may ask for different versions of a package.
pub fn read(scope: &Scope<'_>) -> Result<Vec<Asked>> {
    let root = &scope.project.root;
    let load = |path: &Path| match path.strip_prefix(root).ok().and_then(|rest| join("", rest.to_str()?)) {
        Some(inside) => scope.files.read_bytes(&inside),
        None => requirements::from_disk(path),
    };
    let read = |(path, _): (RelPath, _)| {
        let mut named = Requirements::default();
        requirements::read(&load, &root.join(&path), &mut named)?;
        let projects =
            named.projects().map(|folder| Project::read(&load, folder)).collect::<Result<Vec<_>>>()?;
        let mut to_build = projects.iter().map(Project::build_requirements).collect::<Result<Vec<_>>>()?;
        let own = Vec::from_iter(projects.iter().filter_map(Project::name));
        for list in &mut to_build {
            list.retain(|requirement| !own.contains(&requirement.name));
        }
        Ok(Asked { path, named, to_build })
    };
    scope.documents()?.into_iter().map(read).collect()
}
