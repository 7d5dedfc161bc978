//! `hermetic plan`.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::base::Result;
use crate::cli::flags::JobFlags;
use crate::cli::global::Global;
use crate::cli::render::streams::{print, print_json};
use crate::cli::render::table;
use crate::dependencies::entries_by_kind;
use crate::model::LockId;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hermetic plan\n  hermetic plan wheel --only python=36 --json")]
pub struct Args {
    #[command(flatten)]
    jobs: JobFlags,
    /// Print the jobs as JSON, for a CI matrix
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Listing<'a> {
    version: u32,
    options: &'a BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    dependencies: Vec<Pinned<'a>>,
    jobs: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Pinned<'a> {
    kind: &'a str,
    entries: Vec<&'a str>,
    /// `None` until `hermetic lock` has run.
    packages: Option<usize>,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    step: &'a str,
    matrix: &'a BTreeMap<String, String>,
    lock: String,
    toolchain: LockId,
    needs: Vec<&'a str>,
    gpu: bool,
}

pub fn run(_: &Global, args: Args) -> Result<()> {
    let (project, selected) = args.jobs.open()?;
    let plan = &project.plan;
    let row = |id| {
        let (job, lock) = (&plan.jobs[id], project.lock(id)?);
        Ok(Row {
            name: job.name.as_str(),
            step: &job.step,
            matrix: &job.matrix,
            lock: lock.path().file_name().unwrap_or_default().to_string_lossy().into_owned(),
            toolchain: lock.id(),
            needs: job.needs.iter().map(|need| plan.jobs[need.job].name.as_str()).collect(),
            gpu: !job.gpus.is_empty(),
        })
    };
    let jobs = selected.into_iter().map(row).collect::<Result<Vec<_>>>()?;
    let dependencies = Vec::from_iter(entries_by_kind(plan)?.into_iter().map(|(kind, entries)| Pinned {
        kind: kind.name(),
        entries: entries.iter().map(|entry| entry.path.as_str()).collect(),
        packages: project.pins.dependencies.get(kind.name()).map(|pins| pins.given().count()),
    }));
    if args.json {
        print_json(&Listing { version: 1, options: &plan.options, dependencies, jobs })?;
    } else {
        let cells = |row: Row<'_>| match row.needs.len() {
            ..=4 => [row.name.to_owned(), row.lock, row.needs.join(", ")],
            count => [
                row.name.to_owned(),
                row.lock,
                format!("{}, and {} more", row.needs[..3].join(", "), count - 3),
            ],
        };
        print(table::render(["job", "lock", "needs"], jobs.into_iter().map(cells)))?;
        if !dependencies.is_empty() {
            let rows = dependencies.iter().map(|Pinned { kind, entries, packages }| {
                let packages = packages.map_or("not pinned".to_owned(), |count| count.to_string());
                [kind.to_string(), entries.join(", "), packages]
            });
            print(format!("\n{}", table::render(["dependencies", "from", "packages"], rows)))?;
        }
    }
    Ok(())
}
