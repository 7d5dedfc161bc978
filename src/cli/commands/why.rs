//! `hermetic why`.

use crate::base::Result;
use crate::build;
use crate::build::Settings;
use crate::build::why::{self, Answer, Status};
use crate::cli::flags::{JobFlags, lookup_settings};
use crate::cli::global::Global;
use crate::cli::render::streams::{print, print_json};
use crate::model::explain;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hermetic why\n  hermetic why wheel/36-mkl")]
pub struct Args {
    #[command(flatten)]
    jobs: JobFlags,
    /// The GPUs that the build would be given
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    gpus: Vec<String>,
    /// Print every reason, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(global: &Global, args: Args) -> Result<()> {
    let (project, selected) = args.jobs.open()?;
    let cx = global.context(true)?;
    let settings = Settings { gpus: args.gpus, ..lookup_settings() };
    let answers = why::answers(&build::scan(&cx, &project, &selected, &settings)?, &selected)?;
    match args.json {
        true => print_json(&serde_json::json!({ "version": 1, "jobs": answers }))?,
        false => print(answers.iter().map(describe).collect::<String>())?,
    }
    Ok(())
}

fn describe(Answer { name, status, reasons }: &Answer) -> String {
    let verdict = match (status, reasons.is_empty()) {
        (Status::UpToDate | Status::Cached, true) => "is up to date",
        (Status::UpToDate, false) => "is up to date; it was last rebuilt because",
        (Status::Cached, false) => "will come from the cache; since its last build here",
        (Status::Changed, _) => "will be rebuilt because",
        (Status::Waiting, _) => "will be rebuilt only if what it needs comes out different",
        (Status::NeverBuilt, _) => "will be built, for the first time in this checkout",
        (Status::Failed, _) => "will be run again, since it failed",
        (Status::Evicted, _) => "will be rebuilt, since the cache no longer has its result",
    };
    format!("{name} {verdict}\n{}", explain::list(reasons, 20))
}
