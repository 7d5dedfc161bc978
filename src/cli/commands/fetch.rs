//! `hermetic fetch`.

use std::collections::HashSet;

use crate::base::Result;
use crate::build;
use crate::build::exec::{Local, Roots};
use crate::build::{Reuse, Settings};
use crate::cli::flags::JobFlags;
use crate::cli::global::Global;
use crate::sandbox::RuntimeKind;
use crate::toolchain::assemble;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  hermetic fetch && hermetic build --offline")]
pub struct Args {
    #[command(flatten)]
    jobs: JobFlags,
    /// What runs a toolchain's own package manager, where one is needed
    #[arg(long, env = "HERMETIC_RUNTIME")]
    runtime: Option<RuntimeKind>,
}

pub fn run(global: &Global, args: Args) -> Result<()> {
    let (project, selected) = args.jobs.open()?;
    let (cx, local) = (global.context(false)?, Local::new(args.runtime, Roots::Cached));
    let mut fetched = HashSet::new();
    for &id in &selected {
        let lock = project.lock(id)?;
        if fetched.insert(lock.id()) {
            assemble::fetch(&cx, &lock, local.choice())?;
            assemble::fetch_with_layers(&cx, &lock, local.choice())?;
        }
    }
    // What a job takes from the network is fetched by running it.
    let online =
        project.plan.with_needs(selected.iter().copied().filter(|&id| project.plan.jobs[id].network));
    let settings = Settings::new(Reuse::Results, args.runtime);
    let build = build::scan(&cx, &project, &online, &settings)?;
    build.sources.fetch(&selected)?;
    build.dependencies.fetch()?;
    build.stage(&[])?.run(&local)?.succeeded()?;
    Ok(())
}
