//! From a manifest and its options to a graph of jobs. Nothing here touches the disk.

mod entry;
mod graph;
mod job;
mod matrix;
mod scope;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use entry::Entry;
pub use job::{Job, JobId};
pub use source::{Source, all as sources};

use toml::Spanned;

use super::manifest::{GitInfo, Manifest, Name, Step};
use crate::base::{Error, Result};

pub struct Plan {
    pub options: BTreeMap<String, String>,
    pub sources: Vec<Source>,
    pub dependencies: Vec<Entry>,
    /// Each comes after the jobs that it needs.
    pub jobs: Vec<Job>,
}

/// The values of the step's first job.
pub fn first_combination(manifest: &Manifest, name: &Name, step: &Step) -> Result<BTreeMap<String, String>> {
    Ok(matrix::combinations(manifest, name, step, 0)?.swap_remove(0).values)
}

impl Plan {
    /// `set` holds the options that the user chose.
    pub fn new(manifest: &Manifest, set: &[(String, String)]) -> Result<Self> {
        if manifest.body.step.is_empty() {
            return Err(manifest
                .error(0..0, "the manifest has no step")
                .hint("add a table such as [step.build], with `run` and `outputs`; or [wheels]"));
        }
        let options = scope::options(manifest, set)?;
        scope::check_variables(manifest)?;
        let mut jobs = Vec::new();
        let mut wiring = graph::Wiring::default();
        for (name, step) in graph::ordered(manifest)? {
            let first = jobs.len();
            for combination in matrix::combinations(manifest, name, step, jobs.len())? {
                let mut job = job::fill(manifest, &options, name, step, combination)?;
                job.needs = wiring.needs(manifest, step, &job, &jobs)?;
                jobs.push(job);
            }
            wiring.add(name.get_ref(), first..jobs.len());
        }
        Ok(Self { options, sources: source::all(manifest)?, dependencies: entry::all(manifest)?, jobs })
    }

    /// The manifest's `text`, with its placeholders filled in for `job`.
    pub fn expand(&self, manifest: &Manifest, job: &Job, text: &Spanned<String>) -> Result<String> {
        let scope = scope::Scope { manifest, options: &self.options, matrix: &job.matrix };
        scope.expand(text.get_ref(), &text.span(), scope::Target::Text)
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

    /// The jobs asked for, at least one, without those that they need.
    pub fn asked(&self, selection: &Selection) -> Result<Vec<JobId>> {
        selection.only.iter().try_for_each(|(axis, value)| self.check_value(axis, value))?;
        let allowed = |job: &Job| {
            let permits =
                |axis, value| selection.only.iter().any(|(other, allowed)| other == axis && allowed == value);
            selection
                .only
                .iter()
                .all(|(axis, _)| job.matrix.get(axis).is_none_or(|value| permits(axis, value)))
        };
        let mut asked = Vec::new();
        for name in &selection.names {
            asked.extend(self.named(name)?.into_iter().filter(|&id| allowed(&self.jobs[id])));
        }
        if selection.names.is_empty() {
            // A job that gathers a whole matrix would bring back all that `--only` took away.
            let mut possible: Vec<bool> = Vec::new();
            for (id, job) in self.jobs.iter().enumerate() {
                possible.push(allowed(job) && job.needs.iter().all(|need| possible[need.job]));
                asked.extend((possible[id] && job.default).then_some(id));
            }
        }
        if asked.is_empty() {
            return Err(Error::input("no job is selected")
                .hint("name a step, or loosen `--only`; `hermetic plan` lists the jobs"));
        }
        Ok(asked)
    }

    /// `jobs` and all that they need, each after its needs.
    pub fn with_needs(&self, jobs: impl IntoIterator<Item = JobId>) -> Vec<JobId> {
        let mut wanted = vec![false; self.jobs.len()];
        jobs.into_iter().for_each(|id| wanted[id] = true);
        for id in (0..self.jobs.len()).rev() {
            if wanted[id] {
                self.jobs[id].needs.iter().for_each(|need| wanted[need.job] = true);
            }
        }
        (0..self.jobs.len()).filter(|&id| wanted[id]).collect()
    }

    pub fn select(&self, selection: &Selection) -> Result<Vec<JobId>> {
        Ok(self.with_needs(self.asked(selection)?))
    }

    fn check_value(&self, axis: &str, value: &str) -> Result<()> {
        let mut values: Vec<&str> =
            self.jobs.iter().filter_map(|job| job.matrix.get(axis)).map(String::as_str).collect();
        if values.is_empty() {
            let axes = self.jobs.iter().flat_map(|job| job.matrix.keys()).map(String::as_str);
            return Err(Error::input(format!("no step has an axis `{axis}`")).suggest(axis, axes));
        }
        if values.contains(&value) {
            return Ok(());
        }
        values.sort_unstable();
        values.dedup();
        Err(Error::input(format!("the axis `{axis}` has no value `{value}`"))
            .hint(format!("its values are {}", values.join(", "))))
    }
}

#[derive(Default)]
pub struct Selection {
    /// Steps or jobs; none means every step but those with `default = false`.
    pub names: Vec<String>,
    /// Axes and values. Several values of one axis are alternatives.
    pub only: Vec<(String, String)>,
}
