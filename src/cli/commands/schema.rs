//! `hermetic schema`.

use std::process::ExitCode;

use crate::base::Result;
use crate::cli::render::streams::print;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hermetic schema > manifest.schema.json
  hermetic schema definition > definition.schema.json")]
pub struct Args {
    /// The kind of file to describe
    #[arg(default_value = "manifest")]
    kind: Kind,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// hermetic.toml
    Manifest,
    /// A toolchain definition, such as images/gcc7.toml
    Definition,
}

pub fn run(args: Args) -> Result<ExitCode> {
    print(match args.kind {
        Kind::Manifest => include_str!("../../../schemas/manifest.json"),
        Kind::Definition => include_str!("../../../schemas/definition.json"),
    })?;
    Ok(ExitCode::SUCCESS)
}
