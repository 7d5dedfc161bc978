//! From a manifest and its options to a graph of jobs. Nothing here touches the disk.

mod caches;
mod graph;
mod job;
mod matrix;
mod scope;
mod select;
mod source;

use std::collections::BTreeMap;

pub use job::{Job, JobId, Need};
pub use select::Selection;
pub use source::Source;

use super::manifest::{GitInfo, Manifest};
use crate::base::{Error, Result};

/// The most combinations that the steps of one manifest may have together.
const MAX_JOBS: usize = 20_000;

pub struct Plan {
    pub options: BTreeMap<String, String>,
    pub sources: Vec<Source>,
    /// Each comes after the jobs that it needs.
    pub jobs: Vec<Job>,
}

impl Plan {
    /// `set` holds the options that the user chose.
    pub fn new(manifest: &Manifest, set: &[(String, String)]) -> Result<Self> {
        if manifest.body.step.is_empty() {
            return Err(manifest
                .document
                .error(0..0, "the manifest has no step")
                .hint("add a table such as [step.build], with `run` and `outputs`"));
        }
        let options = scope::options(manifest, set)?;
        scope::check_variables(manifest)?;
        let mut jobs = Vec::new();
        let mut wiring = graph::Wiring::default();
        for (name, step) in graph::ordered(manifest)? {
            let first = jobs.len();
            for combination in matrix::combinations(manifest, name, step, MAX_JOBS - jobs.len())? {
                let mut job = job::fill(manifest, &options, name, step, combination)?;
                job.needs = wiring.needs(manifest, step, &job, &jobs)?;
                jobs.push(job);
            }
            wiring.add(name.get_ref(), first..jobs.len());
        }
        Ok(Self { options, sources: source::all(manifest)?, jobs })
    }

    /// Whether a step asks for the `git describe` of this source.
    pub fn describes(&self, source: &str) -> bool {
        self.jobs.iter().any(|job| matches!(&job.git_info, GitInfo::Source(name) if name == source))
    }

    /// The job with exactly this name, or the only job of this step.
    pub fn find(&self, name: &str) -> Result<JobId> {
        match self.named(name)?[..] {
            [only] => Ok(only),
            ref several => Err(Error::input(format!("step `{name}` has {} jobs", several.len()))
                .hint(format!("name one, such as `{}`", self.jobs[several[0]].name))),
        }
    }

    /// The jobs that a step's or a job's name stands for; at least one.
    fn named(&self, name: &str) -> Result<Vec<JobId>> {
        let called = |job: &Job| job.step == name || job.name.as_str() == name;
        let found: Vec<JobId> = (0..self.jobs.len()).filter(|&id| called(&self.jobs[id])).collect();
        if found.is_empty() {
            let known = self.jobs.iter().flat_map(|job| [job.step.as_str(), job.name.as_str()]);
            return Err(Error::input(format!("there is no step or job `{name}`"))
                .suggest(name, known)
                .hint("`hermetic plan` lists the jobs"));
        }
        Ok(found)
    }
}
