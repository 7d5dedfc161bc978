//! What `hermetic init` knows of build systems: how to recognise each, and a first manifest for it.
//!
//! To add one, write a file like `make.rs` and list its function in `BUILD_SYSTEMS`.

mod cmake;
mod cuda;
mod make;
mod python;
mod recipe;

use std::path::Path;

pub use recipe::{PLACEHOLDER, Recipe};

/// Each gives a recipe if it recognises the project in a folder. The first that does wins.
const BUILD_SYSTEMS: &[fn(&Path) -> Option<Recipe>] =
    &[python::detect, cmake::detect, make::detect, python::detect_by_pyproject, cuda::detect];

/// The recipe for the project in `dir`.
pub fn detect(dir: &Path) -> Recipe {
    BUILD_SYSTEMS.iter().find_map(|detect| detect(dir)).unwrap_or(PLACEHOLDER)
}
