//! When a build turns to the shared cache: before it copies any source, and as each job ends.

use std::collections::HashSet;
use std::sync::mpsc;

use parking_lot::Mutex;

use super::shared_cache::{Sharing, Slot, Transfer};
use super::{Build, Done, Ending, Reuse};
use crate::base::{Result, parallel};
use crate::model::{Action, JobId};
use crate::store::results;

const PULLS_AT_ONCE: usize = 8;
const PUSHES_AT_ONCE: usize = 4;

impl Build<'_> {
    pub(super) fn slot(&self, id: JobId, action: &Action, copied: bool) -> Slot<'_> {
        let (job, signers) = (self.job(id).name.as_str(), self.settings.signers.as_ref());
        Slot { job, key: self.key(id, action, copied), signers }
    }

    /// What this run sent to the shared cache for the job, or got from it.
    pub fn transfer(&self, id: JobId) -> Option<Transfer> {
        let done = self.done(id)?;
        self.settings.sharing.as_ref()?.transfer(self.key(id, &done.action, done.copied))
    }

    /// Takes what the shared cache has, as far as that goes without running a job.
    pub fn pull_all(&self) -> Result<()> {
        if self.settings.sharing.is_none() {
            return Ok(());
        }
        let mut asked = HashSet::new();
        loop {
            let wave: Vec<JobId> =
                self.selected.iter().copied().filter(|&id| self.is_ready(id) && asked.insert(id)).collect();
            if wave.is_empty() {
                return Ok(());
            }
            parallel::map(&wave, PULLS_AT_ONCE, |&id| {
                let action = self.action(id)?.expect("its needs are done");
                let found = match self.cached(id, action.clone()) {
                    None => self.pull(id, action)?,
                    cached => cached,
                };
                found.map(|done| self.endings[id].get_or_init(|| Ending::Done(done)));
                Ok(())
            })?;
        }
    }

    pub(super) fn pull(&self, id: JobId, action: Action) -> Result<Option<Done>> {
        let wanted = self.settings.reuse == Reuse::Results && self.is_cacheable(&action);
        let Some(sharing) = self.settings.sharing.as_ref().filter(|_| wanted) else { return Ok(None) };
        let pinned = self.pin(id, &action)?.map(|pin| pin.outputs);
        let pull = |copied| {
            Some(Done { copied, ..sharing.pull(self.slot(id, &action, copied), action.clone(), pinned)? })
        };
        let usual = (!self.executor.demands_copy()).then(|| pull(false)).flatten();
        let found = usual.or_else(|| self.executor.may_copy(self.cx).then(|| pull(true))?);
        let Some(mut done) = found else { return Ok(None) };
        results::write(&self.cx.store, self.key(id, &action, done.copied), &done)?;
        done.incremental |= self.has_incremental_need(id);
        Ok(Some(done))
    }

    /// Calls `work`, which names each job that it ends, and meanwhile pushes those and the ones done before.
    pub(super) fn pushing(&self, work: impl FnOnce(&dyn Fn(JobId))) {
        let Some(sharing) = self.settings.sharing.as_ref().filter(|sharing| sharing.pushes()) else {
            return work(&|_| {});
        };
        let (send, queue) = mpsc::channel();
        let queue = Mutex::new(queue);
        let next = || queue.lock().recv().ok();
        std::thread::scope(|scope| {
            for _ in 0..PUSHES_AT_ONCE {
                scope.spawn(|| std::iter::from_fn(next).for_each(|id| self.push(sharing, id)));
            }
            let ended = move |id| send.send(id).expect("the queue outlives this scope");
            self.selected.iter().filter(|&&id| self.done(id).is_some()).for_each(|&id| ended(id));
            work(&ended);
        });
    }

    fn push(&self, sharing: &Sharing, id: JobId) {
        if let Some(done) = self.done(id).filter(|done| self.is_cacheable(&done.action) && !done.lacked_space)
        {
            sharing.push(self.slot(id, &done.action, done.copied), done);
        }
    }
}
