//! Python packages, built into a wheel by pip.

use std::path::Path;

use serde::Deserialize;

use super::recipe::Recipe;
use crate::base::Document;
use crate::model::definition::Text;

const RUN: &str = r#"# A step has no network: build requirements belong in the toolchain's definition, as `pypi = [...]`.
rm -rf dist
export PIP_NO_BUILD_ISOLATION=0 # means --no-build-isolation, which pip 9 would refuse
python -m pip wheel --no-index --no-deps --wheel-dir dist ."#;

/// Recognises a project that says how Python builds it.
pub fn detect(dir: &Path) -> Option<Recipe> {
    if dir.join("setup.py").is_file() {
        return Some(recipe(dir));
    }
    detect_by_pyproject(dir).filter(|recipe| !recipe.pypi.is_empty())
}

/// A weaker sign, since other projects also keep the settings of their Python tools in that file.
pub fn detect_by_pyproject(dir: &Path) -> Option<Recipe> {
    dir.join("pyproject.toml").is_file().then(|| recipe(dir))
}

fn recipe(dir: &Path) -> Recipe {
    let pypi = requirements(dir);
    Recipe { what: "a Python package", lock: "py312", needs: &["pip"], pypi, run: RUN, outputs: "dist/*.whl" }
}

/// The build requirements in `pyproject.toml`. A damaged file gives none, and pip reports it later.
fn requirements(dir: &Path) -> Vec<Text> {
    #[derive(Deserialize)]
    struct Settings {
        #[serde(rename = "build-system")]
        system: System,
    }
    #[derive(Deserialize)]
    struct System {
        requires: Vec<Text>,
    }
    let settings = Document::read(&dir.join("pyproject.toml")).and_then(|text| text.parse::<Settings>());
    settings.map_or(Vec::new(), |settings| settings.system.requires)
}
