//! Cargo.

use std::collections::BTreeSet;

use serde::Deserialize;
use toml::{Table, Value};

use super::checkout::{Checkout, file_name, parent};
use super::packages::Name;
use super::recipe::{Recipe, arguments};
use super::{cuda, sources};
use crate::base::Result;

pub const FILE: &str = "Cargo.toml";
const LOCK: &str = "Cargo.lock";
/// The Rust of the shipped lock.
const SHIPPED_MINOR: u32 = 95;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    package: Option<Table>,
    workspace: Option<Table>,
    lib: Table,
    bin: Vec<Program>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Program {
    required_features: Vec<String>,
}

pub fn detect(checkout: &Checkout) -> Result<Option<Recipe>> {
    if !checkout.has(FILE) {
        return Ok(None);
    }
    let manifest: Manifest = checkout.document(FILE)?.parse()?;
    let mut recipe = Recipe::new("a Cargo project", "rust", &[]);
    add(&mut recipe, checkout, FILE)?;
    if checkout.has_ending(&[".cu"]) && checkout.files().any(|path| file_name(path) == "build.rs") {
        cuda::add(&mut recipe, None);
        cuda::add_home(&mut recipe, "CUDA_PATH");
        recipe.needs_program("g++", "nvcc");
        sources::Sources::read(checkout).ask_for_tools(&mut recipe);
    }

    let is_program = |path: &str| path == "src/main.rs" || path.starts_with("src/bin/");
    let is_linked = manifest
        .lib
        .get("crate-type")
        .is_some_and(|types| ["cdylib", "staticlib"].iter().any(|name| types.to_string().contains(name)));
    let has_product = !manifest.bin.is_empty() || is_linked || checkout.files().any(is_program);
    let mut options = Vec::new();
    if manifest.package.is_some()
        && !has_product
        && manifest.workspace.as_ref().is_some_and(|workspace| workspace.contains_key("members"))
    {
        options.push("--workspace".to_owned());
        recipe.guess("the top package has no program, so the whole workspace is built");
    }
    let features =
        BTreeSet::from_iter(manifest.bin.iter().flat_map(|program| &program.required_features).cloned());
    if !features.is_empty() {
        let list = Vec::from_iter(features).join(",");
        recipe.guess(format!("these features are turned on, since a program requires them: {list}"));
        options.push(format!("--features={list}"));
    }
    let made = recipe.output_folder(checkout, "made");
    recipe.env.insert("CARGO_TARGET_DIR".to_owned(), "/tmp/build".to_owned());
    let is_library = !has_product && manifest.workspace.is_none();
    // First, or it would pack the outputs too.
    if is_library {
        if checkout.has("Cargo.toml.orig") {
            recipe.line("rm -f Cargo.toml.orig .cargo_vcs_info.json");
        }
        recipe.line("cargo package --allow-dirty --no-verify");
    }
    recipe.line(format!(r#"cargo build --release -j "$JOBS"{}"#, arguments(options)));
    recipe.line("# Cargo puts the programs and libraries at the top of its folder.");
    let skipped = if has_product { " ! -name '*.rlib'" } else { "" };
    recipe.line(format!(
        "find /tmp/build -regex '/tmp/build/\\([^/]*/\\)?release/[^./][^/]*' -type f ! -name '*.d'{skipped} -exec install -Dt {made} {{}} +"
    ));
    if is_library {
        recipe.line(format!("cp /tmp/build/package/*.crate {made}"));
        recipe.guess("the package has no program, so its library and its .crate are published");
    }
    Ok(Some(recipe))
}

/// Adds Rust to another build system's recipe, if that names cargo and the project has a package for it.
pub fn add_if_called(recipe: &mut Recipe, checkout: &Checkout) -> Result<()> {
    if recipe.requests.iter().any(|request| request.name == Name::Program("cargo".to_owned())) {
        add_topmost(recipe, checkout)?;
    }
    Ok(())
}

/// Adds Rust, and the dependencies of the package or workspace that is nearest to the top.
pub fn add_topmost(recipe: &mut Recipe, checkout: &Checkout) -> Result<()> {
    let manifests = checkout.own_files().filter(|path| file_name(path) == FILE);
    manifests.min_by_key(|path| path.matches('/').count()).map_or(Ok(()), |path| add(recipe, checkout, path))
}

/// Adds Rust, the dependencies of the manifest at `path`, and the packages that those build against.
pub fn add(recipe: &mut Recipe, checkout: &Checkout, path: &str) -> Result<()> {
    recipe.needs_program("cargo", "");
    let manifest: Table = checkout.document(path)?.parse()?;
    let in_folder =
        |folder: &str| if folder.is_empty() { LOCK.to_owned() } else { format!("{folder}/{LOCK}") };
    let mut folders =
        std::iter::successors(Some(parent(path)), |folder| (!folder.is_empty()).then(|| parent(folder)));
    let lock = folders.find_map(|folder| Some(in_folder(folder)).filter(|lock| checkout.has(lock)));
    let pinned = lock.as_deref().unwrap_or(path);
    let crates = match &lock {
        Some(lock) => locked_crates(&checkout.document(lock)?.parse()?),
        None => named_crates(&manifest),
    };
    let is_vendored = [".cargo/config.toml", ".cargo/config"]
        .iter()
        .any(|file| checkout.text(file).contains("replace-with"));
    if (!crates.is_empty() || lock.is_none() && manifest.contains_key("workspace")) && !is_vendored {
        recipe.dependencies.push(checkout.path(pinned));
        if lock.is_none() {
            recipe
                .guess(format!("there is no {LOCK}, so `hermetic lock` chooses the newest crates that fit"));
        }
    }
    for name in crates.into_iter().map(Name::Crate).filter(|name| name.package().is_some()) {
        let origin = format!("{name}, in {}", checkout.path(pinned));
        // Python's own headers come with the toolchain of a wheel.
        let required = name.text() != "pyo3" || recipe.pypi.is_empty();
        recipe.ask(name, required, crate::base::printable(&origin));
    }

    let package = manifest.get("package").or_else(|| manifest.get("workspace")?.get("package"));
    let least = package
        .and_then(|package| package.get("rust-version")?.as_str()?.split('.').nth(1)?.parse::<u32>().ok());
    if let Some(minor) = least.filter(|minor| *minor > SHIPPED_MINOR) {
        recipe.versions.push((format!("rust>=1.{minor}"), format!("rust-version in {FILE}")));
    }
    if let Some(file) = checkout.first_of(&["rust-toolchain.toml", "rust-toolchain"]) {
        recipe.guess(format!(
            "{file} is for rustup; the toolchain's definition chooses the Rust that a step gets"
        ));
    }
    Ok(())
}

/// The packages that are not the project's own.
fn locked_crates(lock: &Table) -> BTreeSet<String> {
    let packages = lock.get("package").and_then(Value::as_array).into_iter().flatten();
    let others = packages.filter(|package| package.get("source").is_some());
    others.filter_map(|package| Some(package.get("name")?.as_str()?.to_owned())).collect()
}

/// The keys of every table of dependencies, at any depth.
fn named_crates(table: &Table) -> BTreeSet<String> {
    let tables = table.iter().filter_map(|(key, value)| Some((key, value.as_table()?)));
    let names = |(key, inner): (&String, &Table)| match key.ends_with("dependencies") {
        true => inner.keys().cloned().collect(),
        false => named_crates(inner),
    };
    tables.flat_map(names).collect()
}
