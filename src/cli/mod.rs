//! The command line: arguments, a file per command, and exit codes.

mod attest;
mod build;
mod bundle;
mod cache;
mod check;
mod completions;
mod diff;
mod doctor;
mod evidence;
mod executor;
mod fetch;
mod folds;
mod image;
mod init;
mod key;
mod live;
mod lock;
mod lock_project;
mod log;
mod man;
mod options;
mod plan;
mod progress;
mod report;
mod save;
mod sbom;
mod schema;
mod sharing;
mod shell;
mod signals;
mod streams;
mod summary;
mod table;
#[cfg(test)]
mod tests;
mod verdict;
mod verify;
mod why;
mod work;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;

use clap::{Parser, Subcommand};

use crate::cancel::Cancel;
use crate::config::Config;
use crate::context::Context;
use crate::error::{Error, IoContext, Result};
use crate::event::Event;
use crate::store::Store;
use crate::{escape, secret, upkeep};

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
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// Run as if started in DIR
    #[arg(short = 'C', global = true, value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Where downloads, toolchains and results are kept [default: ~/.cache/hermetic]
    #[arg(long, global = true, env = "HERMETIC_CACHE", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Log what hermetic itself does
    #[arg(short, long, global = true)]
    verbose: bool,
    #[arg(skip)]
    cancel: Cancel,
    #[arg(skip)]
    signal: std::sync::Arc<OnceLock<u8>>,
    /// The first context that the command opened, and the size that its cache is kept to.
    #[arg(skip)]
    opened: OnceLock<(Context, u64)>,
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
    if let Some(code) = crate::runtime::reenter() {
        return code;
    }
    let Cli { mut global, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(mistake) => return report::usage(&mistake),
    };
    let trims = !matches!(command, Command::Cache(_) | Command::Doctor(_));
    let outcome = global.enter().and_then(|()| match command {
        Command::Init(args) => init::run(&global, args),
        Command::Lock(args) => lock::run(&global, args),
        Command::Build(args) => build::run(&global, args),
        Command::Verify(args) => verify::run(&global, args),
        Command::Attest(args) => attest::run(&global, args),
        Command::Bundle(args) => bundle::run(&global, args),
        Command::Sbom(args) => sbom::run(&global, args),
        Command::Shell(args) => shell::run(&global, args),
        Command::Plan(args) => plan::run(&global, args),
        Command::Why(args) => why::run(&global, args),
        Command::Log(args) => log::run(&global, args),
        Command::Fetch(args) => fetch::run(&global, args),
        Command::Check(args) => check::run(&global, args),
        Command::Diff(args) => diff::run(&global, args),
        Command::Image(args) => image::run(&global, args),
        Command::Key(args) => key::run(&global, args),
        Command::Cache(args) => cache::run(&global, args),
        Command::Doctor(args) => doctor::run(&global, args),
        Command::Work(args) => work::run(&global, args),
        Command::Completions(args) => completions::run(args),
        Command::Man(args) => man::run(args),
        Command::Schema(args) => schema::run(args),
    });
    let code = match (global.signal.get(), outcome) {
        (Some(signal), _) => return ExitCode::from(128 + signal),
        (None, Ok(code)) => code,
        (None, Err(error)) => report::fail(&error),
    };
    if let Some((cx, max_size)) = global.opened.get().filter(|(cx, _)| trims && cx.store.has_written()) {
        trim(cx, *max_size);
    }
    code
}

/// Trouble here does not change what the command has done.
fn trim(cx: &Context, max_size: u64) {
    let size = indicatif::BinaryBytes;
    match upkeep::trim(cx, max_size) {
        Ok(Some(done)) if done.removed > 0 => cx.events.notice(format!(
            "the cache had grown past {}, so {} that were used least recently are gone",
            size(max_size),
            size(done.freed)
        )),
        Ok(_) => {}
        Err(error) => cx.events.emit(Event::Warning(&format!("cannot trim the cache: {error}"))),
    }
}

impl Global {
    fn enter(&mut self) -> Result<()> {
        // Left to itself, `console` would let CLICOLOR_FORCE overrule this, which clap does not.
        if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
            console::set_colors_enabled(false);
            console::set_colors_enabled_stderr(false);
        }
        if self.verbose {
            tracing_subscriber::fmt()
                .with_max_level(tracing::Level::DEBUG)
                .with_writer(|| streams::DebugLog)
                .init();
        }
        // Trees are walked by recursion, and a thread that waits takes on other walks.
        rayon::ThreadPoolBuilder::new()
            .stack_size(32 << 20)
            .build_global()
            .map_err(|cause| Error::machine(format!("cannot start threads: {cause}")))?;
        if let Some(directory) = &self.directory {
            std::env::set_current_dir(directory).cannot_input("enter", directory)?;
        }
        self.signal = signals::handle(self.cancel.clone())?;
        Ok(())
    }

    /// Opens the cache, and shows events on stderr.
    fn context(&self, offline: bool) -> Result<Context> {
        let default = || {
            let xdg = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
            Some(xdg.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("hermetic"))
        };
        let dir = self.cache_dir.clone().or_else(default).ok_or_else(|| {
            Error::machine("there is no home folder to keep the cache in")
                .hint("set HERMETIC_CACHE or pass --cache-dir")
        })?;
        let (max_size, events) = (Config::load()?.cache.max_size, progress::events());
        let cx =
            Context { store: Store::open_with(&dir, &events)?, events, cancel: self.cancel.clone(), offline };
        self.opened.get_or_init(|| (cx.clone(), max_size));
        Ok(cx)
    }
}

/// Writes one line for people to stderr.
fn say(line: impl std::fmt::Display) {
    streams::to_stderr(escape::printable(&secret::mask(&line.to_string())) + "\n");
}

/// Writes a command's data to stdout. A reader that has gone away, as `head` does, is no error.
fn print(text: impl AsRef<[u8]>) -> Result<()> {
    match streams::to_stdout(text.as_ref()) {
        Err(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written.cannot("write to", "standard output"),
    }
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value).expect("reports have string keys") + "\n")
}
