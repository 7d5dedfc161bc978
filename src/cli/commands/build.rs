//! `hermetic build`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use crate::base::{Digest, Error, Result, from_here, printable};
use crate::build;
use crate::build::output::flat::{self, FlatFolder};
use crate::build::output::pip_index;
use crate::build::shared_cache::Transfer;
use crate::build::{JobResult, Reuse, Scanned, Settings, output};
use crate::cli::flags::executor::{self, ExecutorFlags};
use crate::cli::flags::shared_cache::{CacheFlags, PushFlags};
use crate::cli::flags::{JobFlags, RunFlags};
use crate::cli::global::Global;
use crate::cli::render::streams::{self, print_json};
use crate::cli::render::{folds, report, summary, table};
use crate::model::compiles::{Counts, Report};
use crate::model::{ActionId, Artifact, JobId, Receipt, ResultKey, output_names};
use crate::source::project;
use crate::source::work_tree::Lookup;
use crate::store::Context;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hermetic build --lock cuda10.lock\n  hermetic build wheel --only python=36 --set build-type=Debug\n  hermetic build --collect dist\n  hermetic build --remote-cache s3://builds/hermetic --push"
)]
pub struct Args {
    #[command(flatten)]
    jobs: JobFlags,
    #[command(flatten)]
    run: RunFlags,
    /// Run every job, even one whose result is cached
    #[arg(long)]
    no_cache: bool,
    /// After a failure, go on with the jobs that do not need the failed one
    #[arg(short, long)]
    keep_going: bool,
    /// The output folder [default: hermetic-out, beside the manifest]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Also put the published files in this flat folder
    #[arg(long, value_name = "DIR")]
    collect: Option<PathBuf>,
    /// Write a static pip index of the collected wheels here, one for each local version
    #[arg(long, value_name = "DIR", requires = "collect")]
    index: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Append the result to FILE as Markdown, for a CI service's page
    #[arg(long, env = "GITHUB_STEP_SUMMARY", hide_env_values = true, value_name = "FILE")]
    summary: Option<std::ffi::OsString>,
    #[command(flatten)]
    cache: CacheFlags,
    #[command(flatten)]
    push: PushFlags,
    #[command(flatten)]
    executor: ExecutorFlags,
}

#[derive(Serialize)]
struct Summary<'a> {
    version: u32,
    ok: bool,
    out: String,
    receipt: Option<String>,
    jobs: Vec<Row<'a>>,
    errors: Vec<&'a str>,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    step: &'a str,
    matrix: &'a std::collections::BTreeMap<String, String>,
    status: &'static str,
    action_id: Option<ActionId>,
    key: Option<ResultKey>,
    incremental: bool,
    shared: Option<Transfer>,
    seconds: Option<f64>,
    tries: usize,
    compiles: Counts,
    artifacts: Vec<Artifact>,
}

pub fn run(global: &Global, args: Args) -> Result<ExitCode> {
    // Git answers while the manifest and the lock are read.
    let git = Lookup::start(project::find_root()?);
    let (project, selected) = args.jobs.open()?;
    let project = project.with_lookup(git);
    let out = output::locate(
        &args.out.unwrap_or_else(|| project.root.join(output_names::DEFAULT_FOLDER)),
        &project.root,
        "--out",
    )?;
    let locate = |flag: &str, folder: &Option<PathBuf>| {
        let folder = folder.as_ref().map(|folder| output::locate(folder, &project.root, flag)).transpose()?;
        match folder.as_ref().is_some_and(|folder| folder.starts_with(&out)) {
            true => Err(Error::input(format!("{flag} needs a folder outside the output folder"))),
            false => Ok(folder),
        }
    };
    let (flat, index) = (locate("--collect", &args.collect)?, locate("--index", &args.index)?);
    let reuse = if args.no_cache { Reuse::SourceOnly } else { Reuse::Results };
    let settings =
        Settings { keep_going: args.keep_going, out: Some(out.clone()), ..args.run.settings(reuse) };
    let cx = global.context(args.run.offline)?;
    for (name, folder) in &project.local_sources {
        let folder = printable(&folder.to_string_lossy());
        cx.events.notice(format!("the source `{name}` comes from {folder}, and not from its pin"));
    }
    let mut settings = args.cache.apply(&cx, &args.push, settings)?;
    let service = args.executor.service(&cx, &args.run, &mut settings)?;

    let executor = || executor::open(service.as_ref(), &args.run);
    let (ran, mut errors) = build::build_and_publish(&cx, &project, &selected, &settings, &out, executor)?;
    if let Some(flat) = flat.filter(|_| errors.is_empty()) {
        errors.extend(collect(&cx, &ran.succeeded()?.receipt(), &flat, index.as_deref()).err());
    }
    if let Some(file) = args.summary.as_ref().filter(|file| !file.is_empty()) {
        summarize(&ran.staged.build, &out, &errors, Path::new(file));
    }
    conclude(&ran.staged.build, &out, &errors, args.json)
}

