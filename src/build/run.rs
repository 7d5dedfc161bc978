//! The third phase of a build: running the jobs that no cache had, and recording what became of them.

use std::collections::HashSet;
use std::sync::mpsc;
use std::time::Duration;

use parking_lot::Mutex;

use super::exec::{Attempt, Executor, Made, Outcome, Sharing};
use super::failure::{self, Kept};
use super::job_result::{Done, Failed, JobResult};
use super::result_cache::Query;
use super::scan::Scanned;
use super::schedule::{Cores, Schedule};
use super::settings::Reuse;
use super::shared_compiles::JobCompiles;
use super::stage::Staged;
use super::{history, network, secrets, shared_layers};
use crate::base::{Cause, Error, Result, parallel};
use crate::dependencies;
use crate::model::JobId;
use crate::store::results::Pulled;

const PUSHES_AT_ONCE: usize = 4;
/// Of packed packages: about a compiler's.
const LARGE_TOOLCHAIN_BYTES: u64 = 100 << 20;

/// A build in which no more jobs can start.
pub struct Ran<'a> {
    pub staged: Staged<'a>,
}

/// A build in which every selected job is done.
pub struct Succeeded<'a> {
    pub staged: &'a Staged<'a>,
    /// In the order of `Scanned::selected`.
    pub jobs: Vec<(JobId, &'a Done)>,
}

impl<'a> Staged<'a> {
    /// A job that fails is no error here; see `Ran::errors`.
    pub fn run(self, executor: &dyn Executor) -> Result<Ran<'a>> {
        let Scanned { cx, project, settings, .. } = self.build;
        shared_layers::pull(&self.build);
        prepare_toolchains(&self.build, executor);
        let schedule = Schedule {
            cx,
            plan: &project.plan,
            parallel: settings.parallel,
            cores: parallel::cores(),
            keep_going: settings.keep_going,
        };
        let (runner, pending) =
            (Runner { staged: &self, build: &self.build, executor }, self.build.pending());
        let pending = Vec::from_iter(pending);
        while_pushing(&self.build, |push| {
            schedule.run(&pending, |id, cores| {
                runner.end(id, &cores);
                self.build.done(id).inspect(|_| push(id)).is_some()
            });
        });
        cx.cancel.check()?;
        shared_layers::push(&self.build);
        if settings.reuse != Reuse::Nothing {
            history::record(&self.build)?;
        }
        Ok(Ran { staged: self })
    }
}

impl Ran<'_> {
    /// The errors of the jobs that failed. Jobs that failed with the same message share one.
    pub fn errors(&self) -> Vec<Error> {
        let (build, mut seen) = (&self.staged.build, HashSet::new());
        let error = |&id: &JobId| match build.result(id)? {
            JobResult::Failed(Failed { error, .. }) if error.cause != Cause::Cancelled => Some(error),
            _ => None,
        };
        build
            .selected
            .iter()
            .filter_map(error)
            .filter(|error| seen.insert(error.to_string()))
            .cloned()
            .collect()
    }

    /// Fails as the first job that failed did.
    pub fn succeeded(&self) -> Result<Succeeded<'_>> {
        let build = &self.staged.build;
        match build.selected.iter().map(|&id| Some((id, build.done(id)?))).collect() {
            Some(jobs) => Ok(Succeeded { staged: &self.staged, jobs }),
            None => Err(self.errors().into_iter().next().unwrap_or_else(Error::cancelled)),
        }
    }
}

/// Gets the toolchains of the jobs that can start now, if there are several. It also gets the large ones of later
/// jobs, since a root that is assembled while a step runs cannot share its files with other roots.
fn prepare_toolchains(build: &Scanned<'_>, executor: &dyn Executor) {
    let mut seen = HashSet::new();
    let lock = |id| build.project.lock(id).ok();
    let later = build
        .pending()
        .filter_map(lock)
        .filter(|lock| lock.content().package_bytes() >= LARGE_TOOLCHAIN_BYTES);
    let locks = build.ready().filter_map(lock).chain(later);
    let locks: Vec<_> = locks.filter(|lock| seen.insert(lock.id())).collect();
    if locks.len() > 1 {
        executor.prepare(build.cx, &locks);
    }
}

/// Calls `work`, and meanwhile pushes to the shared cache the jobs that were done before and those that it names.
fn while_pushing(build: &Scanned<'_>, work: impl FnOnce(&(dyn Fn(JobId) + Sync))) {
    if !build.cache.pushes() {
        return work(&|_| {});
    }
    let (send, queue) = mpsc::channel();
    let queue = Mutex::new(queue);
    let next = || queue.lock().recv().ok();
    let push =
        |id| build.done(id).map(|done| build.cache.push(&build.query_of(id, done.action.clone()), done));
    std::thread::scope(|scope| {
        for _ in 0..PUSHES_AT_ONCE {
            scope.spawn(|| std::iter::from_fn(next).for_each(|id| _ = push(id)));
        }
        let ended = move |id| send.send(id).expect("the queue outlives this scope");
        build.selected.iter().filter(|&&id| build.done(id).is_some()).for_each(|&id| ended(id));
        work(&ended);
    });
}

