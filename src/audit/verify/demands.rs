//! What the auditor asks of a release, beyond its bytes.

use std::collections::BTreeSet;

use super::{Choice, Kind, Problem};
use crate::audit::copies::Copied;
use crate::audit::coverage::Coverage;
use crate::audit::statement::Statement;
use crate::base::{Patterns, RelPath};
use crate::model::LockId;

pub struct Demands {
    pub strict: bool,
    /// Steps or jobs that the build must have.
    pub required: Vec<String>,
    /// Steps or jobs that it may lack, though `strict`.
    pub may_lack: Vec<String>,
    /// The artifacts that may be copies, though `strict`.
    pub may_copy: Patterns,
    /// The options and the lock that the build must have had. With a source, its comparison checks them.
    pub set: Vec<(String, String)>,
    pub lock: Option<LockId>,
}

/// Whether `name` is the job's or its step's.
fn is_called(job: &RelPath, name: &str) -> bool {
    job.as_str() == name || job.names().next() == Some(name)
}

impl Demands {
    /// `jobs` are the build's. It lacks `usual`, which a bare `hermetic build` has, and the manifest's `others`.
    pub fn on_jobs(
        &self,
        jobs: &BTreeSet<RelPath>,
        [usual, others]: [&BTreeSet<RelPath>; 2],
    ) -> Vec<Problem> {
        let problem = |name: &str, why: String| Problem::new(Kind::MissingJob, name, vec![why]);
        let required = || "--require-job asks for it".to_owned();
        let is_unknown =
            |name: &&String| !jobs.iter().chain(usual).chain(others).any(|job| is_called(job, name));
        let unknown = self.required.iter().filter(is_unknown).map(|name| problem(name, required()));
        let missed = usual.union(others).filter_map(|job| {
            let is_in = |names: &[String]| names.iter().any(|name| is_called(job, name));
            let is_refused = self.strict && usual.contains(job) && !is_in(&self.may_lack);
            let unless =
                || format!("the manifest has it; --allow-missing {job} accepts a release without it");
            Some(problem(
                job.as_str(),
                is_in(&self.required).then(required).or_else(|| is_refused.then(unless))?,
            ))
        });
        unknown.chain(missed).collect()
    }

    /// What a signer chose, and the auditor has not stated.
    pub fn unstated(&self, coverage: &Coverage) -> impl Iterator<Item = Choice> {
        let options = coverage.chosen_options.clone().into_iter().filter(|option| !self.set.contains(option));
        let lock = coverage.chosen_lock.filter(|lock| self.lock != Some(*lock));
        options
            .map(|(name, value)| Choice::Option { name, value })
            .chain(lock.map(|lock| Choice::Lock { path: lock.to_string() }))
    }

    /// With signatures alone: whether the build had the options and the lock that are stated.
    pub fn on_inputs(&self, statement: &Statement) -> Vec<Problem> {
        let problem = |kind, what: String| {
            Problem::new(kind, what, vec!["the signers' build did not have it".to_owned()])
        };
        let options = self.set.iter().filter(|(name, value)| statement.option(name) != Some(value));
        let lock = self.lock.filter(|lock| !statement.has_lock(*lock));
        let options =
            options.map(|(name, value)| problem(Kind::OtherInputs, format!("the option {name}={value}")));
        options.chain(lock.map(|lock| problem(Kind::OtherLock, lock.to_string()))).collect()
    }

    pub fn on_copies(&self, copied: &BTreeSet<Copied>) -> Vec<Problem> {
        let is_allowed =
            |copy: &Copied| self.may_copy.at(copy.path.as_str()).is_some_and(|cursor| cursor.selects());
        let refused = copied.iter().filter(|copy| self.strict && !is_allowed(copy));
        let advice = || "if it is meant to be a copy, name it with --allow-copy".to_owned();
        refused.map(|copy| Problem::new(Kind::Copied, &copy.path, vec![copy.to_string(), advice()])).collect()
    }
}
