//! What every command starts with: the global options, the handling of signals, and the context.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::render::{progress, streams};
use crate::base::{Cancel, Error, IoContext, Result, env};
use crate::store::{Config, Context, Store, gc};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Run as if started in DIR
    #[arg(short = 'C', global = true, value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Where downloads, toolchains and results are kept [default: ~/.cache/hermetic]
    #[arg(long, global = true, env = "HERMETIC_CACHE", value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// Log what hermetic itself does
    #[arg(short, long, global = true)]
    verbose: bool,
    #[arg(skip)]
    pub cancel: Cancel,
    #[arg(skip)]
    pub signal: Arc<OnceLock<u8>>,
    #[arg(skip)]
    config: OnceLock<Result<Arc<Config>>>,
    /// The first context that the command opened.
    #[arg(skip)]
    pub opened: OnceLock<Context>,
}

/// Trims the cache. A failure is only a warning, since the command's own work is done.
pub fn trim(cx: &Context) {
    let size = indicatif::BinaryBytes;
    match gc::trim(cx) {
        Ok(Some(done)) if done.removed > 0 => cx.events.notice(format!(
            "the cache had grown past {}, so {} that were used least recently are gone",
            size(cx.config.cache.max_size),
            size(done.freed)
        )),
        Ok(_) => {}
        Err(error) => cx.events.warning(format!("cannot trim the cache: {error}")),
    }
}

impl Global {
    pub fn enter(&mut self) -> Result<()> {
        // Left to itself, `console` would let CLICOLOR_FORCE overrule this, which clap does not.
        if env::get("NO_COLOR").is_some() {
            console::set_colors_enabled(false);
            console::set_colors_enabled_stderr(false);
        }
        if self.verbose {
            tracing_subscriber::fmt()
                .with_max_level(tracing::Level::DEBUG)
                .with_writer(|| streams::DebugLog)
                .finish()
                .with(
                    Targets::new()
                        .with_default(tracing::Level::DEBUG)
                        .with_target("h2", tracing::Level::WARN),
                )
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
        self.signal = handle(self.cancel.clone())?;
        Ok(())
    }

    pub fn config(&self) -> Result<Arc<Config>> {
        self.config.get_or_init(|| Config::load().map(Arc::new)).clone()
    }

    /// Opens the cache, and shows events on stderr.
    pub fn context(&self, offline: bool) -> Result<Context> {
        let default = || Some(env::xdg_folder("XDG_CACHE_HOME", ".cache")?.join("hermetic"));
        let dir = self.cache_dir.clone().or_else(default).ok_or_else(|| {
            Error::machine("there is no home folder to keep the cache in")
                .hint("set HERMETIC_CACHE or pass --cache-dir")
        })?;
        let (config, events) = (self.config()?, progress::events());
        let cx = Context {
            config,
            store: Store::open(&dir, &events)?,
            events,
            cancel: self.cancel.clone(),
            offline,
        };
        self.opened.get_or_init(|| cx.clone());
        Ok(cx)
    }
}

const WIND_DOWN: Duration = Duration::from_secs(10);

/// Gives the cell that holds the signal, once one has come.
pub fn handle(cancel: Cancel) -> Result<Arc<OnceLock<u8>>> {
    let wanted = [SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP));
    let mut signals = signal_hook::iterator::Signals::new(wanted)
        .map_err(|cause| Error::machine(format!("cannot handle signals: {cause}")))?;
    let seen = Arc::<OnceLock<u8>>::default();
    let cell = seen.clone();
    std::thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            cell.get_or_init(|| signal as u8);
            streams::signal_came();
            cancel.cancel();
            cancel.drain(WIND_DOWN);
            progress::close();
            std::process::exit(128 + signal);
        }
    });
    Ok(seen)
}

/// Whether the parent has asked for `signal` to be ignored, as `nohup` does.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