struct Runner<'a> {
    staged: &'a Staged<'a>,
    build: &'a Scanned<'a>,
    executor: &'a dyn Executor,
}

impl Runner<'_> {
    /// Gives a result to a job whose needs are done.
    fn end(&self, id: JobId, cores: &Cores) {
        let not_run = |error| {
            JobResult::Failed(Failed {
                error,
                action: None,
                logs: Vec::new(),
                time: Duration::ZERO,
                compiles: Default::default(),
            })
        };
        if let Some(query) = self.build.query(id).transpose() {
            let result = query.and_then(|query| self.look_up_or_run(id, &query, cores));
            self.build.end(id, result.unwrap_or_else(not_run));
        }
    }

    fn look_up_or_run(&self, id: JobId, query: &Query<'_>, cores: &Cores) -> Result<JobResult> {
        let Scanned { cx, project, cache, settings, .. } = self.build;
        let name = &self.build.job(id).name;
        let attempt = Attempt { share: cores.later.as_ref(), ..self.staged.attempt(id, cores.at_start) };
        if settings.reuse == Reuse::Nothing {
            return self.run_with_retries(id, query, &attempt);
        }
        // A build that has the same job waits here, and then finds this one's result.
        let (turn, what) = (
            format!("result-{}", query.key(false).0.hex()),
            format!("`{name}`, which is being built already"),
        );
        let _turn = cache.keeps(&query.action).then(|| cx.store.file_lock(&turn, &what)).transpose()?;
        if let Some(done) = cache.local_or_shared(query)? {
            return Ok(JobResult::Done(done));
        }
        let keep = history::failed_folder(&cx.store, project, name, query.action.id());
        let live_log = history::begin_log(&cx.store, project, name)?;
        let is_cached = settings.reuse == Reuse::Results && self.build.job(id).compile_cache;
        let has_secret = |id: &JobId| !self.build.job(*id).secrets.is_empty() && !self.build.job(*id).network;
        let is_private = project.plan.with_needs([id]).iter().any(has_secret);
        let shared = settings.shared_cache.as_ref().filter(|_| !is_private);
        let sharing = JobCompiles { settings, shared, is_afresh: cache.was_evicted(query) };
        let compiles = is_cached.then_some(&sharing as &dyn Sharing);
        let attempt = Attempt { keep_failed: Some(&keep), live_log: Some(&live_log), compiles, ..attempt };
        let result = self.run_with_retries(id, query, &attempt)?;
        if let JobResult::Done(done) = &result {
            if done.lacked_space {
                cx.events.warning(format!(
                    "`{name}` succeeded, but its log says that a disk or a quota was full, so its result is not cached"
                ));
            }
            cache.keep(query, done)?;
        }
        Ok(result)
    }

    fn run_with_retries(&self, id: JobId, query: &Query<'_>, attempt: &Attempt<'_>) -> Result<JobResult> {
        let Scanned { cx, sources, settings, .. } = self.build;
        let (job, action) = (self.build.job(id), query.action.clone());
        let name = &job.name;
        network::check_online(cx, job)?;
        secrets::require(job)?;
        for pattern in sources.unmatched(id) {
            cx.events.notice(format!(
                "the input `{pattern}` of `{name}` matches no file; what git ignores is no source"
            ));
        }
        let (inputs, tries, mut logs) =
            (self.staged.inputs(id, &action)?, usize::from(job.retries) + 1, Vec::new());
        loop {
            let Outcome { log, time, runtime, reused, incremental, copied, lacked_space, compiles, result } =
                self.executor.execute(cx, &action, &inputs, attempt)?;
            logs.push(log);
            match result {
                Ok(Made { outputs, normalized }) => {
                    let outputs = network::check_outputs(&cx.store, job, query.pinned, outputs)?;
                    normalized
                        .notices
                        .iter()
                        .for_each(|notice| cx.events.notice(format!("{name}: {notice}")));
                    return Ok(JobResult::Done(Done {
                        action,
                        outputs,
                        normalized,
                        logs,
                        time,
                        runtime: runtime.to_owned(),
                        cached: reused,
                        copied,
                        lacked_space,
                        compiles,
                        pulled: reused.then_some(Pulled { signature: None }),
                        incremental: incremental || query.incremental_need,
                    }));
                }
                Err(_) if logs.len() < tries => {
                    cx.events.notice(format!("`{name}` failed; starting try {} of {tries}", logs.len() + 1));
                }
                Err(cause) => {
                    let kept = match attempt.keep_failed {
                        _ if settings.remote && action.secrets.is_empty() => Kept::Log,
                        Some(_) => Kept::Files,
                        None => Kept::Nothing,
                    };
                    let error = failure::explain(&cx.store, &inputs.lock, cause, log, kept, sources, id)
                        .because(Cause::StepFailed);
                    let hints =
                        dependencies::hints(self.build.project.pins.dependencies.keys(), &error.message);
                    let error = hints.into_iter().fold(error, Error::hint);
                    return Ok(JobResult::Failed(Failed {
                        error,
                        action: Some(action),
                        logs,
                        time,
                        compiles,
                    }));
                }
            }
        }
    }
}
