//! Holding compiles back, in the order of their coming, while what they are expected to need does not fit.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A need that is met only when no other compile runs.
pub const ALL: u64 = u64::MAX;
/// For a step's first compiles. A wrong guess costs one kill.
const FIRST_GUESS: u64 = 256 << 20;
/// How often one that waits looks whether its step has ended, or its need has changed.
const INTERVAL: Duration = Duration::from_millis(100);
/// Where hermetic's own container has its limit, under cgroups version 2 and 1.
const CONTAINER_LIMITS: [&str; 2] =
    ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];

/// For all the jobs of this process.
static MACHINE: Gate = Gate::new();

/// What a call that has never run is expected to need, given what the last ones of its step did.
pub fn guess(most_so_far: u64) -> u64 {
    most_so_far.max(FIRST_GUESS)
}

pub struct Memory {
    /// The job's `--max-memory`.
    limit: Option<u64>,
    job: Gate,
}

impl Memory {
    pub fn new(limit: Option<u64>) -> Self {
        Self { limit, job: Gate::new() }
    }

    /// The room is held until the result is dropped. `None` if the step has ended meanwhile.
    pub fn wait_for(&self, need: &dyn Fn() -> u64, has_ended: &AtomicBool) -> Option<impl Sized> {
        let in_job = self.job.enter(need, || self.limit.unwrap_or(ALL), has_ended)?;
        Some((in_job, MACHINE.enter(need, available, has_ended)?))
    }
}

/// What the machine has to spare now.
fn available() -> u64 {
    let facts = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kilobytes = facts
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:")?.split_whitespace().next()?.parse::<u64>().ok());
    let limits =
        CONTAINER_LIMITS.iter().filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok());
    limits.chain(kilobytes.map(|count| count << 10)).min().unwrap_or(ALL)
}

struct Gate {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// What there was when no compile ran.
    room: u64,
    running: Vec<u64>,
    waiting: VecDeque<u64>,
}

struct Held<'a>(&'a Gate, u64);

impl Gate {
    const fn new() -> Self {
        Self {
            state: Mutex::new(State { room: 0, running: Vec::new(), waiting: VecDeque::new() }),
            changed: Condvar::new(),
        }
    }

    fn enter(
        &self,
        need: &dyn Fn() -> u64,
        room: impl Fn() -> u64,
        has_ended: &AtomicBool,
    ) -> Option<Held<'_>> {
        static TICKETS: AtomicU64 = AtomicU64::new(0);
        let (ticket, mut state) = (TICKETS.fetch_add(1, Ordering::Relaxed), self.state.lock());
        state.waiting.push_back(ticket);
        let admitted = loop {
            let need = need();
            let wanted = state.running.iter().fold(need, |sum, other| sum.saturating_add(*other));
            // A tenth is for the build tool.
            if state.waiting[0] == ticket && (state.running.is_empty() || wanted <= state.room / 10 * 9) {
                break Some(need);
            }
            if has_ended.load(Ordering::Relaxed) {
                break None;
            }
            self.changed.wait_for(&mut state, INTERVAL);
        };
        if state.running.is_empty() {
            state.room = room();
        }
        state.waiting.retain(|other| *other != ticket);
        state.running.extend(admitted);
        self.changed.notify_all();
        admitted.map(|need| Held(self, need))
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        let own = state.running.iter().position(|need| *need == self.1);
        own.map(|index| state.running.swap_remove(index));
        self.0.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compile_waits_only_while_others_leave_no_room() {
        let (gate, has_ended) = (Gate::new(), AtomicBool::new(true));
        let enter = |need| gate.enter(&move || need, || 700, &has_ended);
        let (first, second) = (enter(280).unwrap(), enter(280).unwrap());
        assert!(enter(280).is_none() && enter(60).is_some());
        drop(first);
        assert!(enter(280).is_some() && enter(ALL).is_none());
        drop(second);
        let alone = enter(ALL).unwrap();
        assert!(enter(1).is_none());
        drop(alone);
        assert!(enter(5000).is_some(), "one that is too large still gets its turn");
    }
}
