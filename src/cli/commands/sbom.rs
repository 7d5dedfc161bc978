//! `hermetic sbom`.

use std::path::PathBuf;

use crate::base::Result;
use crate::cli::flags::receipt::ReceiptFlags;
use crate::cli::global::Global;
use crate::cli::render::streams::print;
use crate::cli::save::save_bytes;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hermetic sbom --name demo -o demo.cdx.json
  hermetic sbom | syft convert - -o spdx-json

It describes the receipt's build, or with no receipt yet, the default jobs.")]
pub struct Args {
    #[command(flatten)]
    receipt: ReceiptFlags,
    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// What to call the product [default: the names of its steps]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Use no network; fail if a pinned source has not been fetched
    #[arg(long)]
    offline: bool,
}

pub fn run(global: &Global, args: Args) -> Result<()> {
    let release = args.receipt.release_if_built()?;
    let (inputs, _) = args.receipt.inputs(&global.context(args.offline)?, release.as_ref())?;
    let bytes =
        crate::audit::sbom::sbom(&inputs, release.as_ref().map(|release| &release.receipt), args.name)?;
    args.output.map_or_else(|| print(&bytes), |path| save_bytes(&path, &bytes))
}
