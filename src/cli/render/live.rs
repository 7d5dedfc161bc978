//! The list of running jobs and transfers at the bottom of a terminal.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::{Duration, Instant};

use console::{Term, style, truncate_str};
use indexmap::IndexMap;
use indicatif::DecimalBytes;
use parking_lot::{Mutex, MutexGuard};

const FRAME: Duration = Duration::from_millis(100);
const SPINNER: [char; 4] = ['|', '/', '-', '\\'];
/// The list takes at most this many lines, and half the screen.
const MOST_LINES: usize = 12;
/// To the start of the line, then erase to the end of the screen.
const ERASE: &str = "\r\x1b[J";
/// A line that wrapped would be counted wrongly, and the first may start after what the user has typed.
const NO_WRAP: &str = "\x1b[?7l";
const WRAP: &str = "\x1b[?7h";

pub struct Live(Arc<Mutex<List>>);

#[derive(PartialEq, Eq, Hash)]
pub enum Item {
    Task(u64),
    Job(String),
}

#[derive(Default)]
struct List {
    rows: IndexMap<Item, Row>,
    /// How many lines of it are on the screen. The cursor is at the start of the next.
    drawn: usize,
}

struct Row {
    label: String,
    started: Instant,
    done: u64,
    bytes: Option<u64>,
}

impl Live {
    /// `None` unless stderr is a terminal that can move its cursor.
    pub fn detect() -> Option<Self> {
        if !std::io::stderr().is_terminal() || std::env::var("TERM").is_ok_and(|term| term == "dumb") {
            return None;
        }
        let live = Self(Arc::default());
        let list = Arc::downgrade(&live.0);
        std::thread::spawn(move || {
            while let Some(live) = list.upgrade().map(Self) {
                live.list().draw("");
                drop(live);
                std::thread::sleep(FRAME);
            }
        });
        Some(live)
    }

    fn list(&self) -> MutexGuard<'_, List> {
        self.0.lock()
    }

    pub fn add(&self, item: Item, label: &str, bytes: Option<u64>) {
        let label = label.replace(char::is_control, " ");
        self.list().rows.insert(item, Row { label, started: Instant::now(), done: 0, bytes });
    }

    pub fn relabel(&self, item: &Item, label: &str) {
        self.list()
            .rows
            .get_mut(item)
            .into_iter()
            .for_each(|row| row.label = label.replace(char::is_control, " "));
    }

    pub fn advance(&self, item: &Item, bytes: u64) {
        self.list().rows.get_mut(item).into_iter().for_each(|row| row.done += bytes);
    }

    /// With the last item the list is gone at once, so that others can write to the terminal.
    pub fn remove(&self, item: &Item) {
        let mut list = self.list();
        list.rows.shift_remove(item);
        if list.rows.is_empty() {
            list.draw("");
        }
    }

    pub fn clear(&self) {
        let mut list = self.list();
        list.rows.clear();
        list.draw("");
    }

    /// Shows whole lines above the list.
    pub fn say(&self, lines: &str) {
        self.list().draw(lines);
    }
}

impl List {
    /// In one write, which a terminal shows without flicker.
    fn draw(&mut self, above: &str) {
        let mut frame = if self.drawn == 0 { String::new() } else { format!("\x1b[{}A{ERASE}", self.drawn) };
        frame += above;
        let (height, width) = Term::stderr().size();
        let lines = self.lines((usize::from(height) / 2).clamp(2, MOST_LINES));
        for line in &lines {
            frame +=
                &format!("{NO_WRAP}{}{WRAP}\n", truncate_str(line, usize::from(width).saturating_sub(1), ""));
        }
        self.drawn = lines.len();
        super::streams::to_stderr(frame);
    }

    /// Transfers first, then running jobs, then what only waits; of each the oldest first.
    fn lines(&self, most: usize) -> Vec<String> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|(item, row)| (row.bytes.is_none(), matches!(item, Item::Task(_))));
        let shown = if rows.len() > most { most - 1 } else { rows.len() };
        let more = (shown < rows.len()).then(|| format!("  and {} more", rows.len() - shown));
        rows[..shown].iter().map(|(_, row)| row.line()).chain(more).collect()
    }
}

impl Row {
    fn line(&self) -> String {
        let time = self.started.elapsed();
        let spinner = SPINNER[(time.as_millis() / FRAME.as_millis()) as usize % SPINNER.len()];
        let mut detail = format!("{}:{:02}", time.as_secs() / 60, time.as_secs() % 60);
        if let Some(bytes) = self.bytes {
            let speed = DecimalBytes((self.done as f64 / time.max(FRAME).as_secs_f64()) as u64);
            detail += &format!("  {} of {}, {speed}/s", DecimalBytes(self.done), DecimalBytes(bytes));
        }
        format!("{} {}  {}", style(spinner).for_stderr().cyan(), self.label, style(detail).for_stderr().dim())
    }
}
