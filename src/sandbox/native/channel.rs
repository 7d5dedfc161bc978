//! Messages and file descriptors between hermetic and its sandbox, over a socket pair.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const FD_SPACE: usize = rustix::cmsg_space!(ScmRights(3));

/// A message is its length, which carries up to three descriptors, and then JSON.
pub struct Channel(UnixStream);

impl Channel {
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        UnixStream::pair().map(|(near, far)| (Self(near), far.into()))
    }

    pub fn from_stdin() -> io::Result<Self> {
        io::stdin().as_fd().try_clone_to_owned().map(|fd| Self(fd.into()))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let mut space = [MaybeUninit::uninit(); FD_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(fds)));
        let length = body.len().to_ne_bytes();
        retry_on_intr(|| sendmsg(&self.0, &[IoSlice::new(&length)], &mut control, SendFlags::NOSIGNAL))?;
        (&self.0).write_all(&body)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); FD_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut length = [0; size_of::<usize>()];
        let header = retry_on_intr(|| {
            recvmsg(&self.0, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        (&self.0).read_exact(&mut length[header.bytes..])?;
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        let mut body = vec![0; usize::from_ne_bytes(length)];
        (&self.0).read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, fds))
    }

    /// Whether a message, or the end, came within `timeout`.
    pub fn wait(&self, timeout: Option<Duration>) -> io::Result<bool> {
        let start = Instant::now();
        let ready = retry_on_intr(|| {
            let left =
                timeout.and_then(|limit| Timespec::try_from(limit.saturating_sub(start.elapsed())).ok());
            poll(&mut [PollFd::new(&self.0, PollFlags::IN)], left.as_ref())
        })?;
        Ok(ready > 0)
    }

    /// Lets the other end read the end of the stream, as it would if this process died.
    pub fn hang_up(&self) {
        // It fails only if the other end is gone already.
        drop(self.0.shutdown(Shutdown::Write));
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
