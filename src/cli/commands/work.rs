//! `hermetic work`, which a remote executor's worker runs. It is hidden, and may change in any release.

use std::process::ExitCode;

use crate::base::Result;
use crate::build::exec;
use crate::cli::global::Global;
use crate::sandbox::RuntimeKind;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, env = "HERMETIC_RUNTIME")]
    runtime: Option<RuntimeKind>,
}

/// A failed step exits with 1, so that a service does not cache it.
pub fn run(global: &Global, args: Args) -> Result<ExitCode> {
    let succeeded =
        exec::work(global.config()?, global.cache_dir.as_deref(), args.runtime, global.cancel.clone())?;
    if global.cache_dir.is_some() {
        crate::cli::global::trim(&global.context(true)?);
    }
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
