//! Progress as typed events, which the command line renders.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// Something that the user should know, though the work goes on.
    Notice(&'a str),
    /// Something has gone wrong, and the work goes on without it.
    Warning(&'a str),
    /// Long work begins, such as "fetching 41 packages". `bytes` is its size, where known.
    TaskStarted {
        id: u64,
        label: &'a str,
        bytes: Option<u64>,
    },
    TaskAdvanced {
        id: u64,
        bytes: u64,
    },
    TaskEnded {
        id: u64,
    },
    JobStarted {
        job: &'a str,
        timeout: Option<Duration>,
    },
    /// A piece of a job's log; it need not end a line.
    JobOutput {
        job: &'a str,
        bytes: &'a [u8],
    },
    /// One more of its compiles is done.
    JobCompiled {
        job: &'a str,
        /// Of all of them so far.
        summary: &'a str,
    },
    JobEnded {
        job: &'a str,
        succeeded: bool,
        time: Duration,
    },
}

#[derive(Clone)]
pub struct Events(Arc<dyn Fn(Event<'_>) + Send + Sync>);

/// Long work that is shown until this is dropped.
pub struct Task {
    events: Events,
    id: u64,
}

impl Events {
    pub fn new(sink: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self(Arc::new(sink))
    }

    pub fn emit(&self, event: Event<'_>) {
        (self.0)(event);
    }

    pub fn notice(&self, text: impl AsRef<str>) {
        self.emit(Event::Notice(text.as_ref()));
    }

    pub fn warning(&self, text: impl AsRef<str>) {
        self.emit(Event::Warning(text.as_ref()));
    }

    pub fn task(&self, label: impl AsRef<str>, bytes: Option<u64>) -> Task {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        self.emit(Event::TaskStarted { id, label: label.as_ref(), bytes });
        Task { events: self.clone(), id }
    }
}

impl Task {
    pub fn advance(&self, bytes: u64) {
        self.events.emit(Event::TaskAdvanced { id: self.id, bytes });
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.events.emit(Event::TaskEnded { id: self.id });
    }
}
