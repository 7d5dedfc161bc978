//! Each job's log as a folded group in the log of GitHub Actions or GitLab CI.
//!
//! Groups cannot overlap. So the job that has run longest is shown as it prints, and the others' logs
//! are held back until they end or it is their turn.

use std::borrow::Cow;
use std::io::{Read, Seek, Write};

use indexmap::IndexMap;
use tempfile::SpooledTempFile;

use super::streams::to_stderr as put;

/// More of a log than this is held in a temporary file.
const IN_MEMORY: usize = 256 << 10;

#[derive(Clone, Copy)]
enum Service {
    GitHub,
    GitLab,
}

pub struct Folds {
    service: Service,
    /// Oldest first, each with what it has printed out of turn.
    running: IndexMap<String, Option<SpooledTempFile>>,
    /// The job whose group has begun and not ended.
    open: Option<String>,
    groups: u64,
}

fn service() -> Option<Service> {
    let is_set = |name| std::env::var(name).is_ok_and(|value| value == "true");
    is_set("GITHUB_ACTIONS").then_some(Service::GitHub).or(is_set("GITLAB_CI").then_some(Service::GitLab))
}

/// `text`, with nothing left that a CI service would obey. GitHub takes `::` at the start of a line
/// and `##[` anywhere for a command, and GitLab's markers end in a carriage return.
pub fn inert(text: &str) -> Cow<'_, str> {
    if service().is_none() {
        return text.into();
    }
    let text = text.replace('\r', " ").replace("##[", "## [");
    let defuse = |line: &str| match line.trim_start().starts_with("::") {
        true => format!("> {line}"),
        false => line.to_owned(),
    };
    text.split_inclusive('\n').map(defuse).collect::<String>().into()
}

impl Folds {
    /// `None` outside those two services.
    pub fn detect() -> Option<Self> {
        Some(Self { service: service()?, running: IndexMap::new(), open: None, groups: 0 })
    }

    pub fn started(&mut self, job: &str) {
        self.running.insert(job.to_owned(), None);
    }

    /// `lines` are whole.
    pub fn printed(&mut self, job: &str, lines: &str) {
        let lines = inert(lines);
        if let Some((1.., _, held)) = self.running.get_full_mut(job) {
            let held = held.get_or_insert_with(|| SpooledTempFile::new(IN_MEMORY));
            if held.write_all(lines.as_bytes()).is_ok() {
                return;
            }
            self.release(job);
        }
        self.enter(job);
        put(&*lines);
    }

    /// Shows the rest of the job's log, then `verdict`, then what the next in turn has held back.
    pub fn ended(&mut self, job: &str, verdict: &str) {
        self.release(job);
        self.running.shift_remove(job);
        self.say(verdict);
        if let Some(next) = self.running.keys().next().cloned() {
            self.release(&next);
        }
    }

    /// Shows whole lines outside any group.
    pub fn say(&mut self, lines: &str) {
        self.leave();
        put(&*inert(lines));
    }

    fn release(&mut self, job: &str) {
        if let Some(mut held) = self.running.get_mut(job).and_then(Option::take) {
            self.enter(job);
            let mut piece = vec![0; 64 << 10];
            drop(held.rewind());
            while let Ok(count @ 1..) = held.read(&mut piece) {
                put(&piece[..count]);
            }
        }
    }

    fn enter(&mut self, job: &str) {
        if self.open.as_deref() == Some(job) {
            return;
        }
        self.leave();
        self.open = Some(job.to_owned());
        self.groups += 1;
        let title = inert(job).replace(char::is_control, " ");
        put(match self.service {
            Service::GitHub => format!("::group::log of {}\n", title.replace('%', "%25")),
            Service::GitLab => format!("{}[collapsed=true]\r\x1b[0Klog of {title}\n", self.marker("start")),
        });
    }

    fn leave(&mut self) {
        if self.open.take().is_some() {
            put(match self.service {
                Service::GitHub => "::endgroup::\n".to_owned(),
                Service::GitLab => format!("{}\r\x1b[0K\n", self.marker("end")),
            });
        }
    }

    /// A section's name must be new in the whole CI job, which may run hermetic several times.
    fn marker(&self, edge: &str) -> String {
        let (now, process) = (jiff::Timestamp::now().as_second(), std::process::id());
        format!("\x1b[0Ksection_{edge}:{now}:hermetic_{process}_{}", self.groups)
    }
}
