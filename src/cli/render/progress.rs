//! Showing events on stderr: a live view on a terminal, folded groups in a CI service, plain lines elsewhere.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use console::style;
use parking_lot::Mutex;

use super::folds::Folds;
use super::live::{Item, Live};
use super::streams;
use crate::base::secret::mask;
use crate::base::{Event, Events, escape};

/// A line longer than this is shown in pieces, so that a log with no line ends takes no more memory.
const LONGEST_LINE: usize = 64 << 10;

/// Off a terminal, a job says this often how many compiles are done.
const COMPILES_SHOWN_EVERY: Duration = Duration::from_secs(30);

/// One for the process, as stderr is.
static VIEW: OnceLock<Mutex<View>> = OnceLock::new();

pub fn events() -> Events {
    let view = VIEW.get_or_init(|| {
        let screen = Folds::detect().map(Screen::Folded).or_else(|| Live::detect().map(Screen::Live));
        Mutex::new(View {
            screen: screen.unwrap_or(Screen::Plain),
            unfinished: BTreeMap::new(),
            compiled: BTreeMap::new(),
        })
    });
    Events::new(move |event| {
        // Before the view is locked: its holder may be waiting for a reader that has stopped.
        match event {
            Event::JobStarted { job, timeout } => streams::job_started(job, timeout),
            Event::JobEnded { job, .. } => streams::job_ended(job),
            _ => {}
        }
        view.lock().show(event);
    })
}

/// Before an exit that does not wait for the jobs: shows what was held back, and takes the live list away.
pub fn close() {
    let Some(view) = VIEW.get() else { return };
    let mut view = view.lock();
    for job in Vec::from_iter(view.unfinished.keys().cloned()) {
        view.end(&job, &format!("stopped {job}\n"));
    }
    if let Screen::Live(live) = &view.screen {
        live.clear();
    }
    view.screen = Screen::Plain;
}

struct View {
    screen: Screen,
    /// For each running job, what it has printed since its last line end.
    unfinished: BTreeMap<String, Vec<u8>>,
    /// For each that has compiled: how many, and when that was last said.
    compiled: BTreeMap<String, (String, Instant)>,
}

enum Screen {
    Plain,
    Folded(Folds),
    Live(Live),
}

impl View {
    fn show(&mut self, event: Event<'_>) {
        let heading = |word| style(word).for_stderr().yellow().bold();
        let safe = |text| escape::message(&mask(text));
        match (event, &mut self.screen) {
            (Event::Warning(text), _) => self.say(&format!("{}: {}\n", heading("warning"), safe(text))),
            (Event::Notice(text), _) => self.say(&format!("{}: {}\n", heading("note"), safe(text))),

            (Event::TaskStarted { id, label, bytes }, Screen::Live(live)) => {
                live.add(Item::Task(id), &safe(label), bytes)
            }
            (Event::TaskAdvanced { id, bytes }, Screen::Live(live)) => live.advance(&Item::Task(id), bytes),
            (Event::TaskEnded { id }, Screen::Live(live)) => live.remove(&Item::Task(id)),
            (Event::TaskStarted { label, bytes, .. }, _) => {
                let size = bytes.map(|bytes| format!(" ({})", indicatif::DecimalBytes(bytes)));
                self.say(&format!("{}{}\n", safe(label), size.unwrap_or_default()));
            }
            (Event::TaskAdvanced { .. } | Event::TaskEnded { .. }, _) => {}

            (Event::JobStarted { job, .. }, screen) => {
                self.unfinished.insert(job.to_owned(), Vec::new());
                let label = format!("building {job}");
                match screen {
                    Screen::Live(live) => return live.add(Item::Job(job.to_owned()), &label, None),
                    Screen::Folded(folds) => folds.started(job),
                    Screen::Plain => {}
                }
                self.say(&(label + "\n"));
            }
            (Event::JobOutput { job, bytes }, _) => {
                let Some(held) = self.unfinished.get_mut(job) else { return };
                let whole = memchr::memrchr(b'\n', bytes).map_or(0, |end| held.len() + end + 1);
                held.extend_from_slice(bytes);
                let ready = if held.len() - whole > LONGEST_LINE { held.len() } else { whole };
                let lines: Vec<u8> = held.drain(..ready).collect();
                self.log(job, &lines);
            }
            (Event::JobCompiled { job, summary }, screen) => {
                let (last, shown) =
                    self.compiled.entry(job.to_owned()).or_insert((String::new(), Instant::now()));
                summary.clone_into(last);
                if let Screen::Live(live) = screen {
                    live.relabel(&Item::Job(job.to_owned()), &format!("building {job} ({summary})"));
                } else if shown.elapsed() >= COMPILES_SHOWN_EVERY {
                    *shown = Instant::now();
                    self.log(job, format!("hermetic: {summary} so far").as_bytes());
                }
            }
            (Event::JobEnded { job, succeeded, time }, _) => {
                let compiles =
                    self.compiled.remove(job).map(|(summary, _)| format!(" ({summary})")).unwrap_or_default();
                let verdict = if succeeded { "finished" } else { "stopped" };
                self.end(job, &format!("{verdict} {job} after {:.1}s{compiles}\n", time.as_secs_f64()));
            }
        }
    }

    fn end(&mut self, job: &str, verdict: &str) {
        let Some(held) = self.unfinished.remove(job) else { return };
        self.log(job, &held);
        match &mut self.screen {
            Screen::Folded(folds) => return folds.ended(job, verdict),
            Screen::Live(live) => live.remove(&Item::Job(job.to_owned())),
            Screen::Plain => {}
        }
        self.say(verdict);
    }

    /// Of a line that a progress meter rewrites with carriage returns, only the last state is shown.
    fn log(&mut self, job: &str, lines: &[u8]) {
        let (label, lines) = (style(format!("{job} |")).for_stderr().dim(), String::from_utf8_lossy(lines));
        let last_states = lines.lines().map(|line| line.rsplit('\r').find(|state| !state.is_empty()));
        let text: String =
            last_states.map(|line| format!("{label} {}\n", line.unwrap_or_default())).collect();
        match &mut self.screen {
            _ if text.is_empty() => {}
            Screen::Folded(folds) => folds.printed(job, &text),
            _ => self.say(&text),
        }
    }

    /// `lines` are whole.
    fn say(&mut self, lines: &str) {
        match &mut self.screen {
            Screen::Plain => streams::to_stderr(lines),
            Screen::Folded(folds) => folds.say(lines),
            Screen::Live(live) => live.say(lines),
        }
    }
}
