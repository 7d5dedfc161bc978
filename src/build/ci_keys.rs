//! Keys for a CI service's cache. They are known before anything is restored, fetched or built.

use std::collections::{BTreeSet, HashMap};

use super::settings::{Reuse, Settings};
use super::sources::Sources;
use crate::base::{Digest, Result};
use crate::model::{JobId, TreeId};
use crate::source::Project;
use crate::store::Context;

pub struct Keys {
    pub toolchains: Digest,
    pub results: Digest,
}

impl Keys {
    /// Each of `jobs` comes after those that it needs.
    pub fn of(cx: &Context, project: &Project, jobs: &[JobId]) -> Result<Self> {
        let sources = Sources::scan(cx, project, &Settings::new(Reuse::Results, None), true)?;
        let mut keys = HashMap::new();
        for &id in jobs {
            // A need's key stands in for its outputs, and a pin for its files.
            let needs =
                project.plan.jobs[id].needs.iter().map(|need| (need.at.clone(), TreeId(keys[&need.job])));
            let action = project.action(id, sources.checkout(id)?.id(), needs.collect())?;
            let job = &project.plan.jobs[id];
            keys.insert(
                id,
                name(&(action.id(), &job.inputs, project.pins.job.get(&job.name).map(|pin| pin.outputs))),
            );
        }
        let pinned =
            project.plan.sources.iter().map(|source| (&source.at, project.pins.source[&source.name].tree));
        let mut results = name(&(BTreeSet::from_iter(keys.into_values()), BTreeSet::from_iter(pinned)));
        if !project.pins.dependencies.is_empty() {
            results = name(&(results, &project.pins.dependencies));
        }
        for (index, source) in project.plan.sources.iter().enumerate() {
            if let Some(history) = &project.pins.source[&source.name].history {
                results = name(&(results, history));
            }
            if project.local_sources.contains_key(&source.name) {
                results = name(&(results, sources.pinned_tree(index)?.id()));
            }
        }
        Ok(Self { toolchains: Self::toolchains(project, jobs)?, results })
    }

    pub fn toolchains(project: &Project, jobs: &[JobId]) -> Result<Digest> {
        let locks = jobs.iter().map(|&id| Ok(project.lock(id)?.id())).collect::<Result<BTreeSet<_>>>()?;
        Ok(name(&locks))
    }
}

fn name(value: &impl serde::Serialize) -> Digest {
    Digest::of_json(&("key 1", value))
}
