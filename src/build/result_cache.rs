//! Which earlier results a job may use, from the cache folder and from a shared cache, and under which key.

use super::job_result::Done;
use super::settings::{Reuse, Settings};
use super::shared_cache::{EntryQuery, SharedResults, Transfer};
use super::{secrets, shared_compiles};
use crate::base::Result;
use crate::model::{Action, HostFacts, ResultKey, TreeId};
use crate::sandbox::RuntimeChoice;
use crate::store::{Context, results};

pub struct ResultCache<'a> {
    cx: &'a Context,
    settings: &'a Settings,
    /// Is asked only whether `/src` would be a copy.
    runtime: RuntimeChoice,
}

/// A job whose needs are done, as the caches see it.
pub struct Query<'a> {
    pub job: &'a str,
    pub action: Action,
    pub host: &'a HostFacts,
    /// The only outputs that a job with a network may have. `None` while it is being pinned.
    pub pinned: Option<TreeId>,
    /// One of its needs is incremental, which makes its own result so.
    pub incremental_need: bool,
}

impl Query<'_> {
    /// Where a result is cached. One that was `copied` may follow the order of some file system's folders,
    /// so it has a key of its own, under which only the builds that would copy too look.
    pub fn key(&self, copied: bool) -> ResultKey {
        let mut facts = self.host.clone();
        // What a job with a network makes is pinned, so it is the same however it was made.
        facts.extend((copied && !self.action.network).then(|| ("source".to_owned(), "copy".to_owned())));
        self.action.key(&facts)
    }

    fn found(&self, done: Done, copied: bool) -> Done {
        Done { copied, incremental: done.incremental || self.incremental_need, ..done }
    }
}

impl<'a> ResultCache<'a> {
    pub fn new(cx: &'a Context, settings: &'a Settings) -> Self {
        Self { cx, settings, runtime: RuntimeChoice::new(settings.runtime) }
    }

    pub fn keeps(&self, action: &Action) -> bool {
        self.settings.reuse != Reuse::Nothing
            && !(self.settings.remote && (action.gpu || action.host_specific))
    }

    fn serves(&self, action: &Action) -> bool {
        self.settings.reuse == Reuse::Results && self.keeps(action)
    }

    fn shared(&self, action: &Action) -> Option<&SharedResults> {
        self.settings.shared_cache.as_ref().filter(|_| !secrets::may_shape(action))
    }

    fn demands_copy(&self) -> bool {
        !self.settings.remote && self.runtime.demands_copy()
    }

    /// This can be slow to find out.
    fn may_copy(&self) -> bool {
        self.settings.remote || self.runtime.copies(self.cx)
    }

    fn entry<'q>(&'q self, query: &Query<'q>, copied: bool) -> EntryQuery<'q> {
        EntryQuery { job: query.job, key: query.key(copied), signers: self.settings.signers.as_ref() }
    }

    /// The result in the cache folder.
    pub fn local(&self, query: &Query<'_>) -> Option<Done> {
        let read = |copied| {
            let entry = self.entry(query, copied);
            let (record, outputs) =
                self.serves(&query.action).then(|| results::read(&self.cx.store, entry.key))??;
            // A job that is about to be pinned must show what the network gives today.
            let is_pinned = !query.action.network || query.pinned == Some(record.outputs);
            let same_secrets = secrets::allow(&self.cx.store, &query.action, entry.key, record.outputs);
            let done = Done::from_record(record, query.action.clone(), outputs);
            let is_trusted = entry.trusts(&done) && shared_compiles::trusts_those_of(&done, self.settings);
            (is_pinned && same_secrets && is_trusted).then(|| query.found(done, copied))
        };
        let usual = (!self.demands_copy()).then(|| read(false)).flatten();
        usual.or_else(|| read(true).filter(|_| self.may_copy()))
    }

    /// The result in the cache folder, or else in the shared cache, from which it is brought into the folder.
    pub fn local_or_shared(&self, query: &Query<'_>) -> Result<Option<Done>> {
        let local = self.local(query);
        let shared = self.shared(&query.action).filter(|_| local.is_none() && self.serves(&query.action));
        let Some(shared) = shared else { return Ok(local) };
        let pull = |copied| {
            Some((shared.pull(self.entry(query, copied), query.action.clone(), query.pinned)?, copied))
        };
        let usual = (!self.demands_copy()).then(|| pull(false)).flatten();
        let Some((done, copied)) = usual.or_else(|| self.may_copy().then(|| pull(true))?) else {
            return Ok(None);
        };
        results::write(&self.cx.store, &done.record(query.key(copied)))?;
        Ok(Some(query.found(done, copied)))
    }

    /// Whether someone has evicted the job's result from the shared cache. `local_or_shared` comes first.
    pub fn was_evicted(&self, query: &Query<'_>) -> bool {
        let is_marked = |shared: &SharedResults| {
            [false, true].iter().any(|copied| shared.was_evicted(query.key(*copied)))
        };
        self.shared(&query.action).is_some_and(is_marked)
    }

    fn may_keep(&self, done: &Done) -> bool {
        self.keeps(&done.action) && !done.lacked_space
    }

    /// Records a result that this build made.
    pub fn keep(&self, query: &Query<'_>, done: &Done) -> Result<()> {
        if self.may_keep(done) {
            let key = query.key(done.copied);
            secrets::remember(&self.cx.store, &done.action, key, done.outputs.id())?;
            results::write(&self.cx.store, &done.record(key))
        } else {
            Ok(())
        }
    }

    pub fn pushes(&self) -> bool {
        self.settings.shared_cache.as_ref().is_some_and(|shared| shared.pushes())
    }

    pub fn push(&self, query: &Query<'_>, done: &Done) {
        if let Some(shared) = self.shared(&done.action).filter(|_| self.may_keep(done)) {
            shared.push(self.entry(query, done.copied), done);
        }
    }

    /// What this build sent to the shared cache under `key`, or got from it.
    pub fn transfer(&self, key: ResultKey) -> Option<Transfer> {
        self.settings.shared_cache.as_ref()?.transfer(key)
    }
}
