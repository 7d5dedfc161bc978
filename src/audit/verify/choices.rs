//! What a receipt's maker chose, and a rebuild must repeat: options, a lock, a commit.
//!
//! A receipt is not trusted. Each value that comes from it, and not from the checkout or the auditor, is reported.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use super::{Kind, Problem, Release};
use crate::base::{Error, Result, printable};
use crate::build::output::Observations;
use crate::model::contract::EPOCHS;
use crate::model::{Action, Epoch, GitInfo, JobId, Lock, ReceiptJob, Tree, Versions, project_lock};
use crate::source::{Project, WorkTree, project};

/// Where the source is.
#[derive(Default)]
pub struct Checkout {
    /// The manifest's folder.
    pub root: PathBuf,
    /// Replaces the default lock. Without it, the lock that the receipt names is looked for.
    pub lock: Option<Lock>,
    /// A bundle's locks, which stand in for whatever names the manifest has for them.
    pub bundled: Vec<Arc<Lock>>,
    /// The pinned sources whose files the bundle holds.
    pub bundled_sources: Vec<String>,
    /// The bundle's repositories for the steps with `git = true`.
    pub bundled_repositories: Option<Arc<Tree>>,
    /// The options that the auditor expects.
    pub set: Vec<(String, String)>,
    /// Any caveat is a problem.
    pub strict: bool,
    /// A trusted signer had the commit that the auditor asks for, and so vouches for all that comes from git.
    pub is_commit_signed: bool,
}

pub type ReceiptJobs<'a> = HashMap<JobId, &'a ReceiptJob>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Choice {
    /// It is neither the default nor what `--set` says.
    Option { name: String, value: String },
    /// The manifest names another, and `--lock` none.
    Lock { path: String },
    /// This checkout would give steps other values, or none.
    GitInfo { commit: String, describe: String },
    /// The manifest has `epoch = "commit"`, and this checkout has a commit of another time, or none.
    Epoch { seconds: u64 },
    /// Steps with `git = true` get the bundle's repository, which no clone vouches for.
    Repository,
}

/// Opens the checkout as the receipt's maker had it.
pub fn repeat(release: &Release, checkout: Checkout) -> Result<(Project, ReceiptJobs<'_>, Vec<Choice>)> {
    let mut choices = options(release, &checkout)?;
    let set: Vec<_> = release.receipt.options.clone().into_iter().collect();
    let searching = checkout.lock.is_none() && checkout.bundled.is_empty();
    let mut project = Project::open(&checkout.root, &set, checkout.lock)?;
    project.is_audited = true;
    // A bundle holds a source's files, and not the commit or the download that they came from.
    for name in checkout.bundled_sources {
        if let Some(pin) = project.pins.source.get(&name)
            && let Some(rev) = pin.other_hash()
        {
            let why = format!("{rev} is not the commit {}", pin.commit.as_deref().unwrap_or_default());
            return Err(project_lock::contradiction(why).within(format_args!("source `{name}`")));
        }
        project.settled_pins().insert(name);
    }
    let ids: HashMap<_, _> = project.plan.jobs.iter().enumerate().map(|(id, job)| (&job.name, id)).collect();
    let mut recorded_jobs = ReceiptJobs::new();
    for recorded in &release.receipt.jobs {
        let unknown =
            || format!("the receipt has a job {:?}, and the manifest does not", recorded.name.as_str());
        recorded_jobs.insert(*ids.get(&recorded.name).ok_or_else(|| Error::mismatch(unknown()))?, recorded);
    }
    let replaced = searching.then(|| replaced_default(&project, &recorded_jobs, &release.folder)).flatten();
    let mut with_git_info = None;
    for (&id, recorded) in &recorded_jobs {
        let job = &project.plan.jobs[id];
        check_versions(recorded)?;
        with_git_info = with_git_info.max((job.git_info == GitInfo::Project).then_some(id));
        let replaced = replaced.as_ref().filter(|_| job.lock.as_ref().is_none_or(|lock| !lock.own));
        let bundled = checkout.bundled.iter().find(|lock| lock.id() == recorded.action.toolchain);
        if let Some(lock) = bundled.or(replaced) {
            let path = match bundled {
                Some(_) => (!is_named(&project, id, lock, checkout.bundled_repositories.is_some()))
                    .then(|| lock.name().to_string()),
                None => Some(lock.path().display().to_string()),
            };
            choices.extend(path.map(|path| Choice::Lock { path }));
            project.recall_lock(id, lock.clone());
        }
    }
    if let Some(id) = with_git_info {
        choices.extend(git_info(&project.root, recorded_jobs[&id])?);
        project.recall_git_info(id, &recorded_jobs[&id].action.env);
    }
    let dated = recorded_jobs.iter().filter(|&(&id, _)| project.plan.jobs[id].epoch == Epoch::Commit);
    if let Some((&id, recorded)) = dated.min_by_key(|&(&id, _)| id) {
        let seconds = recorded.action.epoch;
        if project.epoch(id).ok() != Some(seconds) {
            choices.push(Choice::Epoch { seconds });
            project.recalled_commit_time = Some(seconds).filter(|seconds| EPOCHS.contains(seconds));
        }
    }
    let has_git = recorded_jobs.keys().any(|&id| project.plan.jobs[id].git);
    choices.extend((has_git && checkout.bundled_repositories.is_some()).then_some(Choice::Repository));
    project.bundled_repositories = checkout.bundled_repositories;
    choices.retain(|choice| !(checkout.is_commit_signed && choice.is_from_git()));
    choices.sort();
    choices.dedup();
    Ok((project, recorded_jobs, choices))
}

