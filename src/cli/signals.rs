//! Ending on a signal: running work is cancelled and given a moment to wind down.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::render::{progress, streams};
use crate::base::{Cancel, Error, Result};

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
