//! Stopping work early. What is on disk is safe from a kill at any moment, so only processes need to be ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::error::{Error, Result};

type Stop = Box<dyn FnOnce() + Send>;

/// A request to stop, shared by its clones.
#[derive(Clone, Default)]
pub struct Cancel(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    cancelled: bool,
    next_id: u64,
    guards: BTreeMap<u64, Option<Stop>>,
}

/// Marks work that must wind down before the process exits on a signal.
pub struct Guard {
    cancel: Cancel,
    id: u64,
}

impl Cancel {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock()
    }

    pub fn cancel(&self) {
        let mut state = self.state();
        state.cancelled = true;
        // Under the lock, so that no `stop` runs after its guard is dropped.
        state.guards.values_mut().filter_map(Option::take).for_each(|stop| stop());
    }

    pub fn check(&self) -> Result<()> {
        if self.state().cancelled { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Calls `stop`, which must not block, if a cancel arrives while the guard lives.
    /// Fails if one has arrived already.
    pub fn guard(&self, stop: impl FnOnce() + Send + 'static) -> Result<Guard> {
        let mut state = self.state();
        if state.cancelled {
            return Err(Error::cancelled());
        }
        let id = state.next_id;
        state.next_id += 1;
        state.guards.insert(id, Some(Box::new(stop)));
        Ok(Guard { cancel: self.clone(), id })
    }

    /// Waits until no guard is left, or for `limit`.
    pub fn drain(&self, limit: Duration) {
        self.0.1.wait_while_for(&mut self.state(), |state| !state.guards.is_empty(), limit);
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.cancel.state().guards.remove(&self.id);
        self.cancel.0.1.notify_all();
    }
}
