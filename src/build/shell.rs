//! Running a command in a job's sandbox, in place of the job's own.

use std::path::Path;

use super::exec::{Attempt, Local, Roots, remove_secrets};
use super::scan::scan;
use super::settings::{Reuse, Settings};
use super::stage::Staged;
use super::{history, secrets};
use crate::base::secret::Secrets;
use crate::base::{Error, Result};
use crate::model::{Action, JobId, Versions};
use crate::sandbox::{Console, Exit, RuntimeKind, Wanted};
use crate::source::Project;
use crate::source::snapshot::Copies;
use crate::store::Context;

const INTERACTIVE: [&str; 3] =
    ["/bin/sh", "-c", "if command -v bash >/dev/null; then exec bash; else exec /bin/sh; fi"];

pub struct Shell<'a> {
    pub cx: &'a Context,
    pub project: &'a Project,
    pub settings: &'a Settings,
    pub local: &'a Local,
    /// Empty for an interactive shell.
    pub command: Vec<String>,
}

impl Shell<'_> {
    /// Builds what the job needs, then runs in a clean sandbox. Returns the command's exit status.
    pub fn open(&self, id: JobId) -> Result<i32> {
        let plan = &self.project.plan;
        let needs = plan.with_needs(plan.jobs[id].needs.iter().map(|need| need.job));
        let mut build = scan(self.cx, self.project, &needs, self.settings)?;
        build.include(id)?;
        let ran = build.stage(&[id])?.run(self.local)?;
        let staged = ran.succeeded()?.staged;
        let action = staged.build.action(id)?.ok_or_else(Error::cancelled)?;
        self.enter(staged, id, &action, self.cx.store.scratch()?.path())
    }

    /// The jobs whose last run here failed, and whose files are kept.
    pub fn failed_jobs(&self) -> Vec<JobId> {
        let (store, jobs) = (&self.cx.store, &self.project.plan.jobs);
        let history = history::read(store, self.project);
        let is_kept = |&id: &JobId| {
            let failed = history.jobs.get(&jobs[id].name).filter(|entry| entry.failed);
            failed.is_some_and(|entry| {
                history::failed_folder(store, self.project, &jobs[id].name, entry.last.action).exists()
            })
        };
        (0..jobs.len()).filter(is_kept).collect()
    }

    /// Runs among the files that one of `failed_jobs` left.
    pub fn open_failed(&self, id: JobId) -> Result<i32> {
        let (store, name) = (&self.cx.store, &self.project.plan.jobs[id].name);
        let gone = |why: &str| Error::input(format!("cannot open the files of `{name}`: {why}"));
        let history = history::read(store, self.project);
        let action = history.jobs.get(name).ok_or_else(|| gone("it has not run here"))?.last.action(store)?;
        if action.contract.sandbox != Versions::CURRENT.sandbox {
            return Err(gone("it failed under another release of hermetic").hint("build it again first"));
        }
        if self.project.lock(id)?.id() != action.toolchain {
            return Err(
                gone("it failed on another toolchain").hint("pass the same --lock and --set as the build")
            );
        }
        let mut build = scan(self.cx, self.project, &[], self.settings)?;
        build.include(id)?;
        build.dependencies.fetch()?;
        let copies = match Copies::left(store, self.project.id(), action.source, action.epoch) {
            Some(copies) => copies,
            None if (build.sources.tree(id)?.id(), self.project.epoch(id)?)
                == (action.source, action.epoch) =>
            {
                build.sources.copy(&[id], Reuse::Results)?
            }
            None => return Err(gone("the source has changed since it failed").hint("build it again first")),
        };
        let files = history::failed_folder(store, self.project, name, action.id());
        // Each runtime keeps them in its own way.
        let local = &Local::new(Some(RuntimeKind::that_used(&files)), Roots::Cached);
        let shell = Shell { local, command: self.command.clone(), ..*self };
        let status = shell.enter(&build.stage_from(copies), id, &action, &files);
        // What the shell wrote is kept too.
        let mut given = Secrets::default();
        secrets::values(&action).iter().for_each(|(name, value)| given.add_variable(name, value));
        if !given.is_empty() {
            remove_secrets(self.cx, &given, &files)?;
        }
        status
    }

    fn enter(&self, staged: &Staged<'_>, id: JobId, action: &Action, scratch: &Path) -> Result<i32> {
        let inputs = staged.inputs(id, action)?;
        let attempt = Attempt { timeout: None, ..staged.attempt(id, crate::base::parallel::cores()) };
        let mut prepared = self.local.process(self.cx, action, &inputs, &attempt, scratch)?;
        let process = &mut prepared.process;
        process.wanted = Wanted::Paths(Vec::new());
        process.argv = if self.command.is_empty() {
            INTERACTIVE.map(str::to_owned).to_vec()
        } else {
            self.command.clone()
        };
        if std::io::IsTerminal::is_terminal(&std::io::stdin()) {
            process.env.extend(std::env::var("TERM").map(|term| ("TERM".to_owned(), term)));
            if self.command.is_empty() {
                let name = &self.project.plan.jobs[id].name;
                self.cx.events.notice(format!(
                    "this is the sandbox of `{name}`; no change here reaches your files, and `exit` leaves"
                ));
            }
        }
        match self.local.choice().get(self.cx)?.run(self.cx, process, Console::Inherit)?.exit {
            Exit::Code(code) => Ok(code),
            Exit::TimedOut => unreachable!("a shell has no time limit"),
        }
    }
}
