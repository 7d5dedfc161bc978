//! `hermetic shell`.

use std::process::ExitCode;

use crate::base::{Error, Result};
use crate::build::Reuse;
use crate::build::exec::{Local, Roots};
use crate::build::shell::Shell;
use crate::cli::flags::{self, ProjectFlags, RunFlags, SourceFlags};
use crate::cli::global::Global;
use crate::model::Selection;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hermetic shell\n  hermetic shell wheel/36-mkl -- python --version\n  hermetic shell --failed"
)]
pub struct Args {
    /// A step, or a job as STEP/VARIANT [default: the first]
    step: Option<String>,
    /// Take a job with this value on this axis
    #[arg(long, value_name = "AXIS=VALUE", value_parser = flags::pair)]
    only: Vec<(String, String)>,
    #[command(flatten)]
    project: ProjectFlags,
    #[command(flatten)]
    sources: SourceFlags,
    #[command(flatten)]
    run: RunFlags,
    /// Open the files as the job left them when it last failed
    #[arg(long)]
    failed: bool,
    /// Run this, and exit with its status [default: an interactive shell]
    #[arg(last = true)]
    command: Vec<String>,
}

pub fn run(global: &Global, args: Args) -> Result<ExitCode> {
    let project = args.sources.apply(args.project.open()?)?;
    let (cx, settings) = (global.context(args.run.offline)?, args.run.settings(Reuse::Results));
    let local = Local::new(args.run.runtime, Roots::Cached);
    let shell =
        Shell { cx: &cx, project: &project, settings: &settings, local: &local, command: args.command };

    let selection = Selection { names: args.step.into_iter().collect(), only: args.only };
    let unlimited = selection.names.is_empty() && selection.only.is_empty();
    let mut jobs =
        if args.failed && unlimited { shell.failed_jobs() } else { project.plan.asked(&selection)? };
    if args.failed {
        let failed = shell.failed_jobs();
        jobs.retain(|id| failed.contains(id));
    }
    let &id = jobs.first().ok_or_else(|| Error::input("no such job failed when it last ran here"))?;
    if jobs.len() > 1 {
        cx.events.notice(format!(
            "opening `{}`, the first of {} jobs",
            project.plan.jobs[id].name,
            jobs.len()
        ));
    }
    let status = if args.failed { shell.open_failed(id) } else { shell.open(id) }?;
    Ok(ExitCode::from(status as u8))
}
