//! The bound on waiting for a shared cache, whatever it is that hangs.
//!
//! The cache has an account of time. It runs down while any call is under way, and each answer and
//! each byte pays into it, up to the timeout. So a run waits for no longer than the timeout, plus
//! `ANSWER` for each request, plus what the bytes take at `SLOWEST`.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use crate::base::{Error, Result, Task};

/// Seconds.
const ANSWER: f64 = 1.0;
/// Bytes a second, over all transfers together.
const SLOWEST: f64 = 250e3;
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Patience(Arc<Mutex<Account>>);

/// In seconds.
struct Account {
    timeout: f64,
    balance: f64,
    /// Lent to transfers that report only when they end.
    lent: f64,
    calls: usize,
    settled: Instant,
    exhausted: bool,
}

/// Where a back end reports its progress. A report fails once nobody waits for the call.
#[derive(Clone)]
pub struct Meter {
    patience: Patience,
    task: Option<std::sync::Weak<Task>>,
}

impl Patience {
    pub fn new(timeout: Duration) -> Self {
        let timeout = timeout.as_secs_f64();
        Self(Arc::new(Mutex::new(Account {
            timeout,
            balance: timeout,
            lent: 0.0,
            calls: 0,
            settled: Instant::now(),
            exhausted: false,
        })))
    }

    /// Brought up to the present.
    fn account(&self) -> MutexGuard<'_, Account> {
        let mut account = self.0.lock();
        let passed = std::mem::replace(&mut account.settled, Instant::now()).elapsed();
        if account.calls > 0 {
            // A longer gap means that this process was suspended, which is not the server's doing.
            account.balance -= passed.min(10 * TICK).as_secs_f64();
            account.exhausted |= account.balance + account.lent < 0.0;
        }
        account
    }

    fn pay(&self, seconds: f64) -> Result<()> {
        let mut account = self.account();
        account.balance = (account.balance + seconds).min(account.timeout);
        if account.exhausted {
            return Err(Error::machine(format!(
                "it is silent or too slow (the timeout is {} s)",
                account.timeout
            )));
        }
        Ok(())
    }

    /// Runs `call` on a thread of its own, which is left behind if the account runs out.
    pub fn wait<T: Send + 'static>(
        &self,
        task: Option<Task>,
        call: impl FnOnce(&Meter) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.pay(0.0)?;
        let task = task.map(Arc::new);
        let meter = Meter { patience: self.clone(), task: task.as_ref().map(Arc::downgrade) };
        let (send, ended) = mpsc::channel();
        self.account().calls += 1;
        std::thread::spawn(move || {
            let outcome = call(&meter);
            drop(send.send(outcome));
        });
        let outcome = loop {
            match (ended.recv_timeout(TICK), self.pay(0.0)) {
                (Ok(outcome), _) => break outcome,
                (_, Err(error)) => break Err(error),
                (Err(RecvTimeoutError::Disconnected), _) => {
                    break Err(Error::machine("its client has crashed"));
                }
                (Err(RecvTimeoutError::Timeout), _) => {}
            }
        };
        self.account().calls -= 1;
        drop(self.pay(ANSWER));
        outcome
    }
}

impl Meter {
    /// Some bytes of blobs have gone one way or the other.
    pub fn advance(&self, bytes: u64) -> Result<()> {
        if let Some(task) = self.task.as_ref().and_then(std::sync::Weak::upgrade) {
            task.advance(bytes);
        }
        self.patience.pay(bytes as f64 / SLOWEST)
    }

    /// The server has answered one of a call's many requests.
    pub fn answered(&self) -> Result<()> {
        self.patience.pay(ANSWER)
    }

    /// For work that shows nothing until it ends, and may take as long as `bytes` would.
    pub fn unseen<T>(&self, bytes: u64, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let loan = bytes as f64 / SLOWEST;
        self.patience.account().lent += loan;
        let outcome = work();
        let paid = self.patience.pay(loan + ANSWER);
        self.patience.account().lent -= loan;
        paid.and(outcome)
    }
}
