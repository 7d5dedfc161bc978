//! Are this manifest, these locks and these files the inputs that a receipt names? Nothing is run.
//!
//! The jobs come from the manifest, never from the receipt, which could name any command.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use super::choices::{self, Checkout, Choice, ReceiptJobs};
use super::{Kind, Problem, Release, contrast, details};
use crate::base::{RelPath, Result, printable};
use crate::build;
use crate::build::output::{Origins, SourceList};
use crate::build::{Reuse, Scanned, Settings};
use crate::model::explain::{self, Side};
use crate::model::{Action, HostFacts, JobId, Listing, Selection, Tree};
use crate::source::Project;
use crate::store::Context;

/// Some jobs and their source, every byte of which has just been hashed.
pub struct Inputs {
    pub project: Project,
    /// Each comes after those that it needs.
    pub jobs: Vec<JobId>,
    pub list: SourceList,
    /// From `Sources::repositories`.
    pub repositories: Arc<Tree>,
    pub caveats: Caveats,
    /// How these inputs are not the receipt's.
    pub problems: Vec<Problem>,
}

/// How the receipt's build is not what a plain build of the checkout would be.
#[derive(Default, Serialize)]
pub struct Caveats {
    /// Files of the checkout that the receipt's listing does not have.
    left_out: Vec<RelPath>,
    from_receipt: Vec<Choice>,
}

impl Caveats {
    pub fn lines(&self) -> Vec<String> {
        let files: Vec<String> = (self.left_out.iter())
            .map(|path| {
                format!("left out, since the receipt's build did not have it: {}", printable(path.as_str()))
            })
            .collect();
        let choices = self.from_receipt.iter().map(|choice| format!("taken from the receipt: {choice}"));
        choices.chain(details(&files)).collect()
    }
}

impl Inputs {
    /// The jobs that a bare `hermetic build` has, with their outputs going to `out`.
    pub fn current(cx: &Context, mut project: Project, out: &Path) -> Result<Self> {
        let jobs = project.plan.select(&Selection::default())?;
        project.is_audited = true;
        project.check_definitions(&jobs)?;
        let look = |build: &Scanned<'_>| Ok((listing(build, &jobs)?, build.sources.repositories(&jobs)?));
        let ((list, repositories), _) = scan(cx, &project, out, None, look)?;
        Ok(Self { project, jobs, list, repositories, caveats: Caveats::default(), problems: Vec::new() })
    }

    /// The receipt's jobs, under its options and locks.
    pub fn recall(cx: &Context, release: &Release, checkout: Checkout) -> Result<Self> {
        let Release { receipt, folder, .. } = release;
        let (strict, is_bundle) = (checkout.strict, !checkout.bundled.is_empty());
        let (project, recorded_jobs, from_receipt) = choices::repeat(release, checkout)?;
        let jobs = project.plan.with_needs(recorded_jobs.keys().copied());
        let listed = SourceList::read(folder)?;
        let paths = listed.as_ref().map(|listed| listed.files.keys().cloned().collect());
        let mut problems = Vec::new();
        let ((list, repositories), left_out) = scan(cx, &project, folder, paths, |build| {
            let list = listing(build, &jobs)?;
            problems.extend(listed.iter().flat_map(|listed| other_source(&listed.files, &list.files)));
            let source_is_reported = !problems.is_empty();
            problems.extend(other_locks(&project, &jobs, &recorded_jobs, listed.as_ref())?);
            for &id in &jobs {
                problems.extend(other_inputs(build, id, &recorded_jobs, source_is_reported)?);
            }
            Ok((list, build.sources.repositories(&jobs)?))
        })?;
        if project.plan.options != receipt.options {
            let details = vec!["the manifest has options that the receipt does not".to_owned()];
            problems.push(Problem::new(Kind::OtherInputs, "options", details));
        }
        // A bundle must not show its reader source that was not built.
        if strict || is_bundle {
            let why = || vec!["the receipt's build did not have it".to_owned()];
            problems.extend(left_out.iter().map(|path| Problem::new(Kind::OtherSource, path, why())));
        }
        if strict {
            let why = || vec!["--strict takes no input from the receipt".to_owned()];
            problems.extend(from_receipt.iter().map(|choice| Problem::new(Kind::OtherInputs, choice, why())));
        }
        Ok(Self { project, jobs, list, repositories, caveats: Caveats { left_out, from_receipt }, problems })
    }
}

