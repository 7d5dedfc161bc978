//! How often work that failed is tried again, and how long to pause in between.

use std::sync::mpsc;
use std::time::Duration;

use crate::base::{Cancel, Result};

/// Which failures are worth another try is for each client to say.
#[derive(Clone, Copy)]
pub struct RetryPolicy {
    /// The first try is not counted.
    pub retries: u32,
    pub first_pause: Duration,
    /// Each pause is this many times the one before, up to `longest_pause`.
    pub factor: u32,
    pub longest_pause: Duration,
}

/// Counts the retries of one piece of work.
pub struct Retries<'a> {
    policy: RetryPolicy,
    cancel: &'a Cancel,
    used: u32,
}

impl RetryPolicy {
    /// The first pause is 0.1 s.
    pub const fn exponential(retries: u32, factor: u32, longest_pause: Duration) -> Self {
        Self { retries, first_pause: Duration::from_millis(100), factor, longest_pause }
    }

    pub const fn without_pause(retries: u32) -> Self {
        Self::exponential(retries, 1, Duration::ZERO)
    }

    pub fn start(self, cancel: &Cancel) -> Retries<'_> {
        Retries { policy: self, cancel, used: 0 }
    }
}

impl Retries<'_> {
    pub fn used(&self) -> u32 {
        self.used
    }

    pub fn any_left(&self) -> bool {
        self.used < self.policy.retries
    }

    /// For work that has made progress: only failures in a row count.
    pub fn reset(&mut self) {
        self.used = 0;
    }

    pub fn next_pause(&self) -> Duration {
        let RetryPolicy { first_pause, factor, longest_pause, .. } = self.policy;
        first_pause.saturating_mul(factor.saturating_pow(self.used)).min(longest_pause)
    }

    /// Uses up a retry, and pauses as the policy says. A cancel ends the pause with an error.
    pub fn wait(&mut self) -> Result<()> {
        self.wait_for(self.next_pause())
    }

    /// Like `wait`, with another pause, such as one that the server asked for.
    pub fn wait_for(&mut self, pause: Duration) -> Result<()> {
        self.used += 1;
        let (wake, woken) = mpsc::channel::<()>();
        let _guard = self.cancel.guard(move || drop(wake))?;
        let _ = woken.recv_timeout(pause);
        self.cancel.check()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Cause;

    #[test]
    fn pauses_grow_up_to_the_longest_and_start_over_after_progress() {
        let cancel = Cancel::default();
        let (mut retries, mut pauses) =
            (RetryPolicy::exponential(40, 3, Duration::from_secs(1)).start(&cancel), Vec::new());
        while retries.any_left() {
            pauses.push(retries.next_pause().as_millis());
            retries.wait_for(Duration::ZERO).unwrap();
        }
        assert_eq!(pauses, [&[100, 300, 900][..], &[1000; 37]].concat());
        retries.reset();
        assert!(retries.any_left() && retries.next_pause().as_millis() == 100);
        assert_eq!(RetryPolicy::without_pause(2).start(&cancel).next_pause(), Duration::ZERO);
    }

    #[test]
    fn a_cancel_ends_a_pause() {
        let cancel = Cancel::default();
        let mut retries = RetryPolicy::without_pause(1).start(&cancel);
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| retries.wait_for(Duration::from_secs(3600)));
            std::thread::sleep(Duration::from_millis(20));
            cancel.cancel();
            assert_eq!(waiting.join().unwrap().unwrap_err().cause, Cause::Cancelled);
        });
    }
}
