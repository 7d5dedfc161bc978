//! Keeping a step's jobserver FIFO supplied, from outside the sandbox.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, Mode, OFlags, mkfifoat};

use crate::sandbox::jobserver::{FIFO, INTERVAL};
use crate::sandbox::{Mount, Process, Share};

/// It works until it is dropped.
pub struct Supply {
    pub mount: Mount,
    /// Closing the pipe ends the thread.
    running: Option<(io::PipeWriter, JoinHandle<()>)>,
}

impl Supply {
    /// `None` also where the cache's file system has no FIFOs. The step's tools then run as they were asked to.
    pub fn start(process: &Process) -> Option<Self> {
        let (share, mount) = (process.share.clone()?, process.own_file(FIFO));
        let mut tokens = Tokens { fifo: open(&mount.host).ok()?, issued: 0, share };
        tokens.adjust();
        let (ended, running) = io::pipe().ok()?;
        let thread = std::thread::spawn(move || tokens.follow(&ended));
        Some(Self { mount, running: Some((running, thread)) })
    }
}

impl Drop for Supply {
    fn drop(&mut self) {
        if let Some((pipe, thread)) = self.running.take() {
            drop(pipe);
            drop(thread.join());
        }
        drop(fs::remove_file(&self.mount.host));
    }
}

fn open(path: &Path) -> rustix::io::Result<File> {
    mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
    rustix::fs::open(path, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).map(File::from)
}

struct Tokens {
    fifo: File,
    /// In the FIFO, or held by the step's programs.
    issued: usize,
    share: Share,
}

impl Tokens {
    /// Says whether the step still holds too many.
    fn adjust(&mut self) -> bool {
        let wanted = self.share.tokens();
        if self.issued < wanted {
            self.issued += self.fifo.write(&vec![b'+'; wanted - self.issued]).unwrap_or(0);
        } else {
            self.issued -= self.fifo.read(&mut vec![0; self.issued - wanted]).unwrap_or(0);
        }
        self.issued > wanted
    }

    fn follow(mut self, ended: &io::PipeReader) {
        let interval = Timespec::try_from(INTERVAL).expect("it is short");
        loop {
            // A token must be taken back in the moment between two jobs.
            let returned = if self.adjust() { PollFlags::IN } else { PollFlags::empty() };
            let mut watched = [PollFd::new(ended, PollFlags::IN), PollFd::new(&self.fifo, returned)];
            if poll(&mut watched, Some(&interval)).is_ok() && !watched[0].revents().is_empty() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_smaller_share_takes_tokens_back_as_they_are_returned() {
        let (folder, share) = (tempfile::tempdir().unwrap(), Share::new(8));
        let fifo = open(&folder.path().join("fifo")).unwrap();
        let mut tool = fifo.try_clone().unwrap();
        let mut tokens = Tokens { fifo, issued: 0, share: share.clone() };
        share.set(8);
        assert!(!tokens.adjust());
        assert_eq!(tool.read(&mut [0; 16]).unwrap(), 7);
        share.set(3);
        assert!(tokens.adjust(), "the tool holds them all");
        tool.write_all(&[b'+'; 7]).unwrap();
        assert!(!tokens.adjust());
        assert_eq!(tool.read(&mut [0; 16]).unwrap(), 2);
    }
}
