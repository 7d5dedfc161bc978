//! `hermetic check`.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::base::{Fault, Result};
use crate::build::Reuse;
use crate::build::exec::{Local, Roots};
use crate::cli::flags::{JobFlags, RunFlags};
use crate::cli::global::Global;
use crate::cli::render::streams::{print, print_json};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hermetic check\n  hermetic check wheel --only python=36 --report ../check.html"
)]
pub struct Args {
    #[command(flatten)]
    jobs: JobFlags,
    #[command(flatten)]
    run: RunFlags,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
    /// Also write the verdict as one self-contained page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

pub fn run(global: &Global, args: Args) -> Result<ExitCode> {
    let (project, selected) = args.jobs.open()?;
    let cx = global.context(args.run.offline)?;
    let local = Local::new(args.run.runtime, Roots::Cached);
    let verdict =
        crate::audit::check::check(&cx, &project, &selected, args.run.settings(Reuse::Nothing), &local)?;
    if args.json {
        print_json(&verdict)?;
    } else {
        print(verdict.to_string())?;
    }
    if let Some(path) = &args.report {
        verdict.page().save(path)?;
    }
    Ok(if verdict.reproducible { ExitCode::SUCCESS } else { Fault::Mismatch.into() })
}
