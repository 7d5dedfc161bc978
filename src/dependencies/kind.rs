//! What hermetic knows of one tool's dependencies.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::scope::Scope;
use crate::base::{Digest, Result};
use crate::model::dependencies::{DependencyPins, Details, Package};
use crate::model::{Env, JobId, Tree, contract};
use crate::store::Context;

pub trait Kind: Sync {
    /// Its table in `hermetic.lock`, and the name of its folder in a step.
    fn name(&self) -> &'static str;

    /// The entries that it takes, for the error about one that no kind takes.
    fn examples(&self) -> &'static str;

    /// Whether an entry is of this kind, by the last name of its path, which may be a pattern.
    fn takes(&self, file_name: &str) -> bool;

    /// Reads the project's files. Every build calls it, so it uses no network and runs nothing.
    fn request(&self, scope: &Scope<'_>) -> Result<Request>;

    /// Chooses the packages, and leaves them in the store. By default, those of the request, by their `url`.
    fn resolve(&self, scope: &Scope<'_>, locking: &Locking<'_>) -> Result<Vec<Package>> {
        scope.each(&locking.request.packages, |asked| scope.pin(asked, locking.previous))
    }

    /// Brings the `missing` packages into the store. Those from git are never among them.
    fn fetch(&self, scope: &Scope<'_>, missing: &[&Package]) -> Result<()> {
        scope.each(missing, |package| scope.download(package, &scope.addresses(package)?)).map(drop)
    }

    /// The folder that a step has at `folder()`. The packages are in the store, and its files must end up there.
    /// The result is kept, so a change to what it makes needs a new `pinned::LAYOUT`.
    fn lay_out(&self, cx: &Context, pins: &DependencyPins) -> Result<Arc<Tree>>;

    /// What makes the tool use that folder.
    fn set_up(&self, pins: &DependencyPins) -> Setup;

    /// The package URL's type, with its namespace if it has one, and the name within that.
    fn purl<'a>(&self, package: &'a Package) -> (String, &'a str) {
        ("generic".to_owned(), &package.name)
    }

    /// Whether a bill of materials has the package. One that only guides the tool's choice is no component.
    fn is_listed(&self, _package: &Package) -> bool {
        true
    }

    /// What the tool prints when it wants something that is not pinned, each with the hint for that.
    fn hints(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    fn folder(&self) -> String {
        format!("{}/{}", contract::DEPENDENCIES_DIR, self.name())
    }
}

/// What the project's files ask for.
#[derive(Default)]
pub struct Request {
    /// The packages that they spell out, with all that they say of each. A pin must answer each.
    pub packages: Vec<Package>,
    /// Copied to the pins, for `lay_out` and `set_up`.
    pub settings: Details,
    /// Whatever else decides the pins, such as a range of versions or a toolchain's id.
    pub other: Vec<String>,
}

impl Request {
    /// The order of the packages does not count.
    pub fn id(&self) -> Digest {
        Digest::of_json(&(std::collections::BTreeSet::from_iter(&self.packages), &self.settings, &self.other))
    }
}

/// What `hermetic lock` adds to a `Scope`.
pub struct Locking<'a> {
    pub request: &'a Request,
    /// The pins to keep where they still fit; none under `--update`.
    pub previous: &'a [Package],
    /// Whether `previous` was pinned for this very request.
    pub is_unchanged: bool,
    /// What is to be pinned as `DependencyPins::settings`. It starts as the request's, over the previous ones
    /// if `is_unchanged`.
    pub settings: parking_lot::Mutex<Details>,
    pub steps: &'a dyn Steps,
}

#[derive(Default)]
pub struct Setup {
    /// The manifest's own variables override these.
    pub env: Env,
    /// The text of each file, by its absolute path. The folder that holds it is mounted, so that must be a new
    /// one, such as `bin_folder`. A file that starts with `#!` is executable.
    pub files: BTreeMap<String, String>,
}

/// The folder for scripts that stand in front of a toolchain's programs. It leads `PATH`.
pub fn bin_folder() -> String {
    format!("{}/bin", contract::DEPENDENCIES_DIR)
}

/// A script for `bin_folder` that runs `before`, and then the toolchain's own `program`, which it has as `$real`.
pub fn stand_in(program: &str, before: &str) -> String {
    let own = bin_folder();
    format!(
        r#"#!/bin/sh
real=$(set -f; IFS=:; for folder in $PATH; do
    if [ "$folder" != {own} ] && [ -f "$folder/{program}" ] && [ -x "$folder/{program}" ]; then
        printf %s "$folder/{program}"
        break
    fi
done)
[ -n "$real" ] || {{ echo "{program}: command not found" >&2; exit 127; }}
{before}exec "$real" "$@"
"#
    )
}

/// Runs commands in a job's sandbox while its dependencies are being chosen.
pub trait Steps: Sync {
    fn try_out(&self, trial: &Trial<'_>) -> Result<TrialResult>;
}

pub struct Trial<'a> {
    pub job: JobId,
    /// The job gets these pins, by kind, and no others. `lock` adds those that it has finished.
    pub pins: BTreeMap<String, DependencyPins>,
    /// Runs in place of the job's own command, and then the job's needs are not built.
    pub script: Option<&'a str>,
    pub env: Env,
    pub network: bool,
}

impl Trial<'_> {
    /// The file, in `/src`, that the command may write an answer to.
    pub const REPORT: &'static str = ".hermetic-report";
}

pub struct TrialResult {
    pub succeeded: bool,
    /// The last lines of its log, each indented and after a line end.
    pub log: String,
    /// What it wrote to `Trial::REPORT`.
    pub report: String,
}
