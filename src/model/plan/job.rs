//! A step with one combination of its matrix filled in.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use toml::Spanned;

use super::matrix::{self, Combination};
use super::scope::{Scope, Target};
use crate::base::{Document, Error, Pattern, Place, RelPath, Result};
use crate::model::contract::{EPOCH, Env, HOME_DIR, SOURCE_DIR, Versions, base_env};
use crate::model::definition::MOUNT_POINTS;
use crate::model::manifest::{Epoch, GitInfo, List, Manifest, Name, Step};
use crate::model::stabilize::Stabilize;
use crate::model::wheels;

/// Linux refuses an argument or a variable of 128 KiB.
const MAX_TEXT: usize = 120 << 10;

/// An index into `Plan::jobs`.
pub type JobId = usize;

pub struct Job {
    /// `STEP` or `STEP/VARIANT`.
    pub name: RelPath,
    pub step: String,
    pub matrix: BTreeMap<String, String>,
    /// The step's name in the manifest.
    pub place: Place,
    pub lock: Option<LockName>,
    pub needs: Vec<Need>,
    pub run: String,
    pub env: Env,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// Where each of `outputs` is written.
    pub output_places: Vec<Place>,
    pub optional_outputs: Vec<String>,
    pub caches: Vec<String>,
    pub contract: Versions,
    pub stabilize: BTreeSet<Stabilize>,
    pub gpus: Vec<String>,
    pub host_specific: bool,
    pub compile_cache: bool,
    pub network: bool,
    /// The names of the variables that it gets from the caller.
    pub secrets: BTreeSet<String>,
    pub publish: bool,
    pub epoch: Epoch,
    pub git_info: GitInfo,
    pub git: bool,
    pub timeout: Option<Duration>,
    pub retries: u8,
    /// Whether it is built when no step is named.
    pub default: bool,
}

impl Job {
    /// Whether `path` can be one of a job's `caches`.
    pub fn may_keep(path: &str) -> bool {
        check_cache_folder(path, &[]).is_ok()
    }

    /// Whether its toolchain is one that `hermetic lock` makes for `[wheels]`.
    pub fn has_wheel_lock(&self) -> bool {
        self.lock.as_ref().is_some_and(|lock| lock.is_for_wheels)
    }
}

pub struct LockName {
    pub name: String,
    pub place: Place,
    /// The step names it, so `--lock` does not replace it.
    pub own: bool,
    is_for_wheels: bool,
}

pub struct Need {
    pub job: JobId,
    /// Its outputs' place under `/in`.
    pub at: RelPath,
}

/// The job, still without its needs.
pub fn fill(
    manifest: &Manifest,
    options: &BTreeMap<String, String>,
    name: &Name,
    step: &Step,
    combination: Combination,
) -> Result<Job> {
    let document = &manifest.document;
    let scope = Scope { manifest, options, matrix: &combination.values };
    let expand = |text: &str, span, target| {
        let text = scope.expand(text, &span, target)?;
        if text.contains('\0') {
            return Err(document.error(span, "this text holds a NUL, which no program can be given"));
        }
        if text.len() > MAX_TEXT {
            return Err(document
                .error(span, "this text is longer than the limit of 120 KiB")
                .hint("move it into a file of the source"));
        }
        Ok(text)
    };
    let patterns = |list: &[Spanned<String>]| {
        let pattern = |written: &Spanned<String>| {
            let text = expand(written.get_ref(), written.span(), Target::Text)?;
            Pattern::new(&text).map_err(|error| error.at(document.place(written.span())))?;
            Ok(text)
        };
        list.iter().map(pattern).collect::<Result<Vec<_>>>()
    };

    let mut env = Env::new();
    for (variable, value) in
        manifest.body.env.iter().filter(|(variable, _)| !step.env.contains_key(*variable)).chain(&step.env)
    {
        if variable.get_ref().is_empty() || variable.get_ref().contains(['=', '\0']) {
            return Err(
                document.error(variable.span(), format!("{:?} cannot name a variable", variable.get_ref()))
            );
        }
        env.insert(variable.get_ref().clone(), expand(&value.get_ref().0, value.span(), Target::Text)?);
    }
    env.extend(combination.values.iter().map(|(axis, value)| (matrix::variable(axis), value.clone())));

    let mut inputs = patterns(step.inputs.as_deref().unwrap_or_default())?;
    if step.inputs.is_none() || !inputs.is_empty() && inputs.iter().all(|text| text.starts_with('!')) {
        inputs.insert(0, "**".to_owned());
    }
    let lock = step.lock.as_ref().or(manifest.body.lock.as_ref()).map(|written| {
        let name = expand(written.get_ref(), written.span(), Target::Text)?;
        Ok::<_, crate::base::Error>(LockName {
            is_for_wheels: manifest.body.wheels.is_some() && name.starts_with(wheels::LOCKS_FOLDER),
            name,
            place: document.place(written.span()),
            own: step.lock.is_some(),
        })
    });
    if let Some(info) = &step.git_info
        && let GitInfo::Source(source) = info.get_ref()
        && manifest.body.source.get(source.as_str()).is_none_or(|source| source.git.is_none())
    {
        let known =
            manifest.body.source.keys().map(|name| name.get_ref().as_str()).filter(|name| name != source);
        return Err(document
            .error(info.span(), format!("there is no git source `{source}`"))
            .suggest(source, known));
    }
    let current = Versions::CURRENT;
    Ok(Job {
        step: name.get_ref().clone(),
        place: document.place(name.span()),
        lock: lock.transpose()?,
        needs: Vec::new(),
        run: expand(step.run.get_ref(), step.run.span(), Target::Shell)?,
        secrets: secret_names(document, &step.secrets, &env)?,
        publish: step.publish,
        env,
        inputs,
        outputs: patterns(&step.outputs)?,
        output_places: step.outputs.iter().map(|written| document.place(written.span())).collect(),
        optional_outputs: patterns(&step.optional_outputs)?,
        caches: cache_folders(document, &step.caches)?,
        contract: Versions {
            normalize: if step.normalize { current.normalize } else { 0 },
            nvcc: if step.deterministic_nvcc { current.nvcc } else { 0 },
            ..current
        },
        stabilize: step.stabilize.iter().copied().collect(),
        gpus: step.gpu.0.clone(),
        host_specific: step.host_specific,
        compile_cache: step.compile_cache,
        network: step.network,
        // The pin of a job with a network must outlive a commit.
        epoch: (manifest.body.epoch.filter(|&epoch| epoch != Epoch::Commit || !step.network))
            .unwrap_or(Epoch::Seconds(EPOCH)),
        git: step.git,
        git_info: step.git_info.as_ref().map_or(GitInfo::Nobody, |info| info.get_ref().clone()),
        timeout: step.timeout.map(|timeout| timeout.0),
        retries: step.retries,
        default: step.default,
        name: combination.name,
        matrix: combination.values,
    })
}

