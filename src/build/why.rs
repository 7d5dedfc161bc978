//! Why a job will be rebuilt, or last was.

use std::collections::BTreeSet;

use serde::Serialize;

use super::history::{self, History, State};
use super::scan::Scanned;
use super::secrets;
use crate::base::{RelPath, Result};
use crate::model::explain::{self, Reason, Side};
use crate::model::{Action, JobId};

#[derive(Serialize)]
pub struct Answer {
    pub name: RelPath,
    pub status: Status,
    /// For `up-to-date`, what changed before its last build; else what has changed since.
    pub reasons: Vec<Reason>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    UpToDate,
    /// It has changed, to something that the cache holds.
    Cached,
    Changed,
    /// It waits for a job that must run first.
    Waiting,
    NeverBuilt,
    Failed,
    /// It is unchanged, but the cache no longer holds its result.
    Evicted,
}

pub fn answers(build: &Scanned<'_>, jobs: &[JobId]) -> Result<Vec<Answer>> {
    let history = history::read(&build.cx.store, build.project);
    jobs.iter().map(|&id| answer(build, &history, id)).collect()
}

fn answer(build: &Scanned<'_>, history: &History, id: JobId) -> Result<Answer> {
    let (store, job) = (&build.cx.store, build.job(id));
    let cached = build.done(id).is_some();
    let answer = |status, reasons| Ok(Answer { name: job.name.clone(), status, reasons });
    let Some((entry, last)) =
        history.jobs.get(&job.name).and_then(|entry| Some((entry, entry.last.action(store).ok()?)))
    else {
        return answer(if cached { Status::Cached } else { Status::NeverBuilt }, Vec::new());
    };

    // A need that has yet to run is taken to come out as it did last time.
    let as_last_time = |need: JobId| {
        job.needs.iter().find(|other| other.job == need).and_then(|need| last.needs.get(&need.at).copied())
    };
    let outputs = |need| {
        build.done(need).map(|done| done.outputs.id()).or_else(|| as_last_time(need)).or(Some(last.source))
    };
    let action = build.action_with(id, outputs)?.expect("every need has a digest");
    let source = build.sources.tree(id)?;
    let now = Side {
        action: &action,
        components: Some(build.project.lock(id)?.components()),
        host: build.host_facts(id),
    };
    let since = |state: &State, action: &Action| {
        let then = Side { action, components: state.components(store).ok(), host: &state.host };
        explain::reasons(&then, &now, |digest| store.read_tree(digest, Some(&source)).ok())
    };

    let mut reasons = since(&entry.last, &last);
    if !reasons.is_empty() {
        return answer(if cached { Status::Cached } else { Status::Changed }, reasons);
    }
    let missed = entry.missed.iter().map(|(path, count)| Reason {
        kind: "compile",
        name: path.clone(),
        change: format!("made {count} {} miss the cache", if *count == 1 { "compile" } else { "compiles" }),
    });
    if cached {
        let before =
            entry.before.as_ref().and_then(|before| Some(since(before, &before.action(store).ok()?)));
        return answer(Status::UpToDate, missed.chain(before.unwrap_or_default()).collect());
    }
    let changed =
        [false, true].map(|copied| secrets::changed(store, &action, build.key(id, &action, copied)));
    let changed = BTreeSet::from_iter(changed.concat());
    if !changed.is_empty() && !entry.failed {
        let reason = |name: String| Reason { kind: "variable", name, change: "has another value".to_owned() };
        return answer(Status::Changed, changed.into_iter().map(reason).collect());
    }
    for need in job.needs.iter().filter(|need| build.done(need.job).is_none()) {
        reasons.push(Reason {
            kind: "need",
            name: build.job(need.job).name.to_string(),
            change: "must run first".to_owned(),
        });
    }
    match (reasons.is_empty(), entry.failed) {
        (false, _) => answer(Status::Waiting, reasons),
        (true, true) => answer(Status::Failed, missed.collect()),
        (true, false) => answer(Status::Evicted, reasons),
    }
}
