//! One job: looked up, or run until it succeeds or has no try left.

use std::time::Duration;

use super::exec::{Adjust, Attempt, Inputs, Made, Outcome};
use super::{Build, Done, Ending, Failed, Reuse, failure, history};
use crate::base::{Digest, Event, Result};
use crate::model::{Action, HostFacts, JobId};
use crate::source::snapshot::TreeCopy;
use crate::store::results;

impl Build<'_> {
    /// Empty unless the job is `gpu` or `host-specific`.
    pub fn host_facts(&self, id: JobId) -> &HostFacts {
        static NONE: HostFacts = HostFacts::new();
        self.hosts.get(&id).map_or(&NONE, |host| &host.facts)
    }

    /// Where a result of the job is cached. One that was `copied` may follow the order of some file system's
    /// folders, so it has a key of its own, under which only the builds that would copy too look.
    pub fn key(&self, id: JobId, action: &Action, copied: bool) -> Digest {
        let mut facts = self.host_facts(id).clone();
        // What a job with a network makes is pinned, so it is the same however it was made.
        facts.extend((copied && !action.network).then(|| ("source".to_owned(), "copy".to_owned())));
        action.key(&facts)
    }

    pub(super) fn cached(&self, id: JobId, action: Action) -> Option<Done> {
        let usual = (!self.executor.demands_copy()).then(|| self.cached_as(id, action.clone(), false));
        usual
            .flatten()
            .or_else(|| self.cached_as(id, action, true).filter(|_| self.executor.may_copy(self.cx)))
    }

    fn cached_as(&self, id: JobId, action: Action, copied: bool) -> Option<Done> {
        let slot = self.slot(id, &action, copied);
        // A job that is about to be pinned must show what the network gives today.
        let pinned = self.pin(id, &action).ok()?;
        let wanted = self.settings.reuse == Reuse::Results && self.is_cacheable(&action);
        let mut done = wanted
            .then(|| results::read(&self.cx.store, slot.key, action))?
            .filter(|done| slot.trusts(done))?;
        done.copied = copied;
        done.incremental |= self.has_incremental_need(id);
        (!done.action.network || pinned?.outputs == done.outputs.digest()).then_some(done)
    }

    pub(super) fn is_cacheable(&self, action: &Action) -> bool {
        self.settings.reuse != Reuse::Nothing
            && !(self.settings.elsewhere && (action.gpu || action.host_specific))
    }

    pub(super) fn has_incremental_need(&self, id: JobId) -> bool {
        self.job(id).needs.iter().filter_map(|need| self.done(need.job)).any(|done| done.incremental)
    }

    /// A run of the job that keeps nothing if it fails.
    pub fn attempt(&self, id: JobId, cores: usize) -> Attempt<'_> {
        let job = self.job(id);
        let gpus = self.hosts.get(&id).and_then(|host| host.gpus.as_ref());
        Attempt {
            job: job.name.as_str(),
            cores,
            timeout: job.timeout,
            gpus,
            limits: self.settings.limits,
            caches: (self.settings.reuse == Reuse::Results).then(|| self.project.id()),
            keep_failed: None,
            live_log: None,
            adjust: None,
        }
    }

    /// The copy of a job's source that `snapshot` made.
    pub fn source_copy(&self, action: &Action) -> &TreeCopy {
        self.copies.as_ref().expect("`snapshot` comes before any run").get(action.source)
    }

    /// Runs a job once more on the same inputs, under `adjust`. The result is not cached.
    pub fn rerun(&self, id: JobId, action: &Action, cores: usize, adjust: Adjust<'_>) -> Result<Outcome> {
        self.execute(id, action, &Attempt { adjust: Some(adjust), ..self.attempt(id, cores) })
    }

    fn execute(&self, id: JobId, action: &Action, attempt: &Attempt<'_>) -> Result<Outcome> {
        let inputs = Inputs { lock: &*self.project.lock(id)?, source: self.source_copy(action) };
        self.executor.execute(self.cx, action, &inputs, attempt)
    }

    /// The jobs that this one needs are done.
    pub(super) fn settle(&self, id: JobId, cores: usize) -> Ending {
        self.obtain(id, cores).unwrap_or_else(|error| {
            Ending::Failed(Failed { error, action: None, logs: Vec::new(), time: Duration::ZERO })
        })
    }

    fn obtain(&self, id: JobId, cores: usize) -> Result<Ending> {
        let action = self.action(id)?.expect("a job starts after its needs");
        let (store, name) = (&self.cx.store, &self.job(id).name);
        if self.settings.reuse == Reuse::Nothing {
            return self.try_all(id, action, &self.attempt(id, cores));
        }
        let is_cacheable = self.is_cacheable(&action);
        let turn = format!("result-{}", self.key(id, &action, false).hex());
        let _turn = is_cacheable
            .then(|| store.file_lock(&turn, &format!("`{name}`, which is being built already")))
            .transpose()?;
        if let Some(done) = self.cached(id, action.clone()) {
            return Ok(Ending::Done(done));
        }
        if let Some(done) = self.pull(id, action.clone())? {
            return Ok(Ending::Done(done));
        }
        let keep = history::failed_folder(store, self.project, name, action.id());
        let live_log = history::begin_log(store, self.project, name)?;
        let attempt =
            Attempt { keep_failed: Some(&keep), live_log: Some(&live_log), ..self.attempt(id, cores) };
        let ending = self.try_all(id, action, &attempt)?;
        match &ending {
            Ending::Done(done) if done.lacked_space => self.cx.events.emit(Event::Warning(&format!(
                "`{name}` succeeded, but its log says that a disk or a quota was full, so its result is not cached"
            ))),
            Ending::Done(done) if is_cacheable => results::write(store, self.key(id, &done.action, done.copied), done)?,
            _ => {}
        }
        Ok(ending)
    }

    fn try_all(&self, id: JobId, action: Action, attempt: &Attempt<'_>) -> Result<Ending> {
        self.check_network(id, &action)?;
        let (job, events) = (self.job(id), &self.cx.events);
        for pattern in self.sources.unmatched(id) {
            events.notice(format!(
                "the input `{pattern}` of `{}` matches no file; what git ignores is no source",
                job.name
            ));
        }
        let mut logs = Vec::new();
        loop {
            let Outcome { log, time, runtime, reused, incremental, copied, lacked_space, result } =
                self.execute(id, &action, attempt)?;
            logs.push(log);
            match result {
                Ok(Made { outputs, normalized }) => {
                    self.check_pinned_outputs(id, &action, &outputs)?;
                    normalized
                        .notices
                        .iter()
                        .for_each(|notice| events.notice(format!("{}: {notice}", job.name)));
                    let runtime = runtime.to_owned();
                    return Ok(Ending::Done(Done {
                        action,
                        outputs,
                        normalized,
                        logs,
                        time,
                        runtime,
                        cached: reused,
                        copied,
                        lacked_space,
                        pulled: reused.then_some(results::Pulled { signature: None }),
                        incremental: incremental || self.has_incremental_need(id),
                    }));
                }
                Err(_) if logs.len() <= job.retries.into() => {
                    events.notice(format!(
                        "`{}` failed; starting try {} of {}",
                        job.name,
                        logs.len() + 1,
                        usize::from(job.retries) + 1
                    ));
                }
                Err(cause) => {
                    let kept = match attempt.keep_failed {
                        _ if self.settings.elsewhere => failure::Kept::Log,
                        Some(_) => failure::Kept::Files,
                        None => failure::Kept::Nothing,
                    };
                    let left_out = |path: &_| self.sources.leaves_out(id, path);
                    let error = failure::explain(&self.cx.store, job, cause, log, kept, left_out);
                    return Ok(Ending::Failed(Failed { error, action: Some(action), logs, time }));
                }
            }
        }
    }
}
