//! Building a project's jobs: from a cache where they can be, and else through an executor.

mod ci_keys;
mod exchange;
pub mod exec;
mod failure;
pub mod history;
mod host;
mod job;
pub mod lock_project;
mod network;
pub mod output;
mod publish;
mod schedule;
pub mod shared_cache;
pub mod shell;
mod sources;
pub mod why;

pub use ci_keys::Keys;
pub use publish::{claim, release};
pub use sources::Sources;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use self::exec::Executor;
use crate::base::{Blob, Digest, Error, Fault, RelPath, Result};
use crate::formats::normalize::Report;
use crate::formats::signing::Signers;
use crate::model::{Action, Job, JobId, Tree};
use crate::sandbox::Limits;
use crate::source::Project;
use crate::source::snapshot::{Copies, Stop};
use crate::store::{Area, Context};

/// How often the source is scanned anew because a file changed before it could be copied.
const SNAPSHOT_TRIES: usize = 5;

/// What a build takes from earlier builds.
#[derive(Clone, Copy, PartialEq)]
pub enum Reuse {
    Results,
    /// `--no-cache`: every job runs, and its result replaces the cached one.
    SourceOnly,
    /// An audit: no result, stamp or source copy is read, and none is written.
    Nothing,
}

pub struct Settings {
    pub reuse: Reuse,
    /// How many jobs may run at once.
    pub parallel: usize,
    pub keep_going: bool,
    /// The GPUs for the steps that ask for some; empty leaves the choice to each step.
    pub gpus: Vec<String>,
    pub limits: Limits,
    /// The output folder, if it is not the default one. It holds no symlink.
    pub out: Option<PathBuf>,
    /// Files that are no source, such as a signing key. They hold no symlink.
    pub skip: Vec<PathBuf>,
    /// If set, the checkout's other files are left out.
    pub listed: Option<BTreeSet<RelPath>>,
    /// Jobs with a network may run without a pin, so that one can be taken.
    pub pinning: bool,
    /// Jobs run on hosts that are not known beforehand, so what depends on its host is not cached.
    pub elsewhere: bool,
    pub sharing: Option<shared_cache::Sharing>,
    /// If set, a result that came from a shared cache counts only if one of these signed it.
    pub signers: Option<Signers>,
}

pub struct Build<'a> {
    pub cx: &'a Context,
    pub project: &'a Project,
    /// Each comes after those that it needs.
    pub selected: &'a [JobId],
    pub sources: Sources<'a>,
    settings: &'a Settings,
    executor: &'a dyn Executor,
    hosts: HashMap<JobId, Arc<host::Host>>,
    copies: Option<Copies>,
    /// By job; unset for one that has not ended.
    endings: Vec<OnceLock<Ending>>,
}

pub enum Ending {
    Done(Done),
    Failed(Failed),
}

pub struct Done {
    pub action: Action,
    pub outputs: Arc<Tree>,
    pub normalized: Report,
    /// One for each try.
    pub logs: Vec<Blob>,
    /// How long the step ran, now or when it was cached.
    pub time: Duration,
    pub runtime: String,
    pub cached: bool,
    /// It was made with a `caches` folder that was not empty, or is built on a result that was.
    pub incremental: bool,
    /// It was made with a copy at `/src`, and so has a key of its own; see `Build::key`.
    pub copied: bool,
    /// Its log says that some disk was full, so it is not cached.
    pub lacked_space: bool,
    /// Set if it came from a shared cache, now or earlier.
    pub pulled: Option<crate::store::results::Pulled>,
}

pub struct Failed {
    pub error: Error,
    /// Set if the step ran.
    pub action: Option<Action>,
    pub logs: Vec<Blob>,
    pub time: Duration,
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Settings {
    pub fn new(reuse: Reuse) -> Self {
        Self {
            reuse,
            parallel: cores(),
            keep_going: false,
            gpus: Vec::new(),
            limits: Limits::default(),
            out: None,
            skip: Vec::new(),
            listed: None,
            pinning: false,
            elsewhere: false,
            sharing: None,
            signers: None,
        }
    }
}

impl<'a> Build<'a> {
    /// Hashes the source and takes what the cache has. Nothing is copied, fetched or run.
    pub fn survey(
        cx: &'a Context,
        project: &'a Project,
        selected: &'a [JobId],
        settings: &'a Settings,
        executor: &'a dyn Executor,
    ) -> Result<Self> {
        selected.iter().try_for_each(|&id| project.lock(id).map(drop))?;
        // An audit is of the lock that the receipt names, whatever has become of its definition.
        if settings.listed.is_none() {
            project.check_definitions(selected)?;
        }
        let here = if settings.elsewhere { &[] } else { selected };
        let hosts = host::find(&project.plan, here, &settings.gpus)?;
        for area in [Area::Sources, Area::Failed, Area::History, Area::Logs] {
            cx.store.mark_used(&cx.store.entry(area, project.id()));
        }
        let sources = Sources::scan(cx, project, settings, true)?;
        let mut build = Self {
            cx,
            project,
            selected,
            sources,
            settings,
            executor,
            hosts,
            copies: None,
            endings: Vec::new(),
        };
        build.take_cached()?;
        Ok(build)
    }

