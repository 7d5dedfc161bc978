//! The flags that several commands share.

pub mod executor;
pub mod receipt;
pub mod shared_cache;
pub mod signing;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::base::Result;
use crate::build::{Reuse, Settings};
use crate::model::{JobId, Selection};
use crate::sandbox::{Limits, RuntimeKind};
use crate::source::{Project, project};

/// Which project is meant, with which toolchain and options.
#[derive(clap::Args)]
pub struct ProjectFlags {
    /// Replace the manifest's default toolchain; a step's own stays
    #[arg(long, value_name = "LOCK")]
    pub lock: Option<String>,
    /// Set one of the manifest's options
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
}

/// Which pinned sources are taken from folders.
#[derive(clap::Args)]
pub struct SourceFlags {
    /// Use a local checkout, edits included, in place of a pinned source; may be repeated
    #[arg(long, value_name = "NAME=DIR", value_parser = name_and_folder)]
    pub source: Vec<(String, PathBuf)>,
}

/// Which jobs of which project are meant.
#[derive(clap::Args)]
pub struct JobFlags {
    /// Steps, or jobs as STEP/VARIANT [default: every step but those with `default = false`]
    #[arg(value_name = "STEP")]
    steps: Vec<String>,
    /// Keep only the jobs with this value on this axis; may be repeated
    #[arg(long, value_name = "AXIS=VALUE", value_parser = pair)]
    only: Vec<(String, String)>,
    #[command(flatten)]
    project: ProjectFlags,
    #[command(flatten)]
    sources: SourceFlags,
}

/// How steps are run.
#[derive(clap::Args)]
pub struct RunFlags {
    /// What runs the steps [default: native, or docker where native is denied]
    #[arg(long, env = "HERMETIC_RUNTIME")]
    pub runtime: Option<RuntimeKind>,
    /// Use no network; fail if something has not been fetched
    #[arg(long)]
    pub offline: bool,
    /// How many jobs run at once [default: the number of cores]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// The GPUs for steps that ask for one: `all`, or indexes, UUIDs or CDI names
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub gpus: Vec<String>,
    #[command(flatten)]
    pub limits: Limits,
}

/// For a command that runs nothing, and looks results up as a build would.
pub fn lookup_settings() -> Settings {
    let runtime =
        std::env::var("HERMETIC_RUNTIME").ok().and_then(|name| clap::ValueEnum::from_str(&name, false).ok());
    Settings::new(Reuse::Results, runtime)
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

/// A shell leaves the `~` in `lib=~/lib` as it is, unless it is bash.
fn name_and_folder(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, folder) =
        text.split_once('=').filter(|(_, folder)| !folder.is_empty()).ok_or("expected NAME=DIR")?;
    let in_home = folder.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    Ok((name.to_owned(), in_home.unwrap_or_else(|| folder.into())))
}

impl ProjectFlags {
    pub fn open(&self) -> Result<Project> {
        let root = project::find_root()?;
        let chosen = self.lock.as_ref().map(|name| project::chosen_lock(&root, name)).transpose()?;
        let project = Project::open(&root, &self.set, chosen)?;
        project.check_no_logins().map(|()| project)
    }
}

impl SourceFlags {
    pub fn apply(&self, mut project: Project) -> Result<Project> {
        for (name, folder) in &self.source {
            project.use_local_source(name, folder).map_err(|error| error.within("--source"))?;
        }
        Ok(project)
    }
}

impl JobFlags {
    /// The project, and the selected jobs with all that they need.
    pub fn open(&self) -> Result<(Project, Vec<JobId>)> {
        let project = self.sources.apply(self.project.open()?)?;
        let selected =
            project.plan.select(&Selection { names: self.steps.clone(), only: self.only.clone() })?;
        Ok((project, selected))
    }
}

impl RunFlags {
    pub fn settings(&self, reuse: Reuse) -> Settings {
        let defaults = Settings::new(reuse, self.runtime);
        Settings {
            parallel: self.jobs.map_or(defaults.parallel, usize::from),
            gpus: self.gpus.clone(),
            limits: self.limits,
            ..defaults
        }
    }
}
