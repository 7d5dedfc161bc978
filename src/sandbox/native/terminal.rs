//! Relaying a step's output, and giving an interactive step a terminal of its own.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{read, retry_on_intr};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};
use signal_hook::consts::SIGWINCH;
use signal_hook::low_level::{pipe, unregister};

use crate::sandbox::terminal::RawMode;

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

/// Relays keys, output and the window's size while `wait` runs, which must end the sandbox.
pub fn relay<T>(master: &File, wait: impl FnOnce() -> T) -> io::Result<T> {
    let _raw = RawMode::enter()?;
    let (resized, on_resize) = UnixStream::pair()?;
    let handler = pipe::register(SIGWINCH, on_resize)?;
    // Output that cannot be shown is still read, or the step would block.
    let show = |bytes: &[u8]| drop(io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()));
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| forward_input(master, &resized));
        scope.spawn(|| forward_output(master, show));
        wait()
    });
    unregister(handler);
    Ok(outcome)
}

/// Hands `sink` all that `from` yields. A terminal reports its end as an error, so any error ends it.
pub fn forward_output(mut from: impl Read, mut sink: impl FnMut(&[u8])) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return,
            Ok(count) => sink(&buffer[..count]),
        }
    }
}

/// Ends when the step's side of the terminal closes, which init holds open until it exits.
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
