//! Are this manifest, these locks and these files the inputs that a receipt names? Nothing is run.
//!
//! The jobs come from the manifest, never from the receipt, which could name any command.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;

use super::choices::{self, Checkout, Choice, ReceiptJobs};
use super::{Kind, MOST_PROBLEMS, Problem, Release, contrast, conversions, details};
use crate::audit::copies::{Copied, Given, GivenTree, Giver};
use crate::audit::origin::Origin;
use crate::base::{Digest, Error, RelPath, Result, printable};
use crate::build;
use crate::build::output::{Origins, SourceList};
use crate::build::{Reuse, Scanned, Settings};
use crate::model::explain::{self, Side};
use crate::model::output_names::SOURCES;
use crate::model::{Action, Artifact, HostFacts, JobId, Listing, Receipt, Tree, manifest, project_lock};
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
    /// What the jobs have without making it.
    given: Vec<GivenTree>,
    pub caveats: Caveats,
    /// How these inputs are not the receipt's.
    pub problems: Vec<Problem>,
}

/// How the receipt's build is not what a plain build of the checkout would be.
#[derive(Clone, Default, Serialize)]
pub struct Caveats {
    /// Files of the checkout that the receipt's listing does not have.
    left_out: Vec<RelPath>,
    pub from_receipt: Vec<Choice>,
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
    /// `jobs` as they are in the checkout, without the files `skip`, with their outputs going to `out`.
    pub fn current(
        cx: &Context,
        mut project: Project,
        jobs: Vec<JobId>,
        out: &Path,
        skip: Vec<PathBuf>,
    ) -> Result<Self> {
        project.is_audited = true;
        project.check_definitions(&jobs)?;
        let settings = Settings { out: Some(out.to_owned()), skip, ..Settings::new(Reuse::Nothing, None) };
        let ((list, repositories, given), _) = scan(cx, &project, &settings, |build| gather(build, &jobs))?;
        Ok(Self {
            project,
            jobs,
            list,
            repositories,
            given,
            caveats: Caveats::default(),
            problems: Vec::new(),
        })
    }

    /// The receipt's jobs, under its options and locks.
    pub fn recall(cx: &Context, release: &Release, checkout: Checkout) -> Result<Self> {
        let Release { receipt, folder, .. } = release;
        let (strict, is_bundle) = (checkout.strict, checkout.bundled_repositories.is_some());
        let (project, recorded_jobs, from_receipt) = choices::repeat(release, checkout)?;
        let jobs = project.plan.with_needs(recorded_jobs.keys().copied());
        let listed = SourceList::read(folder)?;
        let paths = listed.as_ref().map(|listed| listed.files.keys().cloned().collect());
        let mut problems = Vec::new();
        let settings =
            Settings { out: Some(folder.clone()), listed: paths, ..Settings::new(Reuse::Nothing, None) };
        let ((list, repositories, given), left_out) = scan(cx, &project, &settings, |build| {
            let gathered = gather(build, &jobs)?;
            problems.extend(
                listed
                    .iter()
                    .flat_map(|listed| other_source(&project.root, &listed.files, &gathered.0.files)),
            );
            let source_is_reported = !problems.is_empty();
            problems.extend(other_locks(&project, &jobs, &recorded_jobs, listed.as_ref())?);
            for &id in &jobs {
                problems.extend(other_inputs(build, id, &recorded_jobs, source_is_reported)?);
            }
            Ok(gathered)
        })?;
        if let Some(first) =
            problems.iter_mut().find(|problem| listed.is_none() && problem.kind == Kind::OtherInputs)
        {
            let usual = "line ends (`core.autocrlf`), `export-subst` and further files are the usual causes of other source";
            first
                .details
                .push(format!("with no {SOURCES} beside the receipt, no file can be named; {usual}"));
        }
        if project.plan.options != receipt.options {
            let details = vec!["the manifest has options that the receipt does not".to_owned()];
            problems.push(Problem::new(Kind::OtherInputs, "options", details));
        }
        // A bundle must not show its reader source that was not built.
        if strict || is_bundle {
            problems.extend(left_out.iter().enumerate().map(|(index, path)| {
                let cause =
                    (index < MOST_PROBLEMS).then(|| conversions::explain(&project.root, path, None, None));
                let why =
                    ["the receipt's build did not have it".to_owned()].into_iter().chain(cause.flatten());
                Problem::new(Kind::OtherSource, path, why.collect())
            }));
        }
        if strict {
            problems.extend(from_receipt.iter().map(Choice::refused));
        }
        Ok(Self {
            project,
            jobs,
            list,
            repositories,
            given,
            caveats: Caveats { left_out, from_receipt },
            problems,
        })
    }