    /// Gets ready to run a job that is not among the selected ones.
    pub fn admit(&mut self, id: JobId) -> Result<()> {
        self.project.check_definitions(&[id])?;
        self.hosts.extend(host::find(&self.project.plan, &[id], &self.settings.gpus)?);
        Ok(())
    }

    fn take_cached(&mut self) -> Result<()> {
        self.endings = self.project.plan.jobs.iter().map(|_| OnceLock::new()).collect();
        self.sources.prefetch(self.selected)?;
        for &id in self.selected {
            self.sources.tree(id)?;
            let Some(action) = self.action(id)? else { continue };
            self.pin(id, &action)?;
            if let Some(done) = self.cached(id, action) {
                self.endings[id].get_or_init(|| Ending::Done(done));
            }
        }
        Ok(())
    }

    /// Copies the source of each job that has not ended, and of `also`. Later edits change nothing.
    pub fn snapshot(&mut self, also: &[JobId]) -> Result<()> {
        let mut tries = 1;
        loop {
            let jobs: Vec<JobId> =
                self.selected.iter().filter(|&&id| self.ending(id).is_none()).chain(also).copied().collect();
            if jobs.is_empty() {
                return Ok(());
            }
            match self.sources.copy(&jobs, self.settings.reuse) {
                Ok(copies) => {
                    self.copies = Some(copies);
                    return Ok(());
                }
                Err(Stop::Changed(_)) if tries < SNAPSHOT_TRIES => tries += 1,
                Err(stop) => return Err(stop.into()),
            }
            self.project.forget_git_info();
            self.sources = Sources::scan(self.cx, self.project, self.settings, false)?;
            self.take_cached()?;
        }
    }

    /// Runs the jobs that have not ended. What became of each is in `ending`.
    pub fn run(&mut self) -> Result<()> {
        if self.copies.is_none() {
            self.pull_all()?;
            self.snapshot(&[])?;
        }
        self.prepare_toolchains();
        self.pushing(|ended| schedule::run(self, ended));
        self.cx.cancel.check()?;
        if self.settings.reuse == Reuse::Nothing { Ok(()) } else { history::record(self) }
    }

    /// Those of the jobs that can start now, if they are several.
    fn prepare_toolchains(&self) {
        let mut seen = HashSet::new();
        let locks = self
            .selected
            .iter()
            .filter(|&&id| self.is_ready(id))
            .filter_map(|&id| self.project.lock(id).ok());
        let locks: Vec<_> = locks.filter(|lock| seen.insert(lock.id())).collect();
        if locks.len() > 1 {
            self.executor.prepare(self.cx, &locks);
        }
    }

    /// Whether the job has not ended, and all that it needs is done.
    fn is_ready(&self, id: JobId) -> bool {
        self.ending(id).is_none() && self.job(id).needs.iter().all(|need| self.done(need.job).is_some())
    }

    pub fn job(&self, id: JobId) -> &'a Job {
        &self.project.plan.jobs[id]
    }

    pub fn ending(&self, id: JobId) -> Option<&Ending> {
        self.endings[id].get()
    }

    pub fn done(&self, id: JobId) -> Option<&Done> {
        match self.ending(id)? {
            Ending::Done(done) => Some(done),
            Ending::Failed(_) => None,
        }
    }

    /// The errors of the jobs that failed, each cause once.
    pub fn errors(&self) -> Vec<Error> {
        let mut errors: Vec<Error> = Vec::new();
        for &id in self.selected {
            if let Some(Ending::Failed(Failed { error, .. })) = self.ending(id)
                && error.fault != Fault::Cancelled
                && errors.iter().all(|other| other.message != error.message)
            {
                errors.push(error.clone());
            }
        }
        errors
    }

    /// Fails as the first job that failed did.
    pub fn succeeded(&self) -> Result<()> {
        self.errors().into_iter().next().map_or(Ok(()), Err)
    }

    /// The job's action, once the jobs that it needs are done.
    pub fn action(&self, id: JobId) -> Result<Option<Action>> {
        self.action_with(id, |need| Some(self.done(need)?.outputs.digest()))
    }

    /// The same, where `outputs` gives the tree that each needed job made.
    pub fn action_with(
        &self,
        id: JobId,
        outputs: impl Fn(JobId) -> Option<Digest>,
    ) -> Result<Option<Action>> {
        let job = self.job(id);
        let Some(needs) = job.needs.iter().map(|need| Some((need.at.clone(), outputs(need.job)?))).collect()
        else {
            return Ok(None);
        };
        action(self.project, id, self.sources.tree(id)?.digest(), needs).map(Some)
    }
}

fn action(project: &Project, id: JobId, source: Digest, needs: BTreeMap<RelPath, Digest>) -> Result<Action> {
    let job = &project.plan.jobs[id];
    Ok(Action {
        version: Action::VERSION,
        contract: job.contract,
        toolchain: project.lock(id)?.id(),
        source,
        needs,
        run: job.run.clone(),
        env: project.env(id)?,
        outputs: job.outputs.clone(),
        optional_outputs: job.optional_outputs.clone(),
        gpu: !job.gpus.is_empty(),
        network: job.network,
        host_specific: job.host_specific,
        caches: job.caches.clone(),
    })
}
