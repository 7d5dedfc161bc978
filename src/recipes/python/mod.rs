//! Python packages, built into a wheel by pip through any PEP 517 back end.

mod settings;

pub use settings::FILE;
use settings::Settings;

use super::checkout::{Checkout, join};
use super::description::Describe;
use super::packages::Name;
use super::recipe::{Package, Recipe, arguments, quoted};
use super::sources::{Sources, ask_for_languages};
use super::switches::{self, Switches};
use super::{cargo, cmake, cuda, meson};
use crate::base::Result;
use crate::model::definition::pypi_name;

const WITH_CMAKE: [&str; 5] =
    ["scikit-build-core", "scikit-build", "py-build-cmake", "cmake", "cmake-build-extension"];
const WITH_MESON: [&str; 1] = ["meson-python"];
const WITH_CARGO: [&str; 2] = ["maturin", "setuptools-rust"];
const WITH_GIT: [&str; 6] = [
    "setuptools-scm",
    "hatch-vcs",
    "flit-scm",
    "versioneer",
    "setuptools-git-versioning",
    "poetry-dynamic-versioning",
];
/// Keys under `[tool.scikit-build]`, each with the first release that refuses it.
const RENAMED_IN_SCIKIT_BUILD: [(&str, &str); 4] = [
    ("cmake.minimum-version", "0.8"),
    ("ninja.minimum-version", "0.8"),
    ("cmake.targets", "0.10"),
    ("cmake.verbose", "0.10"),
];
/// The newest whose wheels on PyPI are built with the toolchain's CUDA.
const TORCH_FOR_CUDA: &str = "torch==2.6.*";

/// Recognises a package that is the project's product, and not a binding beside a library.
pub fn detect(checkout: &Checkout) -> Result<Option<Recipe>> {
    let has_script = checkout.has("setup.py");
    if !has_script && !checkout.has(settings::FILE) {
        return Ok(None);
    }
    let settings = Settings::read(checkout)?;
    let drives_another =
        [&WITH_CMAKE[..], &WITH_MESON, &WITH_CARGO].iter().any(|names| settings.requires_any(names))
            || settings.script.contains("cmake");
    let has_another = checkout.first_of(&[cmake::FILE, meson::FILE, "configure.ac"]).is_some();
    let is_product = (has_script || settings.has_build_system) && (drives_another || !has_another);
    (is_product || checkout.has("PKG-INFO")).then(|| recipe(checkout, &settings, None)).transpose()
}

/// A weaker sign, since other projects also keep the settings of their Python tools in that file.
pub fn detect_any(checkout: &Checkout) -> Result<Option<Recipe>> {
    let file = checkout.first_of(&["setup.py", settings::FILE]);
    file.map(|_| recipe(checkout, &Settings::read(checkout)?, None)).transpose()
}

/// For `[wheels]`, which decides on CUDA, and has `added` build requirements.
pub fn for_wheels(checkout: &Checkout, has_cuda: bool, added: &[String]) -> Result<Recipe> {
    let mut settings = Settings::read(checkout)?;
    settings.requires.extend_from_slice(added);
    if !settings.has_build_system {
        settings.requires.push("setuptools".to_owned());
    }
    let mut recipe = recipe(checkout, &settings, Some(has_cuda))?;
    // A lock that outlived the first commit would give that version to a release.
    recipe.env.remove("SETUPTOOLS_SCM_PRETEND_VERSION");
    if settings.requires_any(&WITH_MESON) {
        recipe.needs_program("git", "");
    }
    Ok(recipe)
}

/// Adds what a step of one's own has to choose, and `[wheels]` says: the Python, and torch's version and GPUs.
pub fn choose_for_step(recipe: &mut Recipe) {
    let Some(series) = recipe.package.as_ref().map(|package| package.python) else { return };
    recipe.guess(format!("the wheel is for Python {series}"));
    if recipe.cuda && recipe.pypi.iter().any(|requirement| pypi_name(requirement) == "torch") {
        recipe
            .pypi
            .iter_mut()
            .filter(|text| *text == "torch")
            .for_each(|text| TORCH_FOR_CUDA.clone_into(text));
        recipe.env.insert("TORCH_CUDA_ARCH_LIST".to_owned(), cuda::TORCH_ARCHITECTURES.to_owned());
        ask_for_torch_headers(recipe);
        recipe.guess(format!(
            "a step has no GPU to ask, so CUDA code is built for {}",
            cuda::TORCH_ARCHITECTURES
        ));
    }
}

/// torch's own headers and CMake files name these.
fn ask_for_torch_headers(recipe: &mut Recipe) {
    for header in ["cublas_v2.h", "cusparse.h", "cusolverDn.h"] {
        recipe.ask(Name::Header(header.to_owned()), true, "torch");
    }
}

