//! Holding a job with `network = true` to the inputs and outputs that `hermetic.lock` pins.

use super::Build;
use crate::base::{Error, Result};
use crate::model::project_lock::{self, JobPin};
use crate::model::{Action, JobId, Tree, tree};

impl Build<'_> {
    /// The job's pin; `None` for a job with no network, and for one that is about to be pinned.
    pub fn pin(&self, id: JobId, action: &Action) -> Result<Option<JobPin>> {
        if !action.network {
            return Ok(None);
        }
        let job = self.job(id);
        let pin = self.project.pins.job.get(&job.name);
        match pin.filter(|pin| pin.inputs == action.unlabelled().id()) {
            None if !self.settings.pinning => {
                let why =
                    if pin.is_some() { "has other inputs than when it was pinned" } else { "is not pinned" };
                Err(project_lock::stale(format_args!("`{}` uses the network, and {why}", job.name))
                    .at(job.place.clone()))
            }
            fitting => Ok(fitting.copied()),
        }
    }

    /// Fails if the job may not run as it is.
    pub(super) fn check_network(&self, id: JobId, action: &Action) -> Result<()> {
        self.pin(id, action)?;
        if action.network && self.cx.offline {
            return Err(Error::machine(format!(
                "`{}` uses the network and is not cached, and --offline forbids running it",
                self.job(id).name
            ))
            .hint("run `hermetic fetch` while online"));
        }
        Ok(())
    }

    pub(super) fn check_pinned_outputs(&self, id: JobId, action: &Action, outputs: &Tree) -> Result<()> {
        let Some(pin) = self.pin(id, action)?.filter(|pin| pin.outputs != outputs.digest()) else {
            return Ok(());
        };
        let mut files = Vec::new();
        if let Ok(pinned) = self.cx.store.read_tree(pin.outputs, None) {
            tree::compare(&pinned, outputs, &mut |path, _, _| {
                files.push(format!("differs: {}", crate::base::printable(path)))
            });
        }
        let (name, files) = (&self.job(id).name, crate::model::explain::list(&files, 10));
        let message = format!(
            "`{name}` made other outputs than {} pins\n  expected {}\n  found    {}\n{files}",
            project_lock::FILE,
            pin.outputs,
            outputs.digest()
        );
        Err(Error::mismatch(message.trim_end())
            .hint("if the change is meant, `hermetic lock --update` pins it"))
    }
}