/// Hashes every file of the checkout, and calls `look`. Also gives the files that are not `listed`.
fn scan<T>(
    cx: &Context,
    project: &Project,
    out: &Path,
    listed: Option<BTreeSet<RelPath>>,
    look: impl FnOnce(&Scanned<'_>) -> Result<T>,
) -> Result<(T, Vec<RelPath>)> {
    let settings = Settings { out: Some(out.to_owned()), listed, ..Settings::new(Reuse::Nothing, None) };
    // With no job selected, none asks this machine for a GPU.
    let build = build::scan(cx, project, &[], &settings)?;
    Ok((look(&build)?, build.sources.unlisted().to_vec()))
}

fn listing(build: &Scanned<'_>, jobs: &[JobId]) -> Result<SourceList> {
    let mut origins = Origins::default();
    jobs.iter().try_for_each(|&id| origins.add(build.project, id, build.sources.checkout(id)?))?;
    Ok(origins.list())
}

fn other_source(listed: &Listing, found: &Listing) -> Vec<Problem> {
    let differing = listed.iter().filter(|&(path, leaf)| found.get(path) != Some(leaf));
    differing
        .map(|(path, leaf)| Problem::new(Kind::OtherSource, path, contrast(Some(leaf), found.get(path))))
        .collect()
}

fn other_locks(
    project: &Project,
    jobs: &[JobId],
    recorded_jobs: &ReceiptJobs<'_>,
    listed: Option<&SourceList>,
) -> Result<Vec<Problem>> {
    let mut problems = BTreeMap::new();
    for (&id, recorded) in jobs.iter().filter_map(|id| recorded_jobs.get_key_value(id)) {
        let (lock, expected) = (project.lock(id)?, recorded.action.toolchain);
        if lock.id() == expected || problems.contains_key(&(expected, lock.id())) {
            continue;
        }
        let (host, ours) = (HostFacts::new(), Action { toolchain: lock.id(), ..recorded.action.clone() });
        let components = listed.and_then(|listed| listed.toolchains.get(&expected).cloned());
        let old = Side { action: &recorded.action, components, host: &host };
        let new = Side { action: &ours, components: Some(lock.components()), host: &host };
        let mut lines = details(&explain::reasons(&old, &new, |_| None));
        lines.push(format!("the receipt's lock has the id {expected}; name it with --lock"));
        problems.insert((expected, lock.id()), Problem::new(Kind::OtherLock, lock.name(), lines));
    }
    Ok(problems.into_values().collect())
}

/// What differs in one job, besides its lock and the source files that have been reported.
fn other_inputs(
    build: &Scanned<'_>,
    id: JobId,
    recorded_jobs: &ReceiptJobs<'_>,
    source_is_reported: bool,
) -> Result<Option<Problem>> {
    let job = build.job(id);
    let problem = |details| Ok(Some(Problem::new(Kind::OtherInputs, &job.name, details)));
    let Some(recorded) = recorded_jobs.get(&id) else {
        return problem(vec!["the receipt's jobs need it, and the receipt does not have it".to_owned()]);
    };
    let made = |need| Some(recorded_jobs.get(&need)?.outputs().ok()?.id());
    let Some(action) = build.action_with(id, made)? else { return Ok(None) };
    let source = if source_is_reported { recorded.action.source } else { action.source };
    let action = Action { source, toolchain: recorded.action.toolchain, ..action };
    if job.matrix != recorded.matrix {
        return problem(vec![format!("its matrix is {:?}, not {:?}", job.matrix, recorded.matrix)]);
    }
    if job.publish != recorded.is_published() {
        return problem(vec![format!("it has `publish = {}`, and in the receipt the opposite", job.publish)]);
    }
    let (action, expected) = (action.unlabelled(), recorded.action.unlabelled());
    if action == expected {
        return Ok(None);
    }
    let (ours, host) = (build.sources.tree(id)?, HostFacts::new());
    let side = |action| Side { action, components: None, host: &host };
    let tree = |digest| build.cx.store.read_tree(digest, Some(&ours)).ok();
    problem(details(&explain::reasons(&side(&expected), &side(&action), tree)))
}
