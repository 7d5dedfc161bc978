//! The first phase of a build: hashing the source, and taking what the cache folder has.
//!
//! It copies nothing and needs no executor, so the commands that run nothing stop here.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use super::job_result::{Done, JobResult};
use super::network;
use super::result_cache::{Query, ResultCache};
use super::settings::Settings;
use super::shared_cache::Transfer;
use super::sources::Sources;
use crate::base::{Error, IoContext, Result, parallel};
use crate::dependencies::Dependencies;
use crate::model::{Action, HostFacts, Job, JobId, Plan, ResultKey, TreeId};
use crate::sandbox::gpu::{self, Gpus};
use crate::source::Project;
use crate::store::{Area, Context};
use crate::toolchain::local_files;

const PULLS_AT_ONCE: usize = 8;

pub struct Scanned<'a> {
    pub cx: &'a Context,
    pub project: &'a Project,
    /// Each comes after those that it needs.
    pub selected: &'a [JobId],
    pub sources: Sources<'a>,
    pub dependencies: Dependencies<'a>,
    pub(super) settings: &'a Settings,
    pub(super) cache: ResultCache<'a>,
    hosts: HashMap<JobId, Arc<Host>>,
    /// By job; unset for one that has not ended.
    results: Vec<OnceLock<JobResult>>,
}

pub fn scan<'a>(
    cx: &'a Context,
    project: &'a Project,
    selected: &'a [JobId],
    settings: &'a Settings,
) -> Result<Scanned<'a>> {
    selected.iter().try_for_each(|&id| project.lock(id).map(drop))?;
    // An audit is of the lock that the receipt names, whatever has become of its definition.
    if settings.listed.is_none() {
        project.check_definitions(selected)?;
        let mut seen = HashSet::new();
        let locks = selected.iter().filter_map(|&id| project.lock(id).ok());
        locks
            .filter(|lock| seen.insert(lock.path().to_owned()))
            .try_for_each(|lock| local_files::check_unchanged(cx, &lock))?;
    }
    let hosts = find_hosts(&project.plan, if settings.remote { &[] } else { selected }, &settings.gpus)?;
    for area in [Area::Sources, Area::Failed, Area::History, Area::Logs] {
        cx.store.mark_used(&cx.store.entry(area, project.id()));
    }
    let (sources, cache) = (Sources::scan(cx, project, settings, true)?, ResultCache::new(cx, settings));
    let dependencies = checked_dependencies(cx, project, settings)?;
    let mut build =
        Scanned { cx, project, selected, sources, dependencies, settings, cache, hosts, results: Vec::new() };
    build.take_cached().map(|()| build)
}

fn checked_dependencies<'a>(
    cx: &'a Context,
    project: &'a Project,
    settings: &'a Settings,
) -> Result<Dependencies<'a>> {
    let dependencies = Dependencies::new(cx, project, settings.runtime, settings.draft_dependencies.as_ref());
    dependencies.check().map(|()| dependencies)
}

impl<'a> Scanned<'a> {
    /// Starts again with no stamp trusted, after a file has changed under the build.
    pub(super) fn scan_again(&mut self) -> Result<()> {
        self.project.forget_git_info();
        self.sources = Sources::scan(self.cx, self.project, self.settings, false)?;
        self.dependencies = checked_dependencies(self.cx, self.project, self.settings)?;
        self.take_cached()
    }

    fn take_cached(&mut self) -> Result<()> {
        self.results = self.project.plan.jobs.iter().map(|_| OnceLock::new()).collect();
        self.sources.prefetch(self.selected)?;
        for &id in self.selected {
            self.sources.tree(id)?;
            if let Some(done) = self.query(id)?.and_then(|query| self.cache.local(&query)) {
                self.end(id, JobResult::Done(done));
            }
        }
        Ok(())
    }

    /// Takes what the shared cache has, as far as that goes without running a job.
    pub fn pull(&self) -> Result<()> {
        let mut asked = HashSet::new();
        while self.settings.shared_cache.is_some()
            && let wave = Vec::from_iter(self.ready().filter(|&id| asked.insert(id)))
            && !wave.is_empty()
        {
            parallel::map(&wave, PULLS_AT_ONCE, |&id| {
                if let Some(query) = self.query(id)?
                    && let Some(done) = self.cache.local_or_shared(&query)?
                {
                    self.end(id, JobResult::Done(done));
                }
                Ok::<_, Error>(())
            })?;
        }
        Ok(())
    }

    /// Lets the build work out the key of a job that is not among the selected ones.
    pub fn include(&mut self, id: JobId) -> Result<()> {
        self.project.check_definitions(&[id])?;
        self.hosts.extend(find_hosts(&self.project.plan, &[id], &self.settings.gpus)?);
        Ok(())
    }

