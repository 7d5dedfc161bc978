//! The table's axes, and their combinations.

use std::sync::LazyLock;

use regex::Regex;
use toml::Spanned;

use crate::base::{Error, Result};
use crate::model::Manifest;
use crate::model::definition::pypi_name;
use crate::model::manifest::{Name, Table, Text};
use crate::model::plan::{Job, Plan};
use crate::model::wheels::{BUILD, Wheels};
use crate::recipes::checkout::pattern;

pub const X86_64: &str = "manylinux_2_28_x86_64";
pub const AARCH64: &str = "manylinux_2_28_aarch64";
pub const WINDOWS: &str = "win_amd64";
pub const PLATFORMS: [&str; 3] = [X86_64, AARCH64, WINDOWS];
/// The value of `cuda` for a wheel without it.
pub const CPU: &str = "cpu";

static PYTHON: LazyLock<Regex> = LazyLock::new(|| pattern(r"^3\.([89]|[1-9][0-9])(-abi3)?$"));
static CUDA: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(cpu|[1-9][0-9]?\.[0-9])$"));
static ARCHITECTURE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[1-9][0-9]?\.[0-9][af]?(\+PTX)?$"));
static VERSION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[0-9]+(\.[0-9]+)*((a|b|rc|\.dev|\.post)[0-9]+)?$"));

/// A version's first two numbers.
pub type Series = (u32, u32);

pub fn series(version: &str) -> Series {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// One wheel of the table.
pub struct Variant<'a> {
    /// Its job of the step that builds.
    pub job: &'a Job,
}

pub fn variants(plan: &Plan) -> Vec<Variant<'_>> {
    Vec::from_iter(plan.jobs.iter().filter(|job| job.step == BUILD).map(|job| Variant { job }))
}

impl<'a> Variant<'a> {
    pub fn name(&self) -> &'a str {
        self.job.name.last_name()
    }

    /// Such as `3.12`.
    pub fn python(&self) -> &'a str {
        self.job.matrix["python"].trim_end_matches("-abi3")
    }

    pub fn is_abi3(&self) -> bool {
        self.job.matrix["python"].ends_with("-abi3")
    }

    pub fn platform(&self) -> &'a str {
        &self.job.matrix["platform"]
    }

    pub fn cuda(&self) -> Option<&'a str> {
        self.job.matrix.get("cuda").map(String::as_str).filter(|version| *version != CPU)
    }

    /// Each axis of `requires`, with its version.
    pub fn requires(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let all = self.job.matrix.iter().map(|(axis, value)| (&axis[..], &value[..]));
        all.filter(|(axis, _)| !["python", "platform", "cuda"].contains(axis))
    }

    pub fn version_of(&self, project: &str) -> Option<&'a str> {
        self.requires().find(|(axis, _)| pypi_name(axis) == project).map(|(_, version)| version)
    }

    /// Whether `file` is a wheel of that version that this variant's build can install.
    pub fn can_install(&self, file: &str, version: &str) -> bool {
        let parts = Vec::from_iter(file.strip_suffix(".whl").unwrap_or_default().split('-'));
        let [_, found, .., pythons, abi, platforms] = parts[..] else { return false };
        let own = series(self.python()).1;
        let fits = |tag: &str| match tag.strip_prefix("cp3").and_then(|minor| minor.parse::<u32>().ok()) {
            Some(minor) => minor == own && !abi.ends_with('t') || minor < own && abi == "abi3",
            None => tag.starts_with("py3"),
        };
        found.strip_prefix(version).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '+']))
            && pythons.split('.').any(fits)
            && (platforms == "any" || platforms.contains("linux") && platforms.contains("x86_64"))
    }

    /// The error for a combination that cannot be built. `axes` are those that clash.
    pub fn impossible(&self, axes: &[&str], why: impl std::fmt::Display) -> Error {
        let values = self.job.matrix.iter().filter(|(axis, _)| axes.contains(&&axis[..]));
        let values = Vec::from_iter(values.map(|(axis, value)| format!("{axis} = \"{value}\"")));
        let error = Error::input(format!("the wheel `{}` cannot be built: {why}", self.name()));
        let error = error.at(self.job.place.clone());
        match values.len() {
            0 | 1 => error,
            _ => error.hint(format!("to leave it out, add `{{ {} }}` to `exclude`", values.join(", "))),
        }
    }
}

/// The table's axes, checked. `name` makes a key that points at the table.
pub fn matrix(
    manifest: &Manifest,
    wheels: &Wheels,
    name: impl Fn(&str) -> Name,
) -> Result<Table<Vec<Spanned<Text>>>> {
    let check = |values: &[Spanned<Text>], form: &Regex, what: &str| match values
        .iter()
        .find(|value| !form.is_match(&value.get_ref().0))
    {
        Some(bad) => Err(manifest.error(bad.span(), format!("{:?} is not {what}", bad.get_ref().0))),
        None => Ok(()),
    };
    let key = name("python");
    if wheels.python.is_empty() {
        return Err(manifest.error(key.span(), "[wheels] names no Python").hint("add `python = [\"3.12\"]`"));
    }
    check(&wheels.python, &PYTHON, "a Python from 3.8 on, such as \"3.12\" or \"3.11-abi3\"")?;
    check(&wheels.cuda, &CUDA, "a CUDA version such as \"12.8\", or \"cpu\"")?;
    check(&wheels.cuda_archs, &ARCHITECTURE, "a compute capability such as \"8.0\" or \"9.0+PTX\"")?;
    if let Some(first) = wheels.cuda_archs.first().filter(|_| wheels.cuda.is_empty()) {
        return Err(manifest
            .error(first.span(), "`cuda-archs` needs `cuda`")
            .hint("add `cuda = [\"12.8\"]`"));
    }
    let mut platforms = wheels.platforms.clone();
    if let Some(bad) = platforms.iter().find(|platform| !PLATFORMS.contains(&&platform.get_ref().0[..])) {
        let error = manifest.error(bad.span(), format!("there is no platform {:?}", bad.get_ref().0));
        return Err(error.hint(format!("the platforms are {}", PLATFORMS.join(", "))));
    }
    if platforms.is_empty() {
        platforms.push(Spanned::new(key.span(), Text(X86_64.to_owned())));
    }
    let mut matrix = Table::from([(key, wheels.python.clone()), (name("platform"), platforms)]);
    matrix.extend((!wheels.cuda.is_empty()).then(|| (name("cuda"), wheels.cuda.clone())));
    for (project, versions) in &wheels.requires {
        if ["python", "platform", "cuda"].contains(&&project.get_ref()[..]) {
            return Err(manifest.error(project.span(), format!("`{project}` is an axis of its own")));
        }
        check(versions, &VERSION, "a version such as \"2.8\" or \"2.8.0\"")?;
        matrix.insert(project.clone(), versions.clone());
    }
    Ok(matrix)
}