fn secret_names(document: &Document, list: &List, env: &Env) -> Result<BTreeSet<String>> {
    let check = |written: &Spanned<String>| {
        let name = written.get_ref();
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_name {
            let error = document.error(written.span(), "this is not the name of a variable");
            return Err(error.hint("write only the name, and set the variable where you run hermetic"));
        }
        if env.contains_key(name) || base_env().contains_key(name) || name == "JOBS" {
            let setter = if env.contains_key(name) { "the manifest" } else { "hermetic" };
            return Err(
                document.error(written.span(), format!("{name} cannot be a secret: {setter} sets it"))
            );
        }
        Ok(name.clone())
    };
    list.iter().map(check).collect()
}

const MAX_FOLDERS: usize = 16;
const MAX_BYTES: usize = 255;
/// Engines mount things of their own at these.
const ENGINES_OWN: [&str; 3] = ["/etc", "/run", "/var/tmp"];

/// The folders that a step keeps between its runs, tidied and sorted, so that one meaning has one action.
fn cache_folders(document: &Document, list: &List) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for written in list {
        let path = check_cache_folder(written.get_ref(), &paths)
            .map_err(|error| error.at(document.place(written.span())))?;
        paths.push(path);
    }
    paths.sort();
    Ok(paths)
}

fn check_cache_folder(text: &str, others: &[String]) -> Result<String> {
    let Some(relative) = text.strip_prefix('/') else {
        return Err(Error::input("a cache folder needs an absolute path")
            .hint(format!("such as /ccache; the home folder is {HOME_DIR}")));
    };
    let path = format!("/{}", RelPath::new(relative).map_err(|cause| Error::input(cause.to_string()))?);
    if others.len() == MAX_FOLDERS || path.len() > MAX_BYTES || path.contains(':') {
        return Err(Error::input(format!(
            "a step may have {MAX_FOLDERS} cache folders, whose paths have up to {MAX_BYTES} bytes and no `:`"
        )));
    }
    let lies_in = |inner: &str, outer: &str| Path::new(inner).starts_with(outer);
    if lies_in(&path, SOURCE_DIR) {
        return Err(Error::input(format!("a cache folder cannot lie in {SOURCE_DIR}")).hint(
            "every source file has one mtime, so a kept build folder would hide edits; \
             use a tool that keys on content, such as ccache, with /ccache",
        ));
    }
    for taken in MOUNT_POINTS.into_iter().chain(ENGINES_OWN) {
        if lies_in(taken, &path) || lies_in(&path, taken) && taken != HOME_DIR {
            return Err(Error::input(format!(
                "{path} cannot be a cache folder: {taken} is the sandbox's own"
            )));
        }
    }
    match others.iter().find(|other| lies_in(other, &path) || lies_in(&path, other)) {
        Some(other) => Err(Error::input(format!("the cache folders {other} and {path} overlap"))),
        None => Ok(path),
    }
}
