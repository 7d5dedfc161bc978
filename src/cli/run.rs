//! From the arguments of this process to its exit code.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use super::commands::*;
use super::global::{Global, trim};
use super::render::report;

/// Reproducible builds in containers, on toolchains pinned by hash.
#[derive(Parser)]
#[command(
    name = "hermetic",
    version,
    after_help = "Examples:
  hermetic init               # start a project in this folder
  hermetic build              # build it, into hermetic-out
  hermetic verify --rebuild   # build it afresh, and compare every byte

Exit codes:
  0      success
  1      a step failed
  2      bad usage, or a bad manifest, lock or input file
  3      a hash, a signature or a comparison did not match
  4      this machine or the network cannot do it
  128+N  stopped by signal N"
)]
pub struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a project: write a manifest and copy a shipped lock
    Init(init::Args),
    /// Pin a toolchain definition, or the sources of a project
    Lock(lock::Args),
    /// Build steps, and publish their outputs with a receipt
    Build(build::Args),
    /// Check artifacts against their receipt, signed statements or a new build
    Verify(verify::Args),
    /// Sign a statement of what was built from what
    Attest(attest::Args),
    /// Pack a build into one file that rebuilds offline
    Bundle(bundle::Args),
    /// List what a build is made from, as CycloneDX
    Sbom(sbom::Args),
    /// Open a step's sandbox, or run one command in it
    Shell(shell::Args),
    /// List the jobs that a build would have
    Plan(plan::Args),
    /// Say why a job will be rebuilt, or last was
    Why(why::Args),
    /// Print a job's log
    Log(log::Args),
    /// Download all that a later offline build needs
    Fetch(fetch::Args),
    /// Find out whether a build is reproducible, and if not, why
    Check(check::Args),
    /// Build the checkout, and compare it with files that someone else built
    Reproduce(reproduce::Args),
    /// Explain how two files, folders or receipts differ
    Diff(diff::Args),
    /// Turn a lock into an OCI image
    Image(image::Args),
    /// Print keys for a CI service's cache
    Key(key::Args),
    /// Inspect, trim, check or evict from the cache
    Cache(cache::Args),
    /// Say what this machine can run, and how to mend what it cannot
    Doctor(doctor::Args),
    #[command(hide = true)]
    Work(work::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the man pages into a folder
    Man(man::Args),
    /// Print the JSON Schema of a manifest or a toolchain definition, for editors
    Schema(schema::Args),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    if let Some(code) = crate::sandbox::reenter() {
        return code;
    }
    let Cli { mut global, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(mistake) => return report::usage(&mistake),
    };
    let trims = !matches!(command, Command::Cache(_) | Command::Doctor(_));
    let success = |()| ExitCode::SUCCESS;
    let outcome = global.enter().and_then(|()| match command {
        Command::Init(args) => init::run(&global, args),
        Command::Lock(args) => lock::run(&global, args).map(success),
        Command::Build(args) => build::run(&global, args),
        Command::Verify(args) => verify::run(&global, args),
        Command::Attest(args) => attest::run(&global, args).map(success),
        Command::Bundle(args) => bundle::run(&global, args).map(success),
        Command::Sbom(args) => sbom::run(&global, args).map(success),
        Command::Shell(args) => shell::run(&global, args),
        Command::Plan(args) => plan::run(&global, args).map(success),
        Command::Why(args) => why::run(&global, args).map(success),
        Command::Log(args) => log::run(&global, args).map(success),
        Command::Fetch(args) => fetch::run(&global, args).map(success),
        Command::Check(args) => check::run(&global, args),
        Command::Reproduce(args) => reproduce::run(&global, args),
        Command::Diff(args) => diff::run(&global, args),
        Command::Image(args) => image::run(&global, args).map(success),
        Command::Key(args) => key::run(&global, args).map(success),
        Command::Cache(args) => cache::run(&global, args).map(success),
        Command::Doctor(args) => doctor::run(&global, args),
        Command::Work(args) => work::run(&global, args),
        Command::Completions(args) => completions::run(Cli::command(), args).map(success),
        Command::Man(args) => man::run(Cli::command(), args).map(success),
        Command::Schema(args) => schema::run(args),
    });
    let code = match (global.signal.get(), outcome) {
        (Some(signal), _) => return ExitCode::from(128 + signal),
        (None, Ok(code)) => code,
        (None, Err(error)) => report::fail(&error),
    };
    if let Some(cx) = global.opened.get().filter(|cx| trims && cx.store.has_written()) {
        trim(cx);
    }
    code
}