fn collect(cx: &Context, receipt: &Receipt, folder: &Path, index: Option<&Path>) -> Result<()> {
    let files = flat::flatten(receipt)?;
    FlatFolder::open(cx, folder)?.add(&files)?;
    let shown = |path: &Path| printable(&from_here(path).to_string_lossy());
    let count = files.len();
    cx.events.notice(format!(
        "collected {count} {} in {}",
        if count == 1 { "file" } else { "files" },
        shown(folder)
    ));
    let Some(index) = index else { return Ok(()) };
    let held = FlatFolder::open(cx, index)?;
    let pages = pip_index::pages(folder, index)?;
    if pages.is_empty() {
        return Err(Error::input(format!("{} has no wheel or sdist to index", shown(folder))));
    }
    held.add(&pages)
}

fn summarize(build: &Scanned<'_>, out: &Path, errors: &[Error], file: &Path) {
    let rows = build.selected.iter().map(|&id| cells(&row(build, id))).collect();
    let receipt = errors.is_empty().then(|| std::fs::read(out.join(output_names::RECEIPT)).ok()).flatten();
    let page =
        summary::Page { rows, slowest: slowest_compiles(build), errors, receipt: receipt.map(Digest::of) };
    if let Err(error) = page.append_to(file) {
        build.cx.events.warning(&error.message);
    }
}

fn conclude(build: &Scanned<'_>, out: &Path, errors: &[Error], json: bool) -> Result<ExitCode> {
    let jobs: Vec<Row<'_>> = build.selected.iter().map(|&id| row(build, id)).collect();
    let mut text = String::new();
    if errors.is_empty() || jobs.len() > 1 {
        text += &table::render(["job", "result", "time", "artifacts"], jobs.iter().map(cells));
    }
    let slowest = slowest_compiles(build);
    if !slowest.is_empty() {
        text += &format!("slowest compiles: {}\n", slowest.join(", "));
    }
    if errors.is_empty() {
        text += &format!("outputs are in {}\n", printable(&from_here(out).to_string_lossy()));
    }
    streams::to_stderr(&*folds::inert(&text));
    errors.iter().for_each(report::show);
    if json {
        print_json(&Summary {
            version: 1,
            ok: errors.is_empty(),
            out: out.to_string_lossy().into_owned(),
            receipt: errors
                .is_empty()
                .then(|| out.join(output_names::RECEIPT).to_string_lossy().into_owned()),
            jobs,
            errors: errors.iter().map(|error| error.message.as_str()).collect(),
        })?;
    }
    Ok(errors.iter().map(Error::exit_code).max().map_or(ExitCode::SUCCESS, ExitCode::from))
}

/// Of all the jobs. A quick one is not worth naming.
fn slowest_compiles(build: &Scanned<'_>) -> Vec<String> {
    let mut all = Report::default();
    for (&id, result) in build.selected.iter().filter_map(|id| Some((id, build.result(*id)?))) {
        let job =
            if build.selected.len() > 1 { format!(" in {}", build.job(id).name) } else { String::new() };
        result
            .compiles()
            .slowest
            .iter()
            .for_each(|(source, seconds)| all.note_time(&format!("{source}{job}"), *seconds));
    }
    let slow = all.slowest.iter().filter(|(_, seconds)| *seconds >= 0.1);
    slow.map(|(name, seconds)| format!("{name} ({seconds:.1}s)")).collect()
}

fn row<'a>(build: &Scanned<'a>, id: JobId) -> Row<'a> {
    let job = build.job(id);
    let (name, step, matrix) = (job.name.as_str(), job.step.as_str(), &job.matrix);
    let skipped = Row {
        name,
        step,
        matrix,
        status: "skipped",
        action_id: None,
        key: None,
        incremental: false,
        shared: None,
        seconds: None,
        tries: 0,
        compiles: build.result(id).map(|result| result.compiles().counts).unwrap_or_default(),
        artifacts: Vec::new(),
    };
    match build.result(id) {
        None => skipped,
        Some(JobResult::Failed(failed)) => Row {
            status: "failed",
            action_id: failed.action.as_ref().map(|action| action.id()),
            seconds: failed.action.as_ref().map(|_| failed.time.as_secs_f64()),
            tries: failed.logs.len(),
            ..skipped
        },
        Some(JobResult::Done(done)) => {
            let recorded = done.receipt_job(job);
            let row = Row {
                action_id: Some(recorded.action_id),
                key: Some(build.key(id, &done.action, done.copied)),
                incremental: done.incremental,
                shared: build.transfer(id),
                artifacts: recorded.artifacts,
                ..skipped
            };
            match done.cached {
                true => Row { status: "cached", ..row },
                false => Row {
                    status: "built",
                    seconds: Some(done.time.as_secs_f64()),
                    tries: done.logs.len(),
                    ..row
                },
            }
        }
    }
}

fn cells(row: &Row<'_>) -> [String; 4] {
    let bytes = indicatif::DecimalBytes(
        row.artifacts.iter().filter_map(|artifact| artifact.leaf.blob()).map(|blob| blob.size).sum(),
    );
    let artifacts = match &row.artifacts[..] {
        [] => "-".to_owned(),
        [only] => format!("{} ({bytes})", only.path.as_str().escape_debug()),
        several => format!("{} files ({bytes})", several.len()),
    };
    [
        row.name.to_owned(),
        row.shared.map_or(row.status.to_owned(), |shared| format!("{}, {}", row.status, shared.direction)),
        row.seconds.map_or("-".to_owned(), |seconds| format!("{seconds:.1}s")),
        artifacts,
    ]
}
