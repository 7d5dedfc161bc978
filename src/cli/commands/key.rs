//! `hermetic key`.

use crate::base::Result;
use crate::build::Keys;
use crate::cli::flags::JobFlags;
use crate::cli::global::Global;
use crate::cli::render::streams::{print, print_json};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hermetic key >> \"$GITHUB_OUTPUT\"\n  hermetic key wheel --only python=36 --results"
)]
pub struct Args {
    #[command(flatten)]
    jobs: JobFlags,
    /// Print only the key that changes with the locks
    #[arg(long, group = "form")]
    toolchains: bool,
    /// Print only the key that changes with anything that a job is made from
    #[arg(long, group = "form")]
    results: bool,
    /// Print the keys as JSON
    #[arg(long, group = "form")]
    json: bool,
}

pub fn run(global: &Global, args: Args) -> Result<()> {
    let (project, selected) = args.jobs.open()?;
    if args.toolchains {
        return print(Keys::toolchains(&project, &selected)?.hex() + "\n");
    }
    let keys = Keys::of(&global.context(true)?, &project, &selected)?;
    let (toolchains, results) = (keys.toolchains.hex(), keys.results.hex());
    if args.json {
        print_json(&serde_json::json!({ "version": 1, "toolchains": toolchains, "results": results }))?;
    } else if args.results {
        print(results + "\n")?;
    } else {
        print(format!("toolchains={toolchains}\nresults={results}\n"))?;
    }
    Ok(())
}
