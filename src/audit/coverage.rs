//! What equal bytes do not show of a build: the jobs that it left out, what its maker chose, and what no step built.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::copies::Copied;
use crate::base::{RelPath, Result};
use crate::model::{JobId, LockId};
use crate::source::Project;

#[derive(Default, Serialize, Deserialize)]
pub struct Coverage {
    /// The jobs that a bare `hermetic build` has.
    pub default_jobs: BTreeSet<RelPath>,
    pub other_jobs: BTreeSet<RelPath>,
    /// The options that are not at their defaults.
    pub chosen_options: BTreeMap<String, String>,
    /// The lock that replaced the manifest's.
    pub chosen_lock: Option<LockId>,
    pub copied: BTreeSet<Copied>,
}

impl Coverage {
    /// Of a build of `jobs`, still without its copies.
    pub fn of(project: &Project, jobs: &[JobId]) -> Result<Self> {
        let plan = &project.plan;
        let usual = plan.with_needs((0..plan.jobs.len()).filter(|&id| plan.jobs[id].default));
        let (usual, rest): (Vec<_>, _) = (0..plan.jobs.len()).partition(|id| usual.binary_search(id).is_ok());
        let [default_jobs, other_jobs] =
            [usual, rest].map(|ids| ids.into_iter().map(|id| plan.jobs[id].name.clone()).collect());
        let replaced = jobs.iter().find(|&&id| !project.has_named_lock(id));
        let chosen_lock = replaced.map(|&id| project.lock(id)).transpose()?.map(|lock| lock.id());
        Ok(Self {
            default_jobs,
            other_jobs,
            chosen_options: project.chosen_options(),
            chosen_lock,
            copied: BTreeSet::new(),
        })
    }
}