    pub fn job(&self, id: JobId) -> &'a Job {
        &self.project.plan.jobs[id]
    }

    /// Empty unless the job is `gpu` or `host-specific`.
    pub fn host_facts(&self, id: JobId) -> &HostFacts {
        static NONE: HostFacts = HostFacts::new();
        self.hosts.get(&id).map_or(&NONE, |host| &host.facts)
    }

    pub(super) fn gpus(&self, id: JobId) -> Option<&Gpus> {
        self.hosts.get(&id)?.gpus.as_ref()
    }

    /// A job's first result stands.
    pub(super) fn end(&self, id: JobId, result: JobResult) {
        self.results[id].get_or_init(|| result);
    }

    pub fn result(&self, id: JobId) -> Option<&JobResult> {
        self.results[id].get()
    }

    pub fn done(&self, id: JobId) -> Option<&Done> {
        match self.result(id)? {
            JobResult::Done(done) => Some(done),
            JobResult::Failed(_) => None,
        }
    }

    /// The selected jobs that have not ended.
    pub(super) fn pending(&self) -> impl Iterator<Item = JobId> {
        self.selected.iter().copied().filter(|&id| self.result(id).is_none())
    }

    /// The pending jobs whose needs are done.
    pub(super) fn ready(&self) -> impl Iterator<Item = JobId> {
        self.pending().filter(|&id| self.job(id).needs.iter().all(|need| self.done(need.job).is_some()))
    }

    /// The job's action, once the jobs that it needs are done.
    pub fn action(&self, id: JobId) -> Result<Option<Action>> {
        self.action_with(id, |need| Some(self.done(need)?.outputs.id()))
    }

    /// The same, where `outputs` gives the tree that each needed job made.
    pub fn action_with(
        &self,
        id: JobId,
        outputs: impl Fn(JobId) -> Option<TreeId>,
    ) -> Result<Option<Action>> {
        let needs = self.job(id).needs.iter().map(|need| Some((need.at.clone(), outputs(need.job)?)));
        let Some(needs) = needs.collect::<Option<_>>() else { return Ok(None) };
        let mut action = self.project.action(id, self.sources.tree(id)?.id(), needs)?;
        self.sources.add_histories(&mut action)?;
        self.dependencies.add_to(&mut action)?;
        Ok(Some(action))
    }

    /// `None` until the job's needs are done. Fails if it has a network, and its pin is stale.
    pub(super) fn query(&self, id: JobId) -> Result<Option<Query<'_>>> {
        let Some(action) = self.action(id)? else { return Ok(None) };
        if !self.settings.pinning {
            network::require_pin(&self.cx.store, self.project, id, &action)?;
        }
        Ok(Some(self.query_of(id, action)))
    }

    pub(super) fn query_of(&self, id: JobId, action: Action) -> Query<'_> {
        let job = self.job(id);
        Query {
            job: job.name.as_str(),
            host: self.host_facts(id),
            pinned: network::pinned_outputs(&self.cx.store, self.project, id, &action),
            incremental_need: job
                .needs
                .iter()
                .filter_map(|need| self.done(need.job))
                .any(|done| done.incremental),
            action,
        }
    }

    /// Where a result of the job is cached.
    pub fn key(&self, id: JobId, action: &Action, copied: bool) -> ResultKey {
        self.query_of(id, action.clone()).key(copied)
    }

    /// What this build sent to the shared cache for the job, or got from it.
    pub fn transfer(&self, id: JobId) -> Option<Transfer> {
        let done = self.done(id)?;
        self.cache.transfer(self.key(id, &done.action, done.copied))
    }
}

/// The fields of `/proc/cpuinfo`, on x86 and Arm, that a compiler's `-march=native` follows.
const CPU_FIELDS: [&str; 9] = [
    "vendor_id",
    "cpu family",
    "model",
    "model name",
    "cache size",
    "flags",
    "Features",
    "CPU implementer",
    "CPU part",
];

/// What a `gpu` or `host-specific` job may learn about this machine, and so belongs in its cache key.
struct Host {
    gpus: Option<Gpus>,
    facts: HostFacts,
}

/// Has an entry for each of `jobs` that depends on the host. Fails if a GPU cannot be had.
fn find_hosts(plan: &Plan, jobs: &[JobId], chosen_gpus: &[String]) -> Result<HashMap<JobId, Arc<Host>>> {
    let mut kinds: HashMap<_, Arc<Host>> = HashMap::new();
    let mut hosts = HashMap::new();
    for &id in jobs {
        let job = &plan.jobs[id];
        let request = if job.gpus.is_empty() || chosen_gpus.is_empty() { &job.gpus } else { chosen_gpus };
        if request.is_empty() && !job.host_specific {
            continue;
        }
        let kind = (request, job.host_specific);
        if let Entry::Vacant(vacant) = kinds.entry(kind) {
            let gpus = (!request.is_empty()).then(|| gpu::find(request)).transpose();
            let gpus = gpus.map_err(|error| error.within(format_args!("step `{}` needs a GPU", job.step)))?;
            let mut facts = if job.host_specific { machine()? } else { HostFacts::new() };
            facts.extend(gpus.iter().flat_map(Gpus::facts));
            vacant.insert(Arc::new(Host { gpus, facts }));
        }
        hosts.insert(id, kinds[&kind].clone());
    }
    Ok(hosts)
}

fn machine() -> Result<HostFacts> {
    let text = std::fs::read_to_string("/proc/cpuinfo").cannot("read", "/proc/cpuinfo")?;
    let first_core = text.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.split_once(':'));
    let cpu = first_core.filter(|(field, _)| CPU_FIELDS.contains(&field.trim()));
    let mut facts: HostFacts =
        cpu.map(|(field, value)| (format!("processor {}", field.trim()), value.trim().to_owned())).collect();
    facts.insert("cores".to_owned(), parallel::cores().to_string());
    facts.insert("kernel".to_owned(), rustix::system::uname().release().to_string_lossy().into_owned());
    Ok(facts)
}
