//! Choosing the pins for `hermetic lock`.

use std::collections::BTreeMap;

use super::kind::{Locking, Steps, Trial, TrialResult};
use super::pinned::{entries_by_kind, lay_out};
use super::scope::Scope;
use crate::base::Result;
use crate::model::dependencies::DependencyPins;
use crate::sandbox::RuntimeChoice;
use crate::source::Project;
use crate::store::Context;

type Pins = BTreeMap<String, DependencyPins>;

/// The pins of each kind that the manifest names. Those of `old` are kept where they still fit.
pub fn pin(
    cx: &Context,
    project: &Project,
    runtime: &RuntimeChoice,
    old: &Pins,
    steps: &dyn Steps,
) -> Result<Pins> {
    let mut finished = Pins::new();
    for (kind, entries) in entries_by_kind(&project.plan)? {
        let (scope, old) = (Scope::new(cx, project, runtime, entries), old.get(kind.name()));
        let request = kind.request(&scope)?;
        let unchanged = old.filter(|old| old.request == request.id());
        let mut settings = unchanged.map(|old| old.settings.clone()).unwrap_or_default();
        settings.extend(request.settings.clone());
        let locking = Locking {
            request: &request,
            previous: old.map_or(&[], |old| &old.packages),
            is_unchanged: unchanged.is_some(),
            settings: settings.into(),
            steps: &WithPins { steps, finished: &finished },
        };
        let mut packages = kind.resolve(&scope, &locking)?;
        packages.sort();
        packages.dedup();
        let pins =
            DependencyPins { request: request.id(), settings: locking.settings.into_inner(), packages };
        lay_out(kind, &scope, &pins)?;
        finished.insert(kind.name().to_owned(), pins);
    }
    Ok(finished)
}

/// Adds the kinds that are pinned already to each trial.
struct WithPins<'a> {
    steps: &'a dyn Steps,
    finished: &'a Pins,
}

impl Steps for WithPins<'_> {
    fn try_out(&self, trial: &Trial<'_>) -> Result<TrialResult> {
        let pins = self.finished.clone().into_iter().chain(trial.pins.clone()).collect();
        self.steps.try_out(&Trial { pins, env: trial.env.clone(), ..*trial })
    }
}