    pub fn given<'a>(&'a self, cx: &'a Context, receipt: &Receipt) -> Result<Given<'a>> {
        Given::new(&cx.store, &self.project, &self.given, receipt)
    }

    /// The copies among those artifacts of `receipt` whose bytes `find` has.
    pub fn copies(
        &self,
        cx: &Context,
        receipt: &Receipt,
        find: impl Fn(&RelPath, Digest) -> Option<PathBuf> + Sync,
    ) -> Result<BTreeSet<Copied>> {
        let given = self.given(cx, receipt)?;
        let artifacts = Vec::from_iter(
            receipt.jobs.iter().flat_map(|job| job.artifacts.iter().map(move |file| (&job.name, file))),
        );
        let copies = artifacts.par_iter().filter_map(|(job, Artifact { path, leaf })| {
            let digest = leaf.blob()?.digest;
            Some(given.copies(job, path, digest, &find(path, digest)?))
        });
        Ok(copies.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// The commit that these inputs are, or why they are none. With `is_whole`, so must the manifest and its locks be.
    pub fn origin(&self, is_whole: bool) -> Result<Origin> {
        if let Some(choice) = self.caveats.from_receipt.iter().find(|choice| choice.is_from_git()) {
            return Err(Error::mismatch(format!("the checkout does not give {choice}")));
        }
        let root = &self.project.root;
        let locks = self.jobs.iter().filter_map(|&id| self.project.lock(id).ok()?.path().canonicalize().ok());
        let own = [manifest::FILE, project_lock::FILE].map(|name| root.join(name)).into_iter().chain(locks);
        let own = own.filter(|path| is_whole && path.exists());
        let own = BTreeSet::from_iter(
            own.filter_map(|path| RelPath::new(path.strip_prefix(root).ok()?.to_str()?).ok()),
        );
        Origin::of(&self.project, self.list.files.keys().chain(&own), &self.caveats.left_out)
    }
}

/// Hashes every file of the checkout, and calls `look`. Also gives the files that `settings` does not list.
fn scan<T>(
    cx: &Context,
    project: &Project,
    settings: &Settings,
    look: impl FnOnce(&Scanned<'_>) -> Result<T>,
) -> Result<(T, Vec<RelPath>)> {
    // With no job selected, none asks this machine for a GPU.
    let build = build::scan(cx, project, &[], settings)?;
    Ok((look(&build)?, build.sources.unlisted().to_vec()))
}

/// The jobs' files from the checkout, their repositories, and all that they are given.
fn gather(build: &Scanned<'_>, jobs: &[JobId]) -> Result<(SourceList, Arc<Tree>, Vec<GivenTree>)> {
    let (mut origins, mut given, mut mounts) = (Origins::default(), Vec::new(), HashMap::new());
    for &job in jobs {
        origins.add(build.project, job, build.sources.checkout(job)?)?;
        let tree = build.sources.tree(job)?;
        for id in build
            .action_with(job, |_| Some(tree.id()))?
            .into_iter()
            .flat_map(|action| action.mounts.into_values())
        {
            let tree = mounts.entry(id).or_insert_with(|| build.cx.store.read_tree(id, None)).clone()?;
            given.push(GivenTree { job, from: Giver::Dependency, tree });
        }
        given.push(GivenTree { job, from: Giver::Source, tree });
    }
    Ok((origins.list(), build.sources.repositories(jobs)?, given))
}

fn other_source(root: &Path, listed: &Listing, found: &Listing) -> Vec<Problem> {
    let differing = listed.iter().filter(|&(path, leaf)| found.get(path) != Some(leaf));
    let problem = |(index, (path, leaf))| {
        let cause =
            (index < MOST_PROBLEMS).then(|| conversions::explain(root, path, Some(leaf), found.get(path)));
        Problem::new(
            Kind::OtherSource,
            path,
            contrast(Some(leaf), found.get(path)).into_iter().chain(cause.flatten()).collect(),
        )
    };
    differing.enumerate().map(problem).collect()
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
