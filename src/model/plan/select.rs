//! Which jobs a command line asks for.

use super::{Job, JobId, Plan};
use crate::base::{Error, Result};

#[derive(Default)]
pub struct Selection {
    /// Steps or jobs; none means every step but those with `default = false`.
    pub names: Vec<String>,
    /// Axes and values. Several values of one axis are alternatives.
    pub only: Vec<(String, String)>,
}

impl Plan {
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