fn options(release: &Release, checkout: &Checkout) -> Result<Vec<Choice>> {
    let recorded = &release.receipt.options;
    if let Some((name, value)) = checkout.set.iter().find(|(name, value)| recorded.get(name) != Some(value)) {
        return Err(Error::mismatch(format!("{} was not built with {name}={value}", release.path.display())));
    }
    let declared = project::read_manifest(&checkout.root)?.body.options;
    let chosen = recorded.iter().filter(|&(name, value)| {
        declared.get(name.as_str()).is_none_or(|setting| setting.default.0 != *value)
            && checkout.set.iter().all(|(stated, _)| stated != name)
    });
    Ok(chosen.map(|(name, value)| Choice::Option { name: name.clone(), value: value.clone() }).collect())
}

/// Whether a reader of the manifest would take `lock` for the job's. Only in a bundle is the name alone enough.
fn is_named(project: &Project, id: JobId, lock: &Lock, is_bundle: bool) -> bool {
    match (project.lock(id), &project.plan.jobs[id].lock) {
        (Ok(found), _) => found.id() == lock.id(),
        (Err(_), named) => named.as_ref().filter(|_| is_bundle).is_some_and(|named| {
            Path::new(&named.name).with_extension("lock").file_name() == lock.path().file_name()
        }),
    }
}

/// The lock that `--lock` must have named, if the receipt's jobs did not run on the default one.
fn replaced_default(project: &Project, recorded_jobs: &ReceiptJobs<'_>, folder: &Path) -> Option<Arc<Lock>> {
    let replaced = recorded_jobs.iter().filter(|&(&id, recorded)| {
        let replaceable = project.plan.jobs[id].lock.as_ref().is_none_or(|lock| !lock.own);
        replaceable && !project.lock(id).is_ok_and(|lock| lock.id() == recorded.action.toolchain)
    });
    let (_, recorded) = replaced.min_by_key(|&(&id, _)| id)?;
    // A release may point at one of the auditor's locks, but may not bring its own.
    let observed = Observations::read(folder)
        .and_then(|seen| Some(project.root.join(&seen.jobs.get(&recorded.name)?.lock)))
        .filter(|path| path.canonicalize().is_ok_and(|real| !real.starts_with(folder)));
    let candidates = project::locks_at_hand(&project.root).into_iter().chain(observed);
    let mut locks =
        candidates.filter(|path| path.is_file()).filter_map(|path| project::read_lock(&path).ok());
    locks.find(|lock| lock.id() == recorded.action.toolchain).map(Arc::new)
}

/// Steps paste these values into code, so a receipt may give only what looks like git's own.
fn git_info(root: &Path, recorded: &ReceiptJob) -> Result<Option<Choice>> {
    let [commit, describe] =
        ["GIT_COMMIT", "GIT_DESCRIBE"].map(|name| recorded.action.env.get(name).cloned().unwrap_or_default());
    let is_own = |tree: WorkTree| {
        tree.commit().is_ok_and(|own| own == commit) && tree.describe().is_ok_and(|own| own == describe)
    };
    if WorkTree::around(root).is_some_and(is_own) {
        return Ok(None);
    }
    let is_commit = matches!(commit.len(), 40 | 64) && commit.bytes().all(|byte| byte.is_ascii_hexdigit());
    if !is_commit || !describe.chars().all(|c| c.is_alphanumeric() || "._+-,=@%/".contains(c)) {
        return Err(Error::mismatch(format!(
            "the receipt gives `{}` the commit {commit:?} and the description {describe:?}, which are not this checkout's and not plain words",
            recorded.name
        )));
    }
    Ok(Some(Choice::GitInfo { commit, describe }))
}

/// An older receipt is rebuilt under today's rules. Those of a newer one are not known.
fn check_versions(recorded: &ReceiptJob) -> Result<()> {
    let (contract, newest) = (recorded.action.contract, Versions::CURRENT);
    for (what, version, known) in [
        ("actions", recorded.action.version, 1..=Action::VERSION),
        ("the sandbox contract", contract.sandbox, 1..=newest.sandbox),
        ("the root's assembly", contract.root, 1..=newest.root),
        ("the normalisers", contract.normalize, 0..=newest.normalize),
        ("the nvcc library", contract.nvcc, 0..=newest.nvcc),
    ] {
        if !known.contains(&version) {
            let (job, newest) = (&recorded.name, known.end());
            return Err(Error::input(format!(
                "`{job}` was built with version {version} of {what}, and this hermetic has versions up to {newest}"
            ))
            .hint("upgrade hermetic"));
        }
    }
    Ok(())
}

impl Choice {
    pub fn refused(&self) -> Problem {
        Problem::new(Kind::OtherInputs, self, vec!["--strict takes no input from the receipt".to_owned()])
    }

    pub fn is_from_git(&self) -> bool {
        matches!(self, Self::GitInfo { .. } | Self::Epoch { .. } | Self::Repository)
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&match self {
            Self::Option { name, value } => format!("the option {name}={value}"),
            Self::Lock { path } => format!("the lock {path}, in place of the manifest's"),
            Self::GitInfo { commit, describe } => format!("GIT_COMMIT={commit} and GIT_DESCRIBE={describe}"),
            Self::Epoch { seconds } => format!("SOURCE_DATE_EPOCH={seconds}, as the time of the commit"),
            Self::Repository => "the bundle's `.git`, for the steps with `git = true`".to_owned(),
        }))
    }
}
