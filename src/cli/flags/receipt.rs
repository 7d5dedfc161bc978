//! What `verify`, `attest`, `bundle` and `sbom` share: finding a receipt and its source.

use std::path::{Path, PathBuf};

use super::{RunFlags, pair};
use crate::audit::verify::{self, Checkout, Inputs, RebuildOptions, Release};
use crate::base::Result;
use crate::build::{Reuse, output};
use crate::model::{Selection, output_names};
use crate::source::{Project, project};
use crate::store::Context;

#[derive(clap::Args)]
pub struct ReceiptFlags {
    /// A receipt, or the folder that holds it [default: hermetic-out, beside the manifest]
    pub receipt: Option<PathBuf>,
    /// The same as RECEIPT
    #[arg(long, value_name = "DIR", conflicts_with = "receipt")]
    pub out: Option<PathBuf>,
    /// The lock that replaced the manifest's default [default: found by the receipt's digest]
    #[arg(long, value_name = "LOCK")]
    pub lock: Option<String>,
    /// An option that the receipt must have been built with; with no receipt, set it
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    /// Fail if a file is left out, or an option, lock or commit comes from the receipt; in `verify`, also if a job is
    /// missing or an artifact is a copy
    #[arg(long)]
    pub strict: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Rebuilding")]
pub struct RebuildFlags {
    /// Run every job again, with nothing taken on trust from the cache
    #[arg(long)]
    pub rebuild: bool,
    /// Run the steps that have `network = true`
    #[arg(long, requires = "rebuild")]
    pub allow_network: bool,
    /// Run the steps that have `gpu`
    #[arg(long, requires = "rebuild")]
    allow_gpu: bool,
    #[command(flatten)]
    pub run: RunFlags,
}

impl ReceiptFlags {
    pub fn named(&self) -> Option<&PathBuf> {
        self.receipt.as_ref().or(self.out.as_ref())
    }

    /// Where the receipt should be.
    fn path(&self) -> PathBuf {
        match self.named() {
            Some(named) if named.is_dir() || self.out.is_some() && !named.exists() => {
                named.join(output_names::RECEIPT)
            }
            Some(named) => named.clone(),
            None if Path::new(output_names::RECEIPT).exists() => output_names::RECEIPT.into(),
            None => project::find_root()
                .unwrap_or_default()
                .join(output_names::DEFAULT_FOLDER)
                .join(output_names::RECEIPT),
        }
    }

    pub fn release(&self) -> Result<Release> {
        let path = self.path();
        Release::open(&path).map_err(|error| match path.exists() {
            true => error,
            false => error.hint("`hermetic build` writes a receipt"),
        })
    }

    /// `None` if nothing has been built, unless RECEIPT says that something has.
    pub fn release_if_built(&self) -> Result<Option<Release>> {
        (self.receipt.is_some() || self.path().exists()).then(|| self.release()).transpose()
    }

    pub fn checkout(&self) -> Result<Checkout> {
        self.checkout_at(project::find_root()?)
    }

    /// What the auditor states, for a source at `root`.
    pub fn checkout_at(&self, root: PathBuf) -> Result<Checkout> {
        let lock = self.lock.as_ref().map(|name| project::chosen_lock(&root, name)).transpose()?;
        Ok(Checkout { root, lock, set: self.set.clone(), strict: self.strict, ..Checkout::default() })
    }

    /// The receipt's inputs, which the checkout must have; with no receipt, the default jobs.
    /// Also gives the output folder.
    pub fn inputs(&self, cx: &Context, release: Option<&Release>) -> Result<(Inputs, PathBuf)> {
        let checkout = self.checkout()?;
        let Some(release) = release else {
            let project = Project::open(&checkout.root, &self.set, checkout.lock)?;
            let out = self.out.clone().unwrap_or_else(|| project.root.join(output_names::DEFAULT_FOLDER));
            let out = output::locate(&out, &project.root, "--out")?;
            let jobs = project.plan.select(&Selection::default())?;
            return Ok((Inputs::current(cx, project, jobs, &out, Vec::new())?, out));
        };
        let inputs = Inputs::recall(cx, release, checkout)?;
        verify::refuse("the receipt is not of this source", &inputs.problems)
            .map_err(|error| error.hint("check out the source that was built, or run `hermetic build`"))?;
        inputs.caveats.lines().into_iter().for_each(|line| cx.events.notice(line));
        Ok((inputs, release.folder.clone()))
    }
}

impl RebuildFlags {
    pub fn options<'a>(&self, out: &'a Path) -> RebuildOptions<'a> {
        RebuildOptions {
            settings: self.run.settings(Reuse::Nothing),
            network: self.allow_network,
            gpu: self.allow_gpu,
            out,
            publish: false,
            supplier: None,
        }
    }
}

/// "1 artifact", "2 artifacts".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
