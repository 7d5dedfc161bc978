//! `hermetic log`.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::Path;

use crate::base::{Blob, Error, IoContext, Result};
use crate::build;
use crate::build::history;
use crate::cli::flags::{ProjectFlags, SourceFlags, lookup_settings};
use crate::cli::global::Global;
use crate::model::{JobId, Plan};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hermetic log\n  hermetic log wheel/36-mkl --try 1")]
pub struct Args {
    /// A step, or a job as STEP/VARIANT [default: the only job, or the only one that failed]
    job: Option<String>,
    #[command(flatten)]
    project: ProjectFlags,
    #[command(flatten)]
    sources: SourceFlags,
    /// Which try to show, of a step with `retries` [default: the last]
    #[arg(long = "try", value_name = "N")]
    number: Option<NonZeroUsize>,
}

pub fn run(global: &Global, args: Args) -> Result<()> {
    let project = args.sources.apply(args.project.open()?)?;
    let cx = global.context(true)?;
    let mut history = history::read(&cx.store, &project);
    let id = match &args.job {
        Some(name) => project.plan.find(name)?,
        None => obvious_job(&project.plan, &history)?,
    };
    let name = &project.plan.jobs[id].name;
    let live = history::live_log(&cx.store, &project, name);
    let is_particular =
        args.project.lock.is_some() || !args.project.set.is_empty() || !args.sources.source.is_empty();
    if live.exists() && !is_particular && args.number.is_none() {
        cx.events.notice(format!("the last run of `{name}` has not come to its end; this is its log so far"));
        return copy(&live);
    }

    let (selected, settings) = (project.plan.with_needs([id]), lookup_settings());
    let build = build::scan(&cx, &project, &selected, &settings);
    let action = build.as_ref().ok().and_then(|build| build.action(id).ok()?);
    let is_current =
        |entry: &history::Entry| action.as_ref().is_some_and(|action| action.id() == entry.last.action);
    // With --lock or --set, only a run with those will do.
    let last =
        history.jobs.remove(name).filter(|entry| !live.exists() && (!is_particular || is_current(entry)));
    let from_cache = format!(
        "`{name}` did not run in the last build; this is the log of the run that made its cached result"
    );
    let (logs, remark): (Vec<Blob>, _) = match last {
        Some(entry) if entry.logs.is_empty() => {
            return Err(Error::input(format!(
                "the last build stopped before `{name}` could run, so it has no log"
            )));
        }
        Some(entry) if !is_current(&entry) => (
            entry.logs,
            Some(format!(
                "this is the log of the last run of `{name}`, which had other inputs than it has now"
            )),
        ),
        Some(entry) => (entry.logs, entry.cached.then_some(from_cache)),
        // Another checkout may have built it.
        None => (build?.done(id).map(|done| done.logs.clone()).unwrap_or_default(), Some(from_cache)),
    };
    let Some(log) = args.number.map_or(logs.last(), |number| logs.get(number.get() - 1)) else {
        return Err(match logs.len() {
            0 => Error::input(format!("`{name}` has not run yet"))
                .hint(format!("`hermetic build {name}` runs it")),
            tries => Error::input(format!("the last try of `{name}` was try {tries}")),
        });
    };
    remark.iter().for_each(|remark| cx.events.notice(remark));
    copy(&cx.store.blob_path(log.digest))
}

fn copy(log: &Path) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match File::open(log).and_then(|mut file| io::copy(&mut file, &mut stdout)).and_then(|_| stdout.flush()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => {}
        copied => copied.cannot("print", log)?,
    }
    Ok(())
}

fn obvious_job(plan: &Plan, history: &history::History) -> Result<JobId> {
    let failed = |&id: &JobId| history.jobs.get(&plan.jobs[id].name).is_some_and(|entry| entry.failed);
    let failed: Vec<JobId> = (0..plan.jobs.len()).filter(failed).collect();
    match failed[..] {
        [only] => Ok(only),
        [] if plan.jobs.len() == 1 => Ok(0),
        [] => Err(Error::input("no job has failed, so name one").hint("`hermetic plan` lists the jobs")),
        [first, ..] => Err(Error::input(format!("{} jobs have failed", failed.len()))
            .hint(format!("name one, such as `{}`", plan.jobs[first].name))),
    }
}
