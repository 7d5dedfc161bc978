//! What hermetic knows of build systems and of the packages that they ask for: files in, a manifest and a definition out.
//!
//! To add a build system, write a file like `go.rs` and list its function in `BUILD_SYSTEMS`.

mod autotools;
mod cargo;
mod checkout;
mod cmake;
mod conditions;
mod cuda;
pub mod debian;
mod description;
mod go;
mod make;
mod meson;
pub mod missing;
mod packages;
mod python;
mod recipe;
mod sources;
mod switches;
mod toolchain;
pub mod wheels;

use std::collections::BTreeSet;

pub use checkout::{Checkout, free_name};
use packages::Name;
pub use python::choose_for_step;
pub use recipe::{Recipe, arguments};
pub use toolchain::Toolchain;

use crate::base::Result;

type Detect = fn(&Checkout) -> Result<Option<Recipe>>;

/// Each gives a recipe if it recognises the project, and the first that does wins. A release's own `configure` comes
/// before the other build systems that it may carry, which are often partial.
const BUILD_SYSTEMS: [Detect; 10] = [
    python::detect,
    autotools::detect_release,
    make::detect_configured,
    cargo_unless_driven,
    go::detect,
    cmake::detect,
    meson::detect,
    autotools::detect_checkout,
    make::detect,
    python::detect_any,
];

/// Files that each start a build, and the word for it in `Recipe::what`.
const BUILD_FILES: [(&str, &str); 6] = [
    ("setup.py", "Python"),
    (cargo::FILE, "Cargo"),
    ("go.mod", "Go"),
    (cmake::FILE, "CMake"),
    (meson::FILE, "Meson"),
    ("configure.ac", "autotools"),
];

/// More folders than this are not searched for a build system.
const MAX_FOLDERS: usize = 200;

pub fn detect(checkout: &Checkout) -> Result<Recipe> {
    if let Some(recipe) = detect_in(checkout)? {
        return Ok(recipe);
    }
    // The nearest folders first, and `src` before its neighbours.
    let folders = checkout.own_files().map(checkout::parent).filter(|folder| !folder.is_empty());
    let folders =
        BTreeSet::from_iter(folders.map(|folder| (folder.matches('/').count(), folder != "src", folder)));
    for (.., folder) in folders.into_iter().take_while(|(depth, ..)| *depth < 2).take(MAX_FOLDERS) {
        if let Some(mut recipe) = detect_in(&checkout.enter(folder))? {
            recipe.run.insert(0, format!("cd {}", recipe::quoted(&format!("./{folder}"))));
            recipe.guess(format!("the top folder has no build system, so only {folder} is built"));
            return Ok(recipe);
        }
    }
    Ok(cuda::detect(checkout)?.unwrap_or_else(Recipe::placeholder))
}

fn detect_in(checkout: &Checkout) -> Result<Option<Recipe>> {
    let Some(mut recipe) =
        BUILD_SYSTEMS.iter().find_map(|detect| detect(checkout).transpose()).transpose()?
    else {
        return Ok(None);
    };
    leave_out_own_libraries(&mut recipe, checkout);
    let empty = checkout.empty_folders();
    if !empty.is_empty() {
        let command =
            format!("mkdir -p{}", recipe::arguments(empty.iter().map(|folder| format!("./{folder}"))));
        recipe.run.splice(0..0, ["# A step's source has no empty folders.".to_owned(), command]);
    }
    let is_used = |word: &str| {
        let program = word.to_ascii_lowercase();
        recipe.what.contains(word)
            || recipe.pypi.iter().any(|requirement| requirement.starts_with(&program))
            || recipe
                .requests
                .iter()
                .any(|request| request.origin.is_empty() && request.name.text() == program)
    };
    let unused = Vec::from_iter(
        BUILD_FILES.iter().filter(|(file, word)| checkout.has(file) && !is_used(word)).map(|(file, _)| *file),
    );
    if !unused.is_empty() {
        recipe.guess(format!("it is built as {}, and not by {}", recipe.what, unused.join(" or ")));
    }
    Ok(Some(recipe))
}

/// A project links against the libraries that it installs, and must not find a package's build of them.
fn leave_out_own_libraries(recipe: &mut Recipe, checkout: &Checkout) {
    let modules = checkout.own_files().filter_map(|path| checkout::file_name(path).split_once(".pc."));
    let own = Vec::from_iter(modules.filter_map(|(module, _)| Name::PkgConfig(module.to_owned()).package()));
    recipe.requests.retain(|request| {
        let is_own =
            request.name.package().is_some_and(|package| own.iter().any(|own| own.conda == package.conda));
        !is_own || request.required && !matches!(request.name, Name::Header(_) | Name::Library(_))
    });
}

/// Beside CMake or Meson, Cargo builds one part for them, unless the folder is a published crate.
fn cargo_unless_driven(checkout: &Checkout) -> Result<Option<Recipe>> {
    let is_driven = [cmake::FILE, meson::FILE].iter().any(|file| checkout.text(file).contains("cargo"));
    if is_driven && !checkout.has("Cargo.toml.orig") { Ok(None) } else { cargo::detect(checkout) }
}
