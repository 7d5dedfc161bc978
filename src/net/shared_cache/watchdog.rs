//! The limit on waiting for a shared cache, whatever it is that hangs.
//!
//! The cache has a budget of time, which runs down while any call is under way. Each answer and each
//! byte adds to it, up to the timeout. So a run waits for no longer than the timeout, plus
//! `SECONDS_PER_ANSWER` for each request, plus what the bytes take at `MIN_BYTES_PER_SECOND`.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use crate::base::{Error, Result, Task};

const SECONDS_PER_ANSWER: f64 = 1.0;
/// Over all transfers together.
const MIN_BYTES_PER_SECOND: f64 = 250e3;
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Watchdog(Arc<Mutex<Budget>>);

/// In seconds.
struct Budget {
    timeout: f64,
    left: f64,
    /// Granted in advance to transfers that report only when they end.
    granted: f64,
    /// How many are under way.
    calls: usize,
    updated: Instant,
    exhausted: bool,
}

/// Where a back end reports its progress. A report fails once nobody waits for the call.
#[derive(Clone)]
pub struct Progress {
    watchdog: Watchdog,
    task: Option<std::sync::Weak<Task>>,
}

impl Watchdog {
    pub fn new(timeout: Duration) -> Self {
        let timeout = timeout.as_secs_f64();
        Self(Arc::new(Mutex::new(Budget {
            timeout,
            left: timeout,
            granted: 0.0,
            calls: 0,
            updated: Instant::now(),
            exhausted: false,
        })))
    }

    /// The budget, less the time that has passed since it was last looked at.
    fn budget(&self) -> MutexGuard<'_, Budget> {
        let mut budget = self.0.lock();
        let passed = std::mem::replace(&mut budget.updated, Instant::now()).elapsed();
        if budget.calls > 0 {
            // A longer gap means that this process was suspended, which is not the server's doing.
            budget.left -= passed.min(10 * TICK).as_secs_f64();
            budget.exhausted |= budget.left + budget.granted < 0.0;
        }
        budget
    }

    /// Fails if the budget has run out.
    fn extend(&self, seconds: f64) -> Result<()> {
        let mut budget = self.budget();
        budget.left = (budget.left + seconds).min(budget.timeout);
        if budget.exhausted {
            return Err(Error::machine(format!(
                "it is silent or too slow (the timeout is {} s)",
                budget.timeout
            )));
        }
        Ok(())
    }

    /// Runs `call` on a thread of its own, which is left behind if the budget runs out.
    pub fn run<T: Send + 'static>(
        &self,
        task: Option<Task>,
        call: impl FnOnce(&Progress) -> T + Send + 'static,
    ) -> Result<T> {
        self.extend(0.0)?;
        let task = task.map(Arc::new);
        let progress = Progress { watchdog: self.clone(), task: task.as_ref().map(Arc::downgrade) };
        let (send, ended) = mpsc::channel();
        self.budget().calls += 1;
        std::thread::spawn(move || drop(send.send(call(&progress))));
        let outcome = loop {
            match (ended.recv_timeout(TICK), self.extend(0.0)) {
                (Ok(outcome), _) => break Ok(outcome),
                (_, Err(error)) => break Err(error),
                (Err(RecvTimeoutError::Disconnected), _) => {
                    break Err(Error::machine("its client has crashed"));
                }
                (Err(RecvTimeoutError::Timeout), _) => {}
            }
        };
        self.budget().calls -= 1;
        drop(self.extend(SECONDS_PER_ANSWER));
        outcome
    }
}

impl Progress {
    /// Some bytes of blobs have gone one way or the other.
    pub fn advance(&self, bytes: u64) -> Result<()> {
        if let Some(task) = self.task.as_ref().and_then(std::sync::Weak::upgrade) {
            task.advance(bytes);
        }
        self.watchdog.extend(bytes as f64 / MIN_BYTES_PER_SECOND)
    }

    /// The server has answered one of a call's many requests.
    pub fn answered(&self) -> Result<()> {
        self.watchdog.extend(SECONDS_PER_ANSWER)
    }

    /// Runs `work`, which reports nothing until it ends, and allows it the time that `bytes` may take.
    pub fn allow_silence<T>(&self, bytes: u64, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let seconds = bytes as f64 / MIN_BYTES_PER_SECOND;
        self.watchdog.budget().granted += seconds;
        let outcome = work();
        let extended = self.watchdog.extend(seconds + SECONDS_PER_ANSWER);
        self.watchdog.budget().granted -= seconds;
        extended.and(outcome)
    }
}
