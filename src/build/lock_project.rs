//! Working out a project's `hermetic.lock`.

use super::exec::{Local, Roots};
use super::network;
use super::scan::scan;
use super::settings::{Reuse, Settings};
use super::trial::Trials;
use crate::base::{Cause, Error, Result, parallel};
use crate::dependencies;
use crate::model::plan::Source;
use crate::model::project_lock::JobPin;
use crate::model::{JobId, ProjectLock};
use crate::sandbox::RuntimeKind;
use crate::source::Project;
use crate::source::pinned::{self, PARALLEL_FETCHES};
use crate::store::Context;

/// Replaces `project.pins` with pins that fit the manifest. Those that still fit are kept.
/// `pin_wheels` makes the toolchains of `[wheels]`, once the sources are pinned.
pub fn pin(
    cx: &Context,
    project: &mut Project,
    runtime: Option<RuntimeKind>,
    pin_wheels: impl FnOnce(&mut Project, &Local) -> Result<()>,
) -> Result<()> {
    let old = std::mem::replace(&mut project.pins, ProjectLock::empty());
    let plan = &project.plan;
    let pin_source = |source: &Source| {
        let describe = plan.describes(&source.name);
        let pin = match old.source.get(&source.name).filter(|pin| pin.request == source.request) {
            Some(pin) if pin.describe.is_some() || !describe => pin.clone(),
            Some(pin) => pinned::describe(cx, &project.root, source, pin)?,
            None => pinned::pin(cx, &project.root, source, None, describe)?,
        };
        Ok::<_, Error>((source.name.clone(), pin))
    };
    project.pins.source = parallel::map(&plan.sources, PARALLEL_FETCHES, pin_source)?.into_iter().collect();
    // A kept pin may be wrong. One that cannot be checked now is checked by the build that uses it.
    parallel::map(&plan.sources, PARALLEL_FETCHES, |source| match pinned::tree(cx, project, source) {
        Err(error) if error.cause != Cause::Unavailable => Err(error),
        Err(_) => Ok(()),
        Ok(files) => {
            let pin = &project.pins.source[&source.name];
            plan.sources.iter().try_for_each(|inner| inner.check_fits_in(source, pin, &files))
        }
    })?;

    let local = Local::new(runtime, Roots::Cached);
    project.pins.wheels = old.wheels;
    pin_wheels(project, &local)?;

    let plan = &project.plan;
    let online: Vec<JobId> = (0..plan.jobs.len()).filter(|&id| plan.jobs[id].network).collect();
    let names = online.iter().map(|&id| &plan.jobs[id].name);
    project.pins.job = names.filter_map(|name| Some((name.clone(), *old.job.get(name)?))).collect();
    let trials = Trials { cx, project, runtime, local: &local };
    project.pins.dependencies = dependencies::pin(cx, project, local.choice(), &old.dependencies, &trials)?;

    let settings = Settings { pinning: true, ..Settings::new(Reuse::Results, runtime) };
    let all = plan.with_needs(online.iter().copied());
    let cached = scan(cx, project, &all, &settings)?;
    let mut unpinned = Vec::new();
    for &id in &online {
        let pinned =
            cached.action(id)?.and_then(|action| network::pinned_outputs(&cx.store, project, id, &action));
        unpinned.extend(pinned.is_none().then_some(id));
    }

    let selected = plan.with_needs(unpinned.iter().copied());
    let ran = scan(cx, project, &selected, &settings)?.stage(&[])?.run(&local)?;
    let mut made = Vec::new();
    for (id, done) in ran.succeeded()?.jobs.into_iter().filter(|(id, _)| unpinned.contains(id)) {
        let pin = JobPin { inputs: network::inputs_id(&cx.store, &done.action), outputs: done.outputs.id() };
        made.push((plan.jobs[id].name.clone(), pin));
    }
    project.pins.job.extend(made);
    Ok(())
}
