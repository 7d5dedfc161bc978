//! A first manifest for one kind of project, and what it needs of a toolchain.

use crate::model::Definition;
use crate::model::definition::{Text, pypi_name};
use crate::model::lock::Content;

pub struct Recipe {
    /// The kind of project, for messages.
    pub what: &'static str,
    /// The shipped lock that suits it best.
    pub lock: &'static str,
    /// The conda packages that its commands call.
    pub needs: &'static [&'static str],
    /// The project's own build requirements, for pip.
    pub pypi: Vec<Text>,
    pub run: &'static str,
    pub outputs: &'static str,
}

/// For a project that no build system recognises.
pub const PLACEHOLDER: Recipe = Recipe {
    what: "a new project",
    lock: "shell",
    needs: &[],
    pypi: Vec::new(),
    run: "# Put the build's commands here, and name what they make in `outputs`.\necho hello >hello.txt",
    outputs: "hello.txt",
};

impl Recipe {
    /// A package that the recipe needs and `lock` lacks. A lock with an image is assumed to lack none.
    pub fn missing_from(&self, lock: &Content) -> Option<&str> {
        self.needs.iter().copied().find(|name| lock.image.is_none() && !has_package(lock, name))
    }

    /// The definition of `lock` with the project's build requirements added, if the lock lacks one.
    pub fn extended_definition(&self, lock: &Content) -> Option<Definition> {
        self.pypi.iter().find(|text| !has_package(lock, &pypi_name(text.get_ref())))?;
        let mut definition = lock.definition.clone();
        definition.pypi.extend_from_slice(&self.pypi);
        Some(definition)
    }

    pub fn manifest(&self, lock: &str, epoch: jiff::civil::Date) -> String {
        let Self { run, outputs, .. } = self;
        format!(
            "lock = \"{lock}.lock\"\nepoch = \"{epoch}\"\n\n[step.build]\nrun = '''\n{run}\n'''\noutputs = [\"{outputs}\"]\n"
        )
    }
}

fn has_package(lock: &Content, name: &str) -> bool {
    lock.conda.values().flatten().any(|pin| pin.name == name)
}
