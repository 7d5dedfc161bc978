//! A receipt on disk, and the folder in which its artifacts should be.

use std::path::{Path, PathBuf};

use crate::base::{Error, IoContext, Result};
use crate::build::output::Observations;
use crate::model::Receipt;
use crate::model::receipt::ReceiptJob;

pub struct Release {
    pub receipt: Receipt,
    pub path: PathBuf,
    /// With no symlink in it.
    pub folder: PathBuf,
}

impl Release {
    pub fn open(path: &Path) -> Result<Self> {
        let receipt = Receipt::read(path)?;
        if receipt.artifacts().next().is_none() {
            let error = Error::mismatch("the receipt lists no artifact, so it proves nothing");
            return Err(error.within(path.display()));
        }
        let path = std::path::absolute(path).cannot_input("find", path)?;
        let folder =
            path.parent().unwrap_or(&path).canonicalize().cannot_input("open the folder of", &path)?;
        Ok(Self { receipt, path, folder })
    }

    /// Fails unless each job that has `caches` is known to have started with them empty. What they hold is
    /// in no receipt, so nobody could repeat any other result.
    pub fn check_clean(&self) -> Result<()> {
        let observed = Observations::read(&self.folder).map(|seen| seen.jobs).unwrap_or_default();
        let is_clean = |job: &ReceiptJob| {
            let clean = observed.get(&job.name).and_then(|seen| seen.clean_outputs);
            job.action.caches.is_empty() || job.outputs().is_ok_and(|outputs| Some(outputs.id()) == clean)
        };
        match self.receipt.jobs.iter().find(|job| !is_clean(job)) {
            None => Ok(()),
            Some(job) => Err(Error::input(format!(
                "`{}` is not known to be a clean build: it may rest on what its `caches` kept from an earlier one",
                job.name
            ))
            .hint("run `hermetic build --no-cache` first")),
        }
    }
}
