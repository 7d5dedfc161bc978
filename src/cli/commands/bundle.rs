//! `hermetic bundle`.

use std::path::PathBuf;

use crate::audit::bundle::Contents;
use crate::audit::verify::{self, Kind};
use crate::base::Result;
use crate::cli::flags::receipt::ReceiptFlags;
use crate::cli::global::Global;
use crate::cli::save::save;
use crate::sandbox;
use crate::sandbox::RuntimeChoice;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hermetic bundle -o release.tar
  hermetic verify --bundle release.tar --rebuild")]
pub struct Args {
    #[command(flatten)]
    receipt: ReceiptFlags,
    /// Where to write the bundle, a plain tar
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Leave out the packages, images and sources that a lock can fetch
    #[arg(long)]
    thin: bool,
    /// Use no network; fail if something has not been fetched
    #[arg(long)]
    offline: bool,
    /// What runs a toolchain's own package manager, where one is needed
    #[arg(long, env = "HERMETIC_RUNTIME")]
    runtime: Option<sandbox::RuntimeKind>,
}

pub fn run(global: &Global, args: Args) -> Result<()> {
    let release = args.receipt.release()?;
    let mut problems = verify::check_files(&release, &[])?.problems;
    problems.retain(|problem| problem.kind != Kind::Extra);
    verify::refuse("nothing is bundled: the artifacts are not the receipt's", &problems)?;
    release.check_clean().map_err(|error| error.within("nothing is bundled"))?;
    let cx = global.context(args.offline)?;
    let (inputs, _) = args.receipt.inputs(&cx, Some(&release))?;
    let contents = Contents::gather(&cx, &release, inputs, args.thin, &RuntimeChoice::new(args.runtime))?;
    save(&args.output, |file| contents.write(&cx, file, &args.output))?;
    cx.events.notice(format!("wrote {}", args.output.display()));
    Ok(())
}
