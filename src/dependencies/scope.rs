//! What a kind of dependency works with.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::files::Files;
use crate::base::{Document, Error, Event, Events, RelPath, Result, parallel};
use crate::formats::confined::Confined;
use crate::model::plan::Entry;
use crate::model::{JobId, contract};
use crate::net::fetch::{Fetcher, NetrcLogin};
use crate::sandbox::RuntimeChoice;
use crate::source::Project;
use crate::store::Context;
use crate::toolchain::assemble::{self, runner::Runner};

const CONNECTIONS: usize = 8;

pub struct Scope<'a> {
    pub cx: &'a Context,
    pub project: &'a Project,
    pub runtime: &'a RuntimeChoice,
    pub files: Files<'a>,
    /// The manifest's entries of this kind; at least one.
    pub entries: Vec<&'a Entry>,
    fetcher: OnceLock<Fetcher>,
}

impl<'a> Scope<'a> {
    pub fn new(
        cx: &'a Context,
        project: &'a Project,
        runtime: &'a RuntimeChoice,
        entries: Vec<&'a Entry>,
    ) -> Self {
        Self { cx, project, runtime, files: Files { cx, project }, entries, fetcher: OnceLock::new() }
    }

    /// The path and the text of each file that the entries name, sorted by path.
    pub fn documents(&self) -> Result<Vec<(RelPath, Document)>> {
        let mut all = std::collections::BTreeMap::new();
        for entry in &self.entries {
            all.extend(self.files.of_entry(entry)?);
        }
        Ok(all.into_iter().collect())
    }

    /// It has the logins of `~/.netrc`, and shows no progress for single files; `each` shows it for all.
    pub fn fetcher(&self) -> &Fetcher {
        self.fetcher.get_or_init(|| {
            let loud = self.cx.events.clone();
            let events = Events::new(move |event| {
                if matches!(event, Event::Notice(_) | Event::Warning(_)) {
                    loud.emit(event);
                }
            });
            let login = Arc::new(NetrcLogin::read(&events));
            Fetcher::new(&Context { events, ..self.cx.clone() }).with_login(login)
        })
    }

    /// `fetch` on each of `items`, several at once, with the results in order.
    pub fn each<T: Sync, R: Send + Sync>(
        &self,
        items: &[T],
        fetch: impl Fn(&T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let label = format!("fetching {} dependencies", items.len());
        let _task = (items.len() > 1).then(|| self.cx.events.task(label, None));
        parallel::map(items, CONNECTIONS, |item| self.cx.cancel.check().and_then(|()| fetch(item)))
    }

    /// The jobs that get dependencies: those without a network.
    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        let jobs = &self.project.plan.jobs;
        (0..jobs.len()).filter(|&id| !jobs[id].network)
    }

    /// Whether the job's inputs select `path`, or something below it.
    pub fn sees(&self, job: JobId, path: &str) -> Result<bool> {
        Ok(self.project.inputs()?[&self.project.plan.jobs[job].inputs[..]].at(path).is_some())
    }

    /// Runs programs of the job's toolchain, with none of the project's files. The toolchain is fetched if need be.
    pub fn runner(&self, job: JobId) -> Result<Runner<'a>> {
        let toolchain = assemble::prepare(self.cx, &*self.project.lock(job)?, self.runtime)?;
        Ok(Runner::read_only(self.cx, self.runtime, toolchain.id, toolchain.dir, toolchain.env))
    }

    /// Whether the job's toolchain has `program` on its `PATH`.
    pub fn has_program(&self, job: JobId, program: &str) -> Result<bool> {
        let toolchain = assemble::prepare(self.cx, &*self.project.lock(job)?, self.runtime)?;
        let mut env = contract::base_env();
        env.extend(toolchain.env.into_iter().chain(self.project.plan.jobs[job].env.clone()));
        let root = Confined::open(&toolchain.dir)?;
        Ok(env["PATH"]
            .split(':')
            .any(|folder| matches!(root.resolve(Path::new(folder).join(program)), Ok(Some(_)))))
    }

    /// One of `jobs` whose toolchain has `program`. `to` says what that is needed for.
    pub fn job_with(&self, jobs: impl Iterator<Item = JobId>, program: &str, to: &str) -> Result<JobId> {
        let mut jobs = Vec::from_iter(jobs.filter(|&id| self.project.lock(id).is_ok()));
        // Looking fetches a toolchain, so the likely ones come first.
        jobs.sort_by_key(|&id| !self.project.plan.jobs[id].run.contains(program));
        for id in jobs {
            if self.has_program(id, program)? {
                return Ok(id);
            }
        }
        Err(Error::input(format!("no step's toolchain has `{program}`, which is needed to {to}"))
            .at(self.entries[0].place.clone()))
    }
}
