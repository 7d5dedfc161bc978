//! Publishing a build that succeeded, together with the earlier outputs that are still current.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::output::{Folder, Observations, Observed, Origins};
use super::{Build, Done, Ending};
use crate::base::{Digest, Result};
use crate::model::receipt::Claim;
use crate::model::{Job, JobId, Receipt};
use crate::source::snapshot::git::WorkTree;

pub fn claim(job: &Job, done: &Done) -> Claim {
    Claim::new(job.name.clone(), job.matrix.clone(), done.action.clone(), &done.outputs)
}

impl Build<'_> {
    /// Takes `done` as the job's result in place of running it. Call it after `snapshot`.
    pub fn accept(&self, id: JobId, done: Done) {
        self.endings[id].get_or_init(|| Ending::Done(done));
    }
}

/// Every selected job is done.
pub fn release(build: &Build<'_>, out: &Path) -> Result<Receipt> {
    let folder = Folder::open(build.cx, out)?;
    let mut published: HashMap<&str, &Claim> = folder
        .receipt()
        .iter()
        .flat_map(|receipt| &receipt.jobs)
        .map(|claim| (claim.name.as_str(), claim))
        .collect();
    let mut earlier = None;
    let mut claims = Vec::new();
    let mut outputs = HashMap::new();
    let mut observed = BTreeMap::new();
    for (id, job) in build.project.plan.jobs.iter().enumerate() {
        if let Some(done) = build.done(id) {
            published.remove(job.name.as_str());
            outputs.insert(id, done.outputs.digest());
            claims.push(claim(job, done));
            observed.insert(job.name.clone(), observe(build, id, done)?);
        } else if let Some(&old) = published.get(job.name.as_str())
            && is_current(build, id, old, &outputs)
            && is_trusted(build, id, old)
            && folder.can_supply(old)
        {
            published.remove(job.name.as_str());
            outputs.insert(id, old.outputs()?.digest());
            claims.push(Claim { matrix: job.matrix.clone(), ..old.clone() });
            let earlier = earlier
                .get_or_insert_with(|| Observations::read(out).map(|seen| seen.jobs).unwrap_or_default());
            observed.extend(earlier.remove_entry(&job.name));
        }
    }
    let mut dropped: Vec<String> = published.into_keys().map(|name| format!("`{name}`")).collect();
    dropped.sort();

    let receipt = Receipt::new(build.project.plan.options.clone(), claims);
    let commit = WorkTree::around(&build.project.root).and_then(|tree| tree.commit().ok());
    let mut origins = Origins::default();
    outputs.keys().try_for_each(|&id| origins.add(build.project, id, build.sources.checkout(id)?))?;
    folder.publish(&build.cx.cancel, &receipt, &origins, Observations::now(commit, observed))?;
    if !dropped.is_empty() {
        build
            .cx
            .events
            .notice(format!("removed the outputs of {}, which are out of date", dropped.join(", ")));
    }
    Ok(receipt)
}

/// A job whose action cannot be worked out, as when its lock is gone, is not current.
fn is_current(build: &Build<'_>, id: JobId, claim: &Claim, outputs: &HashMap<JobId, Digest>) -> bool {
    build
        .action_with(id, |need| outputs.get(&need).copied())
        .is_ok_and(|action| action.as_ref() == Some(&claim.action))
}

/// The output folder does not say where a result came from, so under `signers` the cache must vouch for it.
fn is_trusted(build: &Build<'_>, id: JobId, claim: &Claim) -> bool {
    let is_claimed = |done: Done| claim.outputs().is_ok_and(|outputs| outputs == done.outputs);
    build.settings.signers.is_none() || build.cached(id, claim.action.clone()).is_some_and(is_claimed)
}

fn observe(build: &Build<'_>, id: JobId, done: &Done) -> Result<Observed> {
    let lock = build.project.lock(id)?;
    let lock = std::path::absolute(lock.path()).unwrap_or_else(|_| lock.path().to_owned());
    Ok(Observed {
        cached: done.cached,
        clean_outputs: (!done.incremental).then(|| done.outputs.digest()),
        runtime: done.runtime.clone(),
        seconds: done.time.as_secs_f64(),
        lock: lock.strip_prefix(&build.project.root).unwrap_or(&lock).to_string_lossy().into_owned(),
        host: build.host_facts(id).clone(),
        normalized: done.normalized.clone(),
    })
}
