//! What `pyproject.toml`, `setup.cfg` and `setup.py` say that a build needs. `setup.py` is read, and never run.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use toml::{Table, Value};

use crate::base::Result;
use crate::model::definition::{Text, check_pypi, pypi_name};
use crate::recipes::checkout::{Checkout, pattern};
use crate::recipes::packages::python_project;
use crate::recipes::recipe::Package;

pub const FILE: &str = "pyproject.toml";
/// In the order in which they are preferred.
const PYTHONS: [&str; 8] = ["3.12", "3.13", "3.11", "3.14", "3.10", "3.9", "3.8", "3.7"];
/// The modules that a `setup.py` may import in order to build, and that are not the project's own.
const BUILD_MODULES: [&str; 14] = [
    "numpy",
    "Cython",
    "cffi",
    "pybind11",
    "torch",
    "pkg_resources",
    "packaging",
    "pkgconfig",
    "setuptools_rust",
    "setuptools_scm",
    "skbuild",
    "versioneer",
    "pythran",
    "six",
];

static IMPORT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^\s*(?:import|from) (\w+)"));
static STRING: LazyLock<Regex> = LazyLock::new(|| pattern(r#""([^"\n]*)"|'([^'\n]*)'"#));
static PYTHON_REQUIRES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"python_requires\s*=\s*["']?([<>=!~][^"'\n]*)"#));
/// What Python 3.12 removed, and old build scripts use.
static BEFORE_3_12: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^import imp\b|SafeConfigParser\(|\.readfp\("));

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    build_system: Option<System>,
    project: Table,
    tool: Table,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct System {
    requires: Vec<Text>,
    backend_path: Vec<String>,
}

pub struct Settings {
    /// The build requirements, for pip.
    pub requires: Vec<String>,
    /// Those that are not declared, and that `setup.py` imports.
    pub imported: Vec<String>,
    pub has_build_system: bool,
    pub has_own_back_end: bool,
    /// The text of `setup.py`.
    pub script: String,
    tool: Table,
    /// The Python to build with, and why, unless the usual one will do.
    pub python: Option<(&'static str, String)>,
    /// Its `requires-python`.
    pub range: Option<String>,
}

impl Settings {
    pub fn read(checkout: &Checkout) -> Result<Self> {
        let document = checkout.has(FILE).then(|| checkout.document(FILE)).transpose()?;
        let file: File = document.as_ref().map(|document| document.parse()).transpose()?.unwrap_or_default();
        let (script, config) = (checkout.text("setup.py"), checkout.text("setup.cfg"));
        let mut requires = Vec::new();
        for (text, document) in
            file.build_system.iter().flat_map(|system| &system.requires).zip(document.iter().cycle())
        {
            check_pypi(text.get_ref()).map_err(|error| error.at(document.place(text.span())))?;
            requires.push(text.get_ref().clone());
        }
        let mut others = listed(&script, "setup_requires");
        others.extend(config_list(&config, "setup_requires"));
        others.extend(file.tool.get("hatch").map(hatch_requirements).unwrap_or_default());
        let is_new =
            |requires: &[String], new: &str| requires.iter().all(|old| pypi_name(old) != pypi_name(new));
        for other in others
            .into_iter()
            .filter(|other| check_pypi(other).is_ok() && pypi_name(other) != "pytest-runner")
        {
            requires.extend(is_new(&requires, &other).then_some(other));
        }

        let mut imported = Vec::new();
        for found in IMPORT.captures_iter(&script).filter(|found| BUILD_MODULES.contains(&&found[1])) {
            let requirement = python_project(&found[1]);
            let is_own = checkout.has(&format!("{}.py", &found[1]))
                || checkout.has(&format!("{}/__init__.py", &found[1]));
            // A project that declares its requirements has left an optional import out on purpose.
            let is_optional = file.build_system.is_some()
                && found[0].trim_start_matches('\n').starts_with(' ')
                && &found[1] != "torch";
            let is_limit = requirement.contains('<');
            if !is_own
                && !is_optional
                && (is_limit || is_new(&requires, &requirement))
                && !imported.contains(&requirement)
            {
                imported.push(requirement);
            }
        }
        requires.extend(imported.iter().cloned());

        let range = file.project.get("requires-python").and_then(Value::as_str).map(str::to_owned);
        let range =
            range.or_else(|| Some(PYTHON_REQUIRES.captures(&format!("{script}\n{config}"))?[1].to_owned()));
        let is_old = BEFORE_3_12.is_match(&script) || BEFORE_3_12.is_match(&checkout.text("versioneer.py"));
        let python = choose_python(range.as_deref(), is_old);
        Ok(Self {
            requires,
            imported,
            has_build_system: file.build_system.is_some(),
            has_own_back_end: file.build_system.is_some_and(|system| !system.backend_path.is_empty()),
            script,
            tool: file.tool,
            python,
            range,
        })
    }

    pub fn requires_any(&self, names: &[&str]) -> bool {
        self.requires.iter().any(|requirement| names.contains(&&pypi_name(requirement)[..]))
    }

    /// The value at `path` under `[tool]`.
    pub fn setting(&self, path: &[&str]) -> Option<&Value> {
        let (first, rest) = path.split_first()?;
        rest.iter().try_fold(self.tool.get(*first)?, |value, key| value.get(key))
    }

    /// The same, if it is text.
    pub fn tool(&self, path: &[&str]) -> Option<&str> {
        self.setting(path)?.as_str()
    }
}

fn choose_python(range: Option<&str>, is_old: bool) -> Option<(&'static str, String)> {
    let package = Package { pythons: range.map(str::to_owned), ..Package::default() };
    let is_new = |series: &str| series[2..].parse().is_ok_and(|minor: u32| minor >= 12);
    let fits = |series: &&str| package.allows(series) && !(is_old && is_new(series));
    let series = PYTHONS.into_iter().find(fits).filter(|series| *series != PYTHONS[0])?;
    let why = if is_old {
        "the build script uses what Python 3.12 removed"
    } else {
        "the project's range of Pythons"
    };
    Some((series, why.to_owned()))
}

/// The strings of each list that a script gives `keyword`.
pub fn listed(script: &str, keyword: &str) -> Vec<String> {
    let list = pattern(&format!(
        r#"(?i){keyword}["'\]]*\s*(?:\+?=|:|\.append|\.extend)\s*\(?[\[(]?((?:\s*["'][^\n]*?["']\s*,?)+)"#
    ));
    let lists = Vec::from_iter(list.captures_iter(script).filter_map(|found| Some(found.get(1)?.as_str())));
    let strings = lists.into_iter().flat_map(|list| STRING.captures_iter(list));
    strings.filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str().to_owned())).collect()
}

/// The value of `key` in `setup.cfg`, an item a line.
fn config_list(config: &str, key: &str) -> Vec<String> {
    let mut lines = config.lines().skip_while(|line| !line.starts_with(key));
    let first = lines.next().and_then(|line| Some(line.split_once('=')?.1));
    let items = first.into_iter().chain(lines.take_while(|line| line.starts_with([' ', '\t'])));
    items.map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect()
}

/// What hatch's build hooks ask for. Those that are off by default are left out.
fn hatch_requirements(hatch: &Value) -> Vec<String> {
    let build = hatch.get("build");
    let wheel = build.and_then(|build| build.get("targets")?.get("wheel"));
    let hooks = [build, wheel]
        .into_iter()
        .flatten()
        .filter_map(|table| table.get("hooks")?.as_table())
        .flat_map(Table::values);
    let enabled = hooks.filter(|hook| hook.get("enable-by-default").and_then(Value::as_bool) != Some(false));
    let lists = [build, wheel]
        .into_iter()
        .flatten()
        .chain(enabled)
        .filter_map(|table| table.get("dependencies")?.as_array());
    lists.flatten().filter_map(|item| Some(item.as_str()?.to_owned())).collect()
}
