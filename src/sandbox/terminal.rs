//! How a process's three streams are connected, and the user's terminal while a sandbox has it.

use std::io::{self, IsTerminal};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use serde::{Deserialize, Serialize};

use super::Console;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Streams {
    /// No input, and both outputs in one pipe.
    Captured,
    /// The caller's three streams, as they are.
    Inherited,
    /// A terminal of its own, relayed to the caller's.
    Terminal,
}

impl Streams {
    /// A process gets no terminal if input or output is redirected: one would echo and rewrite the data.
    pub fn of(console: &Console<'_>) -> Self {
        match console {
            Console::Capture(_) => Self::Captured,
            Console::Inherit if io::stdin().is_terminal() && io::stdout().is_terminal() => Self::Terminal,
            Console::Inherit => Self::Inherited,
        }
    }
}

/// Until this is dropped, Ctrl-C and Ctrl-Z travel as bytes, for the sandbox's terminal to act on.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let saved = tcgetattr(io::stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(saved))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // A terminal that has hung up has nothing to restore.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
