//! The way from each compiler in a step to the compile cache outside it.
//!
//! A compiler that starts becomes an agent (`cures/compiles.c`), and connects to a socket of the step's network namespace.
//! The native runtime gets the listening end from its init. On an engine, init relays each connection.

mod agent;

use std::io;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use agent::{ABSENT, Agent, Call, Description, Event, Found, Run, Status, Use};

/// `cures/compiles.c` and `docker/init.c` have the same name.
const NAME: &str = "hermetic-compiles";

/// A runtime hands it each compiler's connection. Clones are the same.
#[derive(Clone)]
pub struct Compilers {
    connections: Sender<UnixStream>,
    pub excused: ExcusedKills,
}

/// How many processes of compiles were killed, and then run again. So many kills for lack of memory fail no step.
#[derive(Clone, Default)]
pub struct ExcusedKills(Arc<AtomicU64>);

impl ExcusedKills {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Ordering::SeqCst);
    }

    pub fn count(&self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }
}

impl Compilers {
    /// The connections end once every clone is dropped.
    pub fn new() -> (Self, Receiver<UnixStream>) {
        // Under `make -j`, every compile may wait at once.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let (connections, receiver) = mpsc::channel();
        (Self { connections, excused: ExcusedKills::default() }, receiver)
    }

    pub(super) fn hand_over(&self, connection: UnixStream) {
        // A compiler that nobody answers runs as it was called.
        drop(self.connections.send(connection));
    }

    /// Accepts connections on what `listen` made, while `work` runs.
    pub(super) fn accept_during<T>(&self, listener: OwnedFd, work: impl FnOnce() -> T) -> T {
        let listener = UnixListener::from(listener);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                listener.incoming().map_while(Result::ok).for_each(|connection| self.hand_over(connection));
                // As when there are too many open files: refuse the others, which would wait for ever.
                let _ = rustix::net::shutdown(&listener, rustix::net::Shutdown::Both);
                listener.incoming().map_while(Result::ok).for_each(drop);
            });
            let result = work();
            let _ = rustix::net::shutdown(&listener, rustix::net::Shutdown::Both);
            result
        })
    }
}

/// For a process inside the step's network namespace.
pub(super) fn listen() -> io::Result<OwnedFd> {
    Ok(UnixListener::bind_addr(&SocketAddr::from_abstract_name(NAME)?)?.into())
}
