//! Publishing a build that succeeded, together with the earlier outputs that are still current.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::job_result::Done;
use super::output::{Folder, Observations, Observed, Origins};
use super::run::Succeeded;
use super::scan::Scanned;
use super::secrets;
use crate::base::Result;
use crate::model::{JobId, Receipt, ReceiptJob, TreeId};
use crate::source::WorkTree;

impl Succeeded<'_> {
    /// The receipt of the selected jobs alone.
    pub fn receipt(&self) -> Receipt {
        let build = &self.staged.build;
        let jobs = self.jobs.iter().map(|&(id, done)| done.receipt_job(build.job(id)));
        receipt_of(build, jobs.collect())
    }

    pub fn publish(&self, out: &Path) -> Result<()> {
        let build = &self.staged.build;
        let folder = Folder::open(build.cx, out)?;
        let mut published: HashMap<&str, &ReceiptJob> = folder
            .receipt()
            .iter()
            .flat_map(|receipt| &receipt.jobs)
            .map(|old| (old.name.as_str(), old))
            .collect();
        let mut earlier = None;
        let mut jobs = Vec::new();
        let mut outputs = HashMap::new();
        let mut observed = BTreeMap::new();
        for (id, job) in build.project.plan.jobs.iter().enumerate() {
            if let Some(done) = build.done(id) {
                published.remove(job.name.as_str());
                outputs.insert(id, done.outputs.id());
                jobs.push(done.receipt_job(job));
                observed.insert(job.name.clone(), observe(build, id, done)?);
            } else if let Some(&old) = published.get(job.name.as_str())
                && is_current(build, id, old, &outputs)
                && is_trusted(build, id, old)
                && let made = old.outputs()?
                && let kept = ReceiptJob::new(job, old.action.clone(), &made)
                && folder.can_supply(&kept)
            {
                published.remove(job.name.as_str());
                outputs.insert(id, made.id());
                jobs.push(kept);
                let earlier = earlier
                    .get_or_insert_with(|| Observations::read(out).map(|seen| seen.jobs).unwrap_or_default());
                observed.extend(earlier.remove_entry(&job.name));
            }
        }
        published.retain(|_, old| old.is_published());
        let mut dropped: Vec<String> = published.into_keys().map(|name| format!("`{name}`")).collect();
        dropped.sort();

        let receipt = receipt_of(build, jobs);
        let commit = WorkTree::around(&build.project.root).and_then(|tree| tree.commit().ok());
        let mut origins = Origins::default();
        outputs.keys().try_for_each(|&id| origins.add(build.project, id, build.sources.checkout(id)?))?;
        folder.publish(&build.cx.cancel, &receipt, &origins, Observations::now(commit, observed))?;
        if !dropped.is_empty() {
            let names = dropped.join(", ");
            build.cx.events.notice(format!("removed the outputs of {names}, which are out of date"));
        }
        Ok(())
    }
}

fn receipt_of(build: &Scanned<'_>, jobs: Vec<ReceiptJob>) -> Receipt {
    let mut receipt = Receipt::new(build.project.plan.options.clone(), jobs);
    receipt.local_sources = build.project.local_sources.keys().cloned().collect();
    receipt
}

/// A job whose action cannot be worked out, as when its lock is gone, is not current.
fn is_current(build: &Scanned<'_>, id: JobId, old: &ReceiptJob, outputs: &HashMap<JobId, TreeId>) -> bool {
    build
        .action_with(id, |need| outputs.get(&need).copied())
        .is_ok_and(|action| action.as_ref() == Some(&old.action))
}

/// The output folder does not say where a result came from, nor which secrets it had. Where that
/// matters, the cache must vouch for it.
fn is_trusted(build: &Scanned<'_>, id: JobId, old: &ReceiptJob) -> bool {
    let is_same = |done: Done| old.outputs().is_ok_and(|outputs| outputs == done.outputs);
    build.settings.signers.is_none() && !secrets::may_shape(&old.action)
        || build.cache.local(&build.query_of(id, old.action.clone())).is_some_and(is_same)
}

fn observe(build: &Scanned<'_>, id: JobId, done: &Done) -> Result<Observed> {
    let lock = build.project.lock(id)?;
    let lock = lock.path();
    Ok(Observed {
        cached: done.cached,
        clean_outputs: (!done.incremental).then(|| done.outputs.id()),
        runtime: done.runtime.clone(),
        seconds: done.time.as_secs_f64(),
        lock: lock.strip_prefix(&build.project.root).unwrap_or(lock).to_string_lossy().into_owned(),
        host: build.host_facts(id).clone(),
        normalized: done.normalized.clone(),
    })
}
