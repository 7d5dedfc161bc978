//! A real Remote Execution API server, `buildbox-casd`, behind a relay on loopback. Both end when dropped.

mod front;

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use front::Front;

use crate::harness::need;

pub struct Casd {
    /// `grpc://127.0.0.1:PORT`.
    pub url: String,
    pub relay: Relay,
    process: Child,
    args: Vec<String>,
    dir: tempfile::TempDir,
}

/// Passes bytes between a free port and a socket, and counts them.
pub struct Relay {
    /// `127.0.0.1:PORT`.
    pub host: String,
    traffic: Arc<Traffic>,
}

#[derive(Default)]
struct Traffic {
    clients: Mutex<Vec<TcpStream>>,
    /// To the server, and from it.
    bytes: [AtomicU64; 2],
    cut_at: [AtomicU64; 2],
}

impl Casd {
    /// One that only stores.
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with(args: &[&str]) -> Self {
        need(&["buildbox-casd"]);
        let dir = tempfile::tempdir().unwrap();
        let args: Vec<String> = args.iter().map(|arg| arg.to_string()).collect();
        let relay = Relay::to(dir.path().join("socket"));
        let process = launch(dir.path(), &args);
        Self { url: format!("grpc://{}", relay.host), relay, process, args, dir }
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("socket")
    }

    /// The file in which it keeps the blob with this SHA-256.
    pub fn blob(&self, hex: &str) -> PathBuf {
        self.dir.path().join("data/cas/objects").join(&hex[..2]).join(&hex[2..])
    }

    pub fn stored_bytes(&self) -> u64 {
        let files = walkdir::WalkDir::new(self.dir.path().join("data/cas/objects")).min_depth(2);
        files.into_iter().map(|file| file.unwrap().metadata().unwrap().len()).sum()
    }

    /// It keeps its files and its address, and forgets the rest.
    pub fn restart(&mut self) {
        stop(&mut self.process);
        fs::remove_file(self.socket()).unwrap();
        self.process = launch(self.dir.path(), &self.args);
    }
}

impl Drop for Casd {
    fn drop(&mut self) {
        stop(&mut self.process);
    }
}

fn launch(dir: &Path, args: &[String]) -> Child {
    let socket = dir.join("socket");
    let mut command = Command::new("buildbox-casd");
    command.arg(format!("--bind=unix:{}", socket.display())).args(args).arg(dir.join("data"));
    command.env("BUILDBOX_STAGER", "copy-or-link").env("TMPDIR", dir);
    command.stdout(Stdio::null()).stderr(fs::File::create(dir.join("log")).unwrap());
    // In a group of its own, so that its runners can be ended with it.
    let mut process = std::os::unix::process::CommandExt::process_group(&mut command, 0).spawn().unwrap();
    while UnixStream::connect(&socket).is_err() {
        assert!(process.try_wait().unwrap().is_none(), "{}", fs::read_to_string(dir.join("log")).unwrap());
        std::thread::sleep(Duration::from_millis(20));
    }
    process
}

fn stop(process: &mut Child) {
    use rustix::process::{Pid, Signal, kill_process_group};
    let _ = kill_process_group(Pid::from_child(process), Signal::KILL);
    drop(process.wait());
}

impl Relay {
    pub fn to(socket: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { host: listener.local_addr().unwrap().to_string(), traffic: Arc::default() };
        let traffic = relay.traffic.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = UnixStream::connect(&socket) else { continue };
                client.set_nodelay(true).unwrap();
                traffic.clients.lock().unwrap().push(client.try_clone().unwrap());
                let traffic = traffic.clone();
                std::thread::spawn(move || {
                    let close = || drop((client.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both)));
                    std::thread::scope(|scope| {
                        scope.spawn(|| traffic.pass(0, &client, &server, close));
                        traffic.pass(1, &server, &client, close);
                    });
                });
            }
        });
        relay
    }

    /// The bytes to the server and from it since the last call.
    pub fn take_bytes(&self) -> [u64; 2] {
        self.traffic.bytes.each_ref().map(|bytes| bytes.swap(0, Ordering::SeqCst))
    }

    /// Drops every connection. New ones work.
    pub fn cut(&self) {
        self.traffic.cut();
    }

    /// Does that once when so many bytes have gone to the server, and once when so many have come from it.
    pub fn cut_at(&self, bytes: [u64; 2]) {
        self.traffic.cut_at.iter().zip(bytes).for_each(|(limit, bytes)| limit.store(bytes, Ordering::SeqCst));
    }
}

impl Traffic {
    fn pass(&self, way: usize, mut from: impl Read, mut to: impl Write, close: impl Fn()) {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(size @ 1..) = from.read(&mut buffer) {
            let before = self.bytes[way].fetch_add(size as u64, Ordering::SeqCst);
            if (before + 1..=before + size as u64).contains(&self.cut_at[way].load(Ordering::SeqCst)) {
                self.cut();
            }
            if to.write_all(&buffer[..size]).is_err() {
                break;
            }
        }
        close();
    }

    fn cut(&self) {
        self.clients.lock().unwrap().drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }
}