/// Without `has_cuda`, the sources decide.
fn recipe(checkout: &Checkout, settings: &Settings, has_cuda: Option<bool>) -> Result<Recipe> {
    let mut recipe = Recipe::new("a Python package", "py312", &["python"]);
    recipe.pypi.clone_from(&settings.requires);
    if !settings.imported.is_empty() {
        recipe.guess(format!(
            "setup.py imports what it does not declare, so the build needs {}",
            settings.imported.join(", ")
        ));
    }
    if needs_cython(checkout, settings) {
        recipe.pypi.push("cython".to_owned());
        recipe.guess("the build needs Cython for its .pyx files, though it does not declare it");
    }
    if let Some((limit, why)) = scikit_build_limit(checkout, settings) {
        recipe.pypi.push(format!("scikit-build-core<{limit}"));
        recipe.guess(format!("scikit-build-core is kept below {limit}, since {why}"));
    }
    if let Some((series, why)) = &settings.python {
        recipe.versions.push((format!("python={series}"), why.clone()));
    }
    let mut package = Package {
        folder: checkout.path("").trim_end_matches('/').to_owned(),
        python: settings.python.as_ref().map_or("3.12", |(series, _)| series),
        pythons: settings.range.clone(),
        is_abi3: is_abi3(checkout, settings),
        ..Package::default()
    };

    let sources = Sources::read(checkout);
    let builds_kernels = || {
        (sources.has_kernels || sources.always_include_cuda())
            && ["cuda", "nvcc"].iter().any(|word| builds_text(checkout, settings).contains(word))
    };
    let has_torch = settings.requires_any(&["torch"]);
    if has_cuda.unwrap_or_else(builds_kernels) {
        add_cuda(&mut recipe, settings);
        package.calls_nvcc = !has_torch;
    }
    if has_torch {
        recipe.needs_program("ninja", "torch");
    }
    let mut options = Vec::new();
    let cmake_folder =
        settings.tool(&["scikit-build", "cmake", "source-dir"]).and_then(|folder| join("", folder));
    let lists = cmake_folder.filter(|folder| !folder.is_empty()).map(|folder| checkout.enter(&folder));
    let lists = lists.as_ref().unwrap_or(checkout);
    if lists.has(cmake::FILE) && (settings.requires_any(&WITH_CMAKE) || settings.script.contains("cmake")) {
        ["cmake", "ninja", "pkg-config"].iter().for_each(|program| recipe.needs_program(program, ""));
        let (mut described, chosen) = describe(lists, &recipe, cmake::describe)?;
        let chosen = cmake::add_requests(&mut recipe, lists, &mut described, &chosen);
        if !chosen.is_empty() {
            recipe.line(format!("export CMAKE_ARGS=\"$CMAKE_ARGS \"{}", quoted(&chosen.join(" "))));
        }
        (package.cmake_options, package.calls_nvcc) = (chosen, false);
        if has_torch && recipe.cuda {
            ask_for_torch_headers(&mut recipe);
        }
    } else if settings.requires_any(&WITH_MESON) {
        ["ninja", "patchelf", "pkg-config"].iter().for_each(|program| recipe.needs_program(program, ""));
        let (mut described, chosen) = describe(checkout, &recipe, meson::describe)?;
        let chosen = meson::add_requests(&mut recipe, checkout, &mut described, &chosen);
        package.settings.extend(chosen.iter().map(|option| format!("setup-args={option}")));
        options.extend(package.settings.iter().map(|setting| format!("-C{setting}")));
        // By default its name is random, and reaches the library.
        options.push("-Cbuild-dir=/tmp/build".to_owned());
    } else {
        ask_for_extensions(&mut recipe, checkout, settings, &sources);
    }
    // pip and Cython are in the toolchain's Python, and what a script finds as a program may come from `pypi`.
    recipe.requests.retain(|request| !settings.requires_any(&[&request.name.text().to_ascii_lowercase()]));
    sources.ask_for_tools(&mut recipe);
    if settings.requires_any(&WITH_CARGO) {
        match settings.tool(&["maturin", "manifest-path"]).and_then(|path| join("", path)) {
            Some(path) if checkout.has(&path) => cargo::add(&mut recipe, checkout, &path)?,
            _ => cargo::add_topmost(&mut recipe, checkout)?,
        }
    }
    if (settings.requires_any(&WITH_GIT) || checkout.has("versioneer.py")) && !checkout.has("PKG-INFO") {
        recipe.read_version_from_git(checkout, "the build");
        if !recipe.git {
            package.awaits_commit = true;
            recipe.env.insert("SETUPTOOLS_SCM_PRETEND_VERSION".to_owned(), "0.0.0".to_owned());
            recipe.guess("the build takes its version from git, and there is no commit, so it is 0.0.0");
        }
    }

    recipe.line("# What an earlier build left would get into the wheel.");
    recipe.line("rm -rf /src/dist/*.whl build/lib build/*.linux-*");
    recipe.line("export PIP_NO_BUILD_ISOLATION=0 # means --no-build-isolation, which pip 9 would refuse");
    recipe.line(format!(
        "python -m pip wheel -v --no-index --no-deps --wheel-dir /src/dist{} .",
        arguments(options)
    ));
    recipe.outputs.push("dist/*.whl".to_owned());
    Ok(Recipe { package: Some(package), ..recipe })
}

