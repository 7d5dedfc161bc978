//! An interactive step's own terminal, and the relay between it and the caller's.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{read, retry_on_intr};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};
use signal_hook::consts::SIGWINCH;
use signal_hook::low_level::{pipe, unregister};

use crate::base::{IoContext, Result};

/// The caller's terminal. Dropping this restores its settings.
pub struct Terminal {
    saved: Termios,
}

/// In the sandbox: the master and slave sides of a new terminal with the settings and size of `model`.
pub fn open_like(model: impl AsFd) -> io::Result<(OwnedFd, OwnedFd)> {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    unlockpt(&master)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let slave = rustix::fs::open(ptsname(&master, [])?, flags, Mode::empty())?;
    tcsetattr(&slave, OptionalActions::Now, &tcgetattr(&model)?)?;
    tcsetwinsize(&slave, tcgetwinsize(&model)?)?;
    Ok((master, slave))
}

impl Terminal {
    /// There is none if input or output is redirected: a terminal would echo and rewrite the data.
    pub fn find() -> Option<Self> {
        io::stdout().is_terminal().then(|| Some(Self { saved: tcgetattr(io::stdin()).ok()? })).flatten()
    }

    /// Relays keys, output and the window's size while `wait` runs, which must end the sandbox.
    pub fn relay<T>(self, master: &File, wait: impl FnOnce() -> T) -> Result<T> {
        let relay = || -> io::Result<T> {
            // Raw, so that Ctrl-C and Ctrl-Z travel as bytes and the step's terminal acts on them.
            let mut raw = self.saved.clone();
            raw.make_raw();
            tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
            let (resized, on_resize) = UnixStream::pair()?;
            let handler = pipe::register(SIGWINCH, on_resize)?;
            let outcome = std::thread::scope(|scope| {
                scope.spawn(|| forward_input(master, &resized));
                scope.spawn(|| {
                    // Output that cannot be shown is still read, or the step would block.
                    super::relay(master, |bytes| {
                        drop(io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()))
                    });
                });
                wait()
            });
            unregister(handler);
            Ok(outcome)
        };
        relay().cannot("set up", "the terminal")
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // A terminal that has hung up has nothing to restore.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.saved);
    }
}

/// Ends when the step's side of the terminal closes, which init holds open to the last.
fn forward_input(mut master: &File, resized: &UnixStream) -> io::Result<()> {
    let stdin = io::stdin();
    let mut buffer = [0; 4096];
    loop {
        let mut watched = [
            PollFd::new(master, PollFlags::empty()),
            PollFd::new(resized, PollFlags::IN),
            PollFd::new(&stdin, PollFlags::IN),
        ];
        retry_on_intr(|| poll(&mut watched, None))?;
        let [closed, has_resized, has_keys] = watched.map(|fd| !fd.revents().is_empty());
        if closed {
            return Ok(());
        }
        if has_resized {
            read(resized, &mut buffer)?;
            tcsetwinsize(master, tcgetwinsize(&stdin)?)?;
        }
        if has_keys {
            match read(&stdin, &mut buffer)? {
                0 => return Ok(()),
                count => master.write_all(&buffer[..count])?,
            }
        }
    }
}
