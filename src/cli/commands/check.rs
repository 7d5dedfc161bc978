//! `hermetic check`.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::audit::check::{ManifestFile, check};
use crate::base::{Fault, Result};
use crate::build::Reuse;
use crate::build::exec::{Local, Roots};
use crate::cli::flags::{JobFlags, RunFlags};
use crate::cli::global::Global;
use crate::cli::render::streams::{print, print_json};
use crate::cli::save::save_page;
use crate::source::project::find_root;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hermetic check\n  hermetic check --fix\n  hermetic check wheel --only python=36 --report ../check.html"
)]
pub struct Args {
    #[command(flatten)]
    jobs: JobFlags,
    #[command(flatten)]
    run: RunFlags,
    /// Try cures, and write those that work into the manifest
    #[arg(long)]
    fix: bool,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
    /// Also write the verdict as one self-contained page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

pub fn run(global: &Global, args: Args) -> Result<ExitCode> {
    // Before the project, so that no edit after it was read is overwritten.
    let manifest = args.fix.then(|| ManifestFile::read(&find_root()?)).transpose()?;
    let jobs = args.jobs.open()?;
    let cx = global.context(args.run.offline)?;
    let local = Local::new(args.run.runtime, Roots::Cached);
    let examine = |(project, selected): (_, Vec<_>), try_cures| {
        check(&cx, &project, &selected, args.run.settings(Reuse::Nothing), &local, try_cures)
    };
    let (mut verdict, mut fixes) = examine(jobs, args.fix)?;
    let mut checked_again = Ok(());
    if let Some(manifest) = manifest {
        if !fixes.is_empty() {
            manifest.write(&mut fixes)?;
            cx.events.notice("the cures are written; checking again, since later steps get other inputs");
            // Whatever stops this, the user must learn what was written.
            checked_again =
                args.jobs.open().and_then(|jobs| examine(jobs, false)).map(|(new, _)| verdict = new);
        }
        verdict.fixed = Some(fixes);
    }
    if args.json {
        print_json(&verdict)?;
    } else {
        print(verdict.to_string())?;
    }
    if let Some(path) = &args.report {
        save_page(path, &verdict.page())?;
    }
    checked_again?;
    Ok(if verdict.reproducible { ExitCode::SUCCESS } else { Fault::Mismatch.into() })
}
