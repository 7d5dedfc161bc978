//! Giving a process another wall clock, through the preloaded library in `clock.c`.

use std::fs;

use super::{Mount, Process};
use crate::base::{IoContext, Result};
use crate::store::{Scratch, Store};

/// Empty if the compiler that built hermetic does not make x86-64 Linux programs.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/clock.so"));
pub const AVAILABLE: bool = !LIBRARY.is_empty();

/// `clock.c` has the same two names.
const MOUNT: &str = "/.hermetic/check";
const SEEN_FILE: &str = "/tmp/.hermetic-check";

/// From any moment, this changes the year, month, day, weekday, hour, minute and second.
const SHIFT: i64 = 400 * 86_400 + 7 * 3600 + 23 * 60 + 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Shifted,
    /// The clock stays at the start of the check, so that the time is not mistaken for randomness.
    Stopped,
    /// The library is there and changes nothing, which shows whether its mere presence matters.
    True,
}

/// A folder for each mode. The setting is a file, so that the environment is the same in all.
pub struct Clocks(Scratch);

impl Clocks {
    /// `start` is when the check began, so no file that a run writes is older.
    pub fn new(store: &Store, start: jiff::Timestamp) -> Result<Self> {
        let scratch = store.scratch()?;
        for (mode, shift, stopped) in [(Mode::Shifted, SHIFT, 0), (Mode::Stopped, 0, 1), (Mode::True, 0, 0)] {
            let folder = scratch.path().join(format!("{mode:?}"));
            let setting = [start.as_second(), shift, stopped].map(i64::to_le_bytes);
            fs::create_dir(&folder)
                .and_then(|()| fs::write(folder.join("clock.so"), LIBRARY))
                .and_then(|()| fs::write(folder.join("setting"), setting.as_flattened()))
                .cannot("create", &folder)?;
        }
        Ok(Self(scratch))
    }

    pub fn preload(&self, mode: Mode, process: &mut Process) {
        process.mounts.push(Mount { host: self.0.path().join(format!("{mode:?}")), at: MOUNT.to_owned() });
        // Last, since it goes straight to the kernel and would hide the libraries after it.
        process.preload(&format!("{MOUNT}/clock.so"));
    }
}

/// Makes the log end with the programs' arguments that the library recorded, each once.
pub fn report_arguments(process: &mut Process) {
    let script = format!(
        r#""$@" || exit
        [ -f {SEEN_FILE} ] || exit 0
        while read -r word; do
            case " $seen " in *" $word "*) ;; *) seen="$seen $word"; echo "hermetic saw: $word" ;; esac
        done < {SEEN_FILE}"#
    );
    process.argv.splice(..0, ["/bin/sh".to_owned(), "-c".to_owned(), script, "sh".to_owned()]);
}
