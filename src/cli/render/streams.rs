//! Writing to stdout and stderr in a way that can be given up.
//!
//! A reader that has stopped, such as a pager or a stalled CI log, holds the build up as it would any
//! program. But once a signal has come or a job's time is up, what cannot be written is dropped.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::base::{IoContext, Result, json, printable};

/// How long one piece may take when there is a reason to end.
const GRACE: Duration = Duration::from_secs(2);
const PIECE: usize = 64 << 10;

static STDOUT: LazyLock<Mutex<Stream>> = LazyLock::new(|| Stream::start(io::stdout()));
static STDERR: LazyLock<Mutex<Stream>> = LazyLock::new(|| Stream::start(io::stderr()));
/// When each running job's time is up; under no name, when a signal came. One that has passed stays.
static DEADLINES: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

/// A thread that does the writing, and may never come back from it.
struct Stream {
    pieces: Sender<Vec<u8>>,
    results: Receiver<io::Result<()>>,
    /// When the thread was given the piece that it has not finished.
    busy_since: Option<Instant>,
}

pub fn to_stdout(bytes: &[u8]) -> io::Result<()> {
    STDOUT.lock().write(bytes)
}

/// With stderr gone there is nobody left to tell, so this cannot fail.
pub fn to_stderr(bytes: impl AsRef<[u8]>) {
    drop(STDERR.lock().write(bytes.as_ref()));
}

/// Stderr for `tracing`, which writes whole lines. Secrets are masked.
pub struct DebugLog;

impl Write for DebugLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        to_stderr(&*crate::base::secret::mask(&String::from_utf8_lossy(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn job_started(job: &str, timeout: Option<Duration>) {
    DEADLINES
        .lock()
        .extend(timeout.and_then(|timeout| Some((job.to_owned(), Instant::now().checked_add(timeout)?))));
}

pub fn job_ended(job: &str) {
    let mut deadlines = DEADLINES.lock();
    if deadlines.get(job).is_some_and(|&deadline| deadline > Instant::now()) {
        deadlines.remove(job);
    }
}

pub fn signal_came() {
    job_started("", Some(Duration::ZERO));
}

impl Stream {
    fn start(mut out: impl Write + Send + 'static) -> Mutex<Self> {
        let ((pieces, queue), (report, results)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
        std::thread::spawn(move || {
            queue.iter().try_for_each(|piece| report.send(out.write_all(&piece).and_then(|()| out.flush())))
        });
        Mutex::new(Self { pieces, results, busy_since: None })
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        for piece in bytes.chunks(PIECE) {
            self.wait()?;
            if self.busy_since.is_none() {
                self.pieces.send(piece.to_vec()).map_err(io::Error::other)?;
                self.busy_since = Some(Instant::now());
            }
        }
        self.wait()
    }

    /// Until the thread is free, or there is a reason to end and it has had its grace.
    fn wait(&mut self) -> io::Result<()> {
        while let Some(since) = self.busy_since {
            let gives_up =
                since.elapsed() > GRACE && DEADLINES.lock().values().any(|&time| time <= Instant::now());
            match self.results.recv_timeout(if gives_up { Duration::ZERO } else { GRACE / 10 }) {
                Ok(result) => {
                    self.busy_since = None;
                    return result;
                }
                Err(_) if gives_up => break,
                Err(_) => {}
            }
        }
        Ok(())
    }
}

/// Writes one line for people to stderr.
pub fn say(line: impl std::fmt::Display) {
    to_stderr(printable(&crate::base::secret::mask(&line.to_string())) + "\n");
}

/// Writes a command's data to stdout. A reader that has gone away, as `head` does, is no error.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    match to_stdout(text.as_ref()) {
        Err(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written.cannot("write to", "standard output"),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(json::pretty(value))
}
