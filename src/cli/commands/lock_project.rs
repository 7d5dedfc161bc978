//! `hermetic lock` with no definition: pinning the project's sources and its steps with a network.

use crate::base::Result;
use crate::cli::flags::ProjectFlags;
use crate::cli::render::streams::say;
use crate::cli::save::save_bytes;
use crate::model::project_lock::{self, ProjectLock};
use crate::sandbox::RuntimeKind;
use crate::source::{Project, project};
use crate::store::Context;

pub fn run(cx: &Context, flags: &ProjectFlags, runtime: Option<RuntimeKind>, update: bool) -> Result<()> {
    let root =
        project::find_root().map_err(|error| error.hint("to lock a toolchain, name its definition"))?;
    let chosen = flags.lock.as_ref().map(|name| project::chosen_lock(&root, name)).transpose()?;
    let old = ProjectLock::read(&root);
    let start = if update {
        ProjectLock::empty()
    } else {
        old.clone().map_err(|error| error.hint("--update replaces it"))?
    };
    let mut project = Project::with_pins(&root, &flags.set, chosen, start)?;
    project.check_no_logins()?;
    crate::build::lock_project::pin(cx, &mut project, runtime)?;

    let (path, new) = (root.join(project_lock::FILE), &project.pins);
    if old.is_ok_and(|old| old == *new) {
        match path.exists() {
            true => say(format_args!("{} is up to date", project_lock::FILE)),
            false => say(format_args!(
                "the project has no [source] and no step with `network = true`, so there is nothing to pin"
            )),
        }
        return Ok(());
    }
    save_bytes(&path, new.to_toml())?;
    for (name, pin) in &new.source {
        say(format_args!(
            "  {name} {}",
            pin.commit.clone().or(pin.file.map(|file| file.digest.to_string())).unwrap_or_default()
        ));
    }
    say(format_args!("wrote {}", project_lock::FILE));
    Ok(())
}