fn is_abi3(checkout: &Checkout, settings: &Settings) -> bool {
    let features = settings.setting(&["maturin", "features"]).map(ToString::to_string).unwrap_or_default();
    let manifest = settings.tool(&["maturin", "manifest-path"]).and_then(|path| join("", path));
    let manifest = checkout.text(manifest.as_deref().unwrap_or(cargo::FILE));
    features.contains("abi3")
        || manifest.lines().any(|line| line.starts_with("pyo3") && line.contains("\"abi3"))
        || settings.tool(&["scikit-build", "wheel", "py-api"]).is_some_and(|api| api.starts_with("cp"))
        || settings.setting(&["meson-python", "limited-api"]).and_then(toml::Value::as_bool) == Some(true)
}

/// The first scikit-build-core that may refuse the project's settings, and the sign of that.
fn scikit_build_limit(checkout: &Checkout, settings: &Settings) -> Option<(&'static str, String)> {
    let has = |key: &str| {
        settings.setting(&Vec::from_iter(["scikit-build"].into_iter().chain(key.split('.')))).is_some()
    };
    // With `minimum-version`, later releases behave as that one did.
    if !settings.requires_any(&["scikit-build-core"]) || has("minimum-version") {
        return None;
    }
    let renamed = RENAMED_IN_SCIKIT_BUILD.into_iter().find(|(key, _)| has(key));
    let was_packed_early = || checkout.text("PKG-INFO").starts_with("Metadata-Version: 2.1\n");
    match renamed {
        Some((key, limit)) => Some((limit, format!("that release renamed `{key}`"))),
        None => was_packed_early().then(|| ("0.11", "an earlier one packed this project".to_owned())),
    }
}

/// A back end may ask for Cython only once it runs, if a module's C file was not shipped.
fn needs_cython(checkout: &Checkout, settings: &Settings) -> bool {
    let is_translated = |stem: &str| {
        [".c", ".cc", ".cpp", ".cxx"].iter().any(|ending| checkout.has(&format!("{stem}{ending}")))
    };
    let mut modules = checkout.own_files().filter_map(|path| path.strip_suffix(".pyx")).peekable();
    !settings.requires_any(&["cython"])
        && modules.peek().is_some()
        && (settings.has_own_back_end || !modules.any(is_translated))
}

/// The scripts that may compile kernels, in lower case. A package may also carry them as data.
fn builds_text(checkout: &Checkout, settings: &Settings) -> String {
    (checkout.text(cmake::FILE) + &checkout.text(meson::FILE) + &settings.script).to_ascii_lowercase()
}

/// The back end chooses the other switches itself.
fn describe(
    checkout: &Checkout,
    recipe: &Recipe,
    describe: Describe,
) -> Result<(super::description::Description, Switches)> {
    let mut given = Switches::from([("SKBUILD".to_owned(), true)]);
    let plain = describe(checkout, &given)?;
    let chosen = if recipe.cuda { switches::for_cuda(&plain.switches) } else { Switches::new() };
    given.extend(chosen.clone());
    Ok((if chosen.is_empty() { plain } else { describe(checkout, &given)? }, chosen))
}

fn add_cuda(recipe: &mut Recipe, settings: &Settings) {
    cuda::add(recipe, None);
    let has_torch = settings.requires_any(&["torch"]);
    cuda::add_home(recipe, if has_torch { "CUDA_HOME" } else { &settings.script });
    for name in ["FORCE_CUDA", "USE_CUDA", "WITH_CUDA"] {
        if settings.script.contains(&format!("\"{name}\"")) || settings.script.contains(&format!("'{name}'"))
        {
            recipe.env.insert(name.to_owned(), "1".to_owned());
            recipe.guess(format!("{name}=1 builds the CUDA sources"));
        }
    }
}

/// Asks for what the extensions of a setuptools project compile and link against.
fn ask_for_extensions(recipe: &mut Recipe, checkout: &Checkout, settings: &Settings, sources: &Sources) {
    let origin = checkout.path("setup.py");
    for library in settings::listed(&settings.script, "libraries") {
        recipe.ask(Name::Library(library), false, &origin);
    }
    let words = settings.script.split(|c: char| c.is_whitespace() || "\"'(),[]".contains(c));
    for word in words.filter(|word| word.ends_with("-config") || word.ends_with("_config") || *word == "swig")
    {
        let name = Name::Program(word.to_owned());
        if name.package().is_some() {
            recipe.ask(name, true, &origin);
        }
    }
    if ["Extension", "ext_modules", "cffi_modules"].iter().any(|word| settings.script.contains(word)) {
        sources.ask_for_headers(recipe);
        ask_for_languages(checkout, recipe, false);
    }
    if checkout.has_ending(&[".i"])
        && settings.script.contains(".i")
        && settings.script.to_ascii_lowercase().contains("swig")
    {
        recipe.needs_program("swig", &origin);
    }
}
