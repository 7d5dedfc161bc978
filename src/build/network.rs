//! Holding a job with `network = true` to the inputs and outputs that `hermetic.lock` pins.

use std::sync::Arc;

use crate::base::{Cause, Error, Result, printable};
use crate::model::{Action, ActionId, Job, JobId, Tree, TreeId, explain, project_lock, tree};
use crate::source::Project;
use crate::store::{Context, Store};

/// What `JobPin::inputs` holds for `action`. It leaves out the modes of the needs, which pins have never covered.
pub fn inputs_id(store: &Store, action: &Action) -> ActionId {
    let mut action = action.unlabelled();
    for need in action.needs.values_mut() {
        *need = store.read_tree(*need, None).map_or(*need, |tree| tree.plain().id());
    }
    action.id()
}

/// What the job must make, if it has a network and was pinned with this action.
pub fn pinned_outputs(store: &Store, project: &Project, id: JobId, action: &Action) -> Option<TreeId> {
    let pin = project.pins.job.get(&project.plan.jobs[id].name)?;
    (action.network && pin.inputs == inputs_id(store, action)).then_some(pin.outputs)
}

/// Like `pinned_outputs`, and fails if the job has a network and no such pin.
pub fn require_pin(store: &Store, project: &Project, id: JobId, action: &Action) -> Result<Option<TreeId>> {
    let (job, pinned) = (&project.plan.jobs[id], pinned_outputs(store, project, id, action));
    if pinned.is_some() || !action.network {
        return Ok(pinned);
    }
    let was_pinned = project.pins.job.contains_key(&job.name);
    let why = if was_pinned { "has other inputs than when it was pinned" } else { "is not pinned" };
    let error =
        project_lock::stale(format_args!("`{}` uses the network, and {why}", job.name)).at(job.place.clone());
    Err(match project.local_sources.is_empty() {
        true => error,
        false => error
            .hint("a step with a network runs only on its pinned inputs, so --source may not change them"),
    })
}

pub fn check_online(cx: &Context, job: &Job) -> Result<()> {
    if job.network && cx.offline {
        let message =
            format!("`{}` uses the network and is not cached, and --offline forbids running it", job.name);
        return Err(Error::machine(message).hint("run `hermetic fetch` while online"));
    }
    Ok(())
}

/// The job's outputs as they are pinned.
pub fn check_outputs(
    store: &Store,
    job: &Job,
    pinned: Option<TreeId>,
    outputs: Arc<Tree>,
) -> Result<Arc<Tree>> {
    let Some(expected) = pinned else { return Ok(outputs) };
    if let Some(outputs) = outputs.as_pinned(expected) {
        return store.put_tree(&outputs).map(|()| outputs);
    }
    let mut files = Vec::new();
    if let Ok(pinned) = store.read_tree(expected, None) {
        tree::compare(&pinned, &outputs, &mut |path, _, _| {
            files.push(format!("differs: {}", printable(path)))
        });
        let modes = pinned.mode_changes_to(&outputs).into_iter().filter(|_| !pinned.is_plain());
        files.extend(modes.map(|change| format!("{} {change}", printable(change.path.as_str()))));
    }
    let (name, found, files) = (&job.name, outputs.id(), explain::list(&files, 10));
    let message = format!(
        "`{name}` made other outputs than {} pins\n  expected {expected}\n  found    {found}\n{files}",
        project_lock::FILE
    );
    let error = Error::mismatch(message.trim_end()).because(Cause::StepFailed);
    Err(error.hint("if the change is meant, `hermetic lock --update` pins it"))
}
