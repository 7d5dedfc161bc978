//! What each job of a checkout last was, for `why`, `log` and `shell --failed`.

use std::collections::{BTreeMap, btree_map};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::job_result::{Failed, JobResult};
use super::scan::Scanned;
use crate::base::{Blob, Digest, IoContext, RelPath, Result, json, remove_tree};
use crate::model::{Action, ActionId, HostFacts};
use crate::source::Project;
use crate::store::{Area, Store};

const VERSION: u32 = 1;
const MOST_MISSED: usize = 5;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    version: u32,
    pub jobs: BTreeMap<RelPath, Entry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub last: State,
    /// What it was before it last changed.
    pub before: Option<State>,
    /// One for each try; none if the last build did not get to the job.
    pub logs: Vec<Blob>,
    /// The logs are those of the run that made a cached result, here or elsewhere.
    #[serde(default)]
    pub cached: bool,
    pub failed: bool,
    /// The paths that made most of its compiles miss, each with how many.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missed: Vec<(String, u64)>,
}

/// The blobs that it names, and the action's source tree, are in the store.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub action: ActionId,
    /// What the lock was made of.
    pub components: Digest,
    pub host: HostFacts,
}

impl State {
    pub fn action(&self, store: &Store) -> Result<Action> {
        read_json(store, self.action.0)
    }

    pub fn components(&self, store: &Store) -> Result<BTreeMap<String, String>> {
        read_json(store, self.components)
    }
}

fn read_json<T: serde::de::DeserializeOwned>(store: &Store, digest: Digest) -> Result<T> {
    serde_json::from_slice(&store.read_blob(digest)?).cannot("read", store.blob_path(digest))
}

fn path(store: &Store, project: &Project) -> PathBuf {
    store.entry(Area::History, project.id())
}

/// Where the job's `/src` is kept from when it fails until it next runs. Builds of one action take turns,
/// so no two write to one such folder.
pub fn failed_folder(store: &Store, project: &Project, job: &RelPath, action: ActionId) -> PathBuf {
    store.entry(Area::Failed, project.id()).join(Digest::of(format!("{job} {action}")).hex())
}

/// Holds the job's log from when it starts until its end is recorded, so also after any kind of interruption.
pub fn live_log(store: &Store, project: &Project, job: &RelPath) -> PathBuf {
    store.entry(Area::Logs, project.id()).join(Digest::of(job.as_str()).hex())
}

pub(super) fn begin_log(store: &Store, project: &Project, job: &RelPath) -> Result<PathBuf> {
    let path = live_log(store, project, job);
    store.write(&path, b"").map(|()| path)
}

pub fn read(store: &Store, project: &Project) -> History {
    let stored = std::fs::read(path(store, project))
        .ok()
        .and_then(|bytes| serde_json::from_slice::<History>(&bytes).ok());
    stored.filter(|history| history.version == VERSION).unwrap_or_default()
}

fn change_time(path: &std::path::Path) -> Option<(i64, i64)> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|found| (found.ctime(), found.ctime_nsec()))
}

pub(super) fn record(build: &Scanned<'_>) -> Result<()> {
    let (store, project) = (&build.cx.store, build.project);
    let _turn = store.file_lock(&format!("history-{}", project.id().hex()), "this checkout's history")?;
    let mut history = read(store, project);
    let (mut changed, mut ended) = (false, Vec::new());
    let mut components = BTreeMap::new();
    for &id in build.selected {
        let (action, logs, failed, cached) = match build.result(id) {
            Some(JobResult::Done(done)) => (&done.action, &done.logs, false, done.cached),
            Some(JobResult::Failed(Failed { action: Some(action), logs, .. })) => (action, logs, true, false),
            _ => {
                let entry = history.jobs.get_mut(&build.job(id).name);
                changed |= entry.is_some_and(|entry| !std::mem::take(&mut entry.logs).is_empty());
                continue;
            }
        };
        let (name, host) = (&build.job(id).name, build.host_facts(id));
        ended.push(live_log(store, project, name));
        let old = history.jobs.get(name);
        let same = old.is_some_and(|old| old.last.action == action.id() && old.last.host == *host);
        if same && cached && old.is_some_and(|old| !old.failed && !old.logs.is_empty()) {
            continue;
        }
        if let btree_map::Entry::Vacant(vacant) = components.entry(action.toolchain) {
            let listed = json::compact(&project.lock(id)?.components());
            vacant.insert(store.put_bytes(&listed)?.digest);
        }
        store.put_tree(&*build.sources.tree(id)?)?;
        let last = State {
            action: ActionId(store.put_bytes(&action.bytes())?.digest),
            components: components[&action.toolchain],
            host: host.clone(),
        };
        let before = old.and_then(|old| if same { old.before.clone() } else { Some(old.last.clone()) });
        if let Some(old) = old.filter(|old| old.failed && !(failed && old.last.action == last.action)) {
            let folder = failed_folder(store, project, name, old.last.action);
            // Files that are newer than the history belong to a build that has yet to record its failure.
            if !failed || change_time(&folder) <= change_time(&path(store, project)) {
                drop(remove_tree(&folder));
            }
        }
        let mut missed =
            Vec::from_iter(build.result(id).into_iter().flat_map(|result| result.compiles().changed.clone()));
        missed.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        missed.truncate(MOST_MISSED);
        let entry = Entry { last, before, logs: logs.clone(), cached, failed, missed };
        changed |= old != Some(&entry);
        history.jobs.insert(name.clone(), entry);
    }
    history.version = VERSION;
    if changed {
        store.write(&path(store, project), &json::compact(&history))?;
    }
    ended.iter().for_each(|log| drop(std::fs::remove_file(log)));
    Ok(())
}
