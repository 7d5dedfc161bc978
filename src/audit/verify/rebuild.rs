//! Building with nothing taken on trust from the cache, and reporting how the result differs from the receipt.

use std::collections::HashMap;
use std::path::Path;

use super::{Inputs, Kind, MOST_DETAILS, Problem, Release, contrast, details};
use crate::base::{Digest, Error, IoContext, RelPath, Result};
use crate::build;
use crate::build::exec::{Local, Roots};
use crate::build::{Done, Reuse, Scanned, Settings};
use crate::dependencies::Dependencies;
use crate::formats::diff;
use crate::model::{Action, JobId, Receipt, ReceiptJob, tree};
use crate::sandbox::RuntimeKind;
use crate::source::pinned;
use crate::store::{Area, Context, Scratch, Store, create_parent};

/// How the auditor wants steps to be run.
pub struct RebuildOptions<'a> {
    pub settings: Settings,
    pub network: bool,
    pub gpu: bool,
    /// The output folder, which is no source.
    pub out: &'a Path,
    /// Write the outputs and their receipt there.
    pub publish: bool,
    /// A receipt whose artifacts are in the store. Unless `network` is set, it supplies the pinned
    /// outputs of the jobs that use the network; unpublished ones only if the store has them too.
    pub supplier: Option<&'a Receipt>,
}

pub struct Rebuilt {
    pub receipt: Receipt,
    /// The jobs whose pinned outputs were taken and not made.
    pub taken: Vec<RelPath>,
    /// What the steps wrote at the paths that were then normalised.
    pub written: HashMap<RelPath, Digest>,
}

/// Runs builds in a cache of its own, and assembles each toolchain once for all of them.
pub struct Rebuilder<'a> {
    outer: &'a Context,
    cx: Context,
    local: Local,
    _scratch: Scratch,
}

pub fn rebuild(cx: &Context, inputs: &Inputs, options: RebuildOptions<'_>) -> Result<Rebuilt> {
    Rebuilder::new(cx, options.settings.runtime)?.run(inputs, options)
}

impl<'a> Rebuilder<'a> {
    pub fn new(outer: &'a Context, runtime: Option<RuntimeKind>) -> Result<Self> {
        let scratch = outer.store.scratch()?;
        let cx = Context { store: blobs_only(outer, scratch.path())?, ..outer.clone() };
        Ok(Self { outer, cx, local: Local::new(runtime, Roots::Fresh), _scratch: scratch })
    }

    pub fn run(&self, inputs: &Inputs, options: RebuildOptions<'_>) -> Result<Rebuilt> {
        let (Inputs { project, jobs, list, .. }, cx) = (inputs, &self.cx);
        let taken = check_permissions(&self.outer.store, inputs, &options)?;
        // The rebuild's cache does not have the records that pins are checked against.
        for source in project.sources_of(jobs)? {
            pinned::tree(self.outer, project, source)?;
        }
        Dependencies::new(self.outer, project, options.settings.runtime, None).fetch_packages()?;
        let listed = Some(list.files.keys().cloned().collect());
        let settings =
            Settings { reuse: Reuse::Nothing, out: Some(options.out.to_owned()), listed, ..options.settings };
        let staged = build::scan(cx, project, jobs, &settings)?.stage(&[])?;
        // Only listings: a pin is checked against those of the job's needs, which have not been built yet.
        for recorded in
            options.supplier.iter().filter(|_| !taken.is_empty()).flat_map(|receipt| &receipt.jobs)
        {
            cx.store.put_tree(&*recorded.outputs()?)?;
        }
        for &(id, recorded) in &taken {
            staged.accept(id, pinned_result(&staged.build, id, recorded)?);
        }
        let ran = staged.run(&self.local)?;
        let succeeded = ran.succeeded()?;
        if options.publish {
            succeeded.publish(options.out)?;
        }
        let written = succeeded.jobs.iter().flat_map(|&(id, done)| {
            done.normalized
                .rewrites
                .iter()
                .map(move |one| (project.plan.jobs[id].name.join(&one.path), one.before.digest))
        });
        let taken = taken.into_iter().map(|(_, recorded)| recorded.name.clone()).collect();
        Ok(Rebuilt { receipt: succeeded.receipt(), taken, written: written.collect() })
    }
}

/// A new cache in `folder` that shares only the blobs of `store`. Those are hashed as they are read,
/// and whatever else a build keeps in a cache, now or in a later version, is out of an audit's reach.
fn blobs_only(cx: &Context, folder: &Path) -> Result<Store> {
    let fresh = Store::open(folder, &cx.events)?;
    let (shared, link) = (cx.store.area(Area::Blobs), fresh.area(Area::Blobs));
    std::fs::create_dir_all(&shared).cannot("create", &shared)?;
    create_parent(&link)?;
    std::os::unix::fs::symlink(shared, &link).cannot("create", &link)?;
    Ok(fresh)
}

/// Fails if a job asks for what the auditor has not allowed. Gives the jobs that are not to be run.
fn check_permissions<'a>(
    store: &Store,
    inputs: &Inputs,
    options: &RebuildOptions<'a>,
) -> Result<Vec<(JobId, &'a ReceiptJob)>> {
    let refusal = |id: JobId, what: &str, flag: &str| {
        let job = &inputs.project.plan.jobs[id];
        Error::input(format!("`{}` uses {what}, which an audit allows only on request", job.name))
            .at(job.place.clone())
            .hint(format!("read the step, then pass {flag}"))
    };
    let online = |id: JobId| {
        let secrets = inputs.project.plan.jobs[id].secrets.iter().map(|name| format!(" and your {name}"));
        refusal(id, &format!("the network{}", String::from_iter(secrets)), "--allow-network")
    };
    let mut taken = Vec::new();
    for &id in &inputs.jobs {
        let job = &inputs.project.plan.jobs[id];
        if !job.gpus.is_empty() && !options.gpu {
            return Err(refusal(id, "a GPU", "--allow-gpu"));
        }
        if job.network && !options.network {
            let recorded = options
                .supplier
                .and_then(|receipt| receipt.jobs.iter().find(|recorded| recorded.name == job.name))
                .filter(|recorded| recorded.unpublished_blobs().all(|blob| store.has(blob)));
            taken.push((id, recorded.ok_or_else(|| online(id))?));
        }
    }
    // If these are all the artifacts, none would have been rebuilt.
    let supplied: usize = taken.iter().map(|(_, recorded)| recorded.artifacts.len()).sum();
    match (taken.first(), options.supplier) {
        (Some(&(id, _)), Some(receipt)) if supplied == receipt.artifacts().count() => Err(online(id)),
        _ => Ok(taken),
    }
}

fn pinned_result(build: &Scanned<'_>, id: JobId, recorded: &ReceiptJob) -> Result<Done> {
    let outputs = recorded.outputs()?;
    if build::require_pin(&build.cx.store, build.project, id, &recorded.action)? != Some(outputs.id()) {
        return Err(Error::mismatch(format!(
            "the receipt's outputs of `{}` are not the pinned ones",
            recorded.name
        )));
    }
    Ok(Done::given(recorded.action.clone(), outputs))
}

impl Rebuilt {
    /// Empty only if the two receipts are equal, but for the contract's numbers.
    pub fn differences(&self, cx: &Context, release: &Release) -> Result<Vec<Problem>> {
        let mut problems = Vec::new();
        for (recorded, ours) in release.receipt.jobs.iter().zip(&self.receipt.jobs) {
            let (expected, made) = (recorded.outputs()?, ours.outputs()?);
            let explained =
                diff::trees(&cx.store, &expected, &made, &[Some(release.folder.join(&recorded.name)), None])?;
            tree::compare(&expected, &made, &mut |path, expected, found| {
                let mut lines = contrast(expected, found);
                if expected.is_some() && found.is_some() {
                    let inside =
                        explained.iter().filter(|found| found.at.first().is_some_and(|at| at == path));
                    let inside = Vec::from_iter(inside);
                    let more = inside.len().saturating_sub(MOST_DETAILS);
                    lines.extend(details(&diff::most_telling(inside, MOST_DETAILS)));
                    lines.extend((more > 0).then(|| format!("and {more} more")));
                }
                problems.push(Problem::new(Kind::NotReproduced, format!("{}/{path}", recorded.name), lines));
            });
            if recorded.action.contract.keeps_modes() {
                problems.extend(expected.mode_changes_to(&made).into_iter().map(|change| {
                    let path = format!("{}/{}", recorded.name, change.path);
                    Problem::new(Kind::NotReproduced, path, vec![format!("it {change}")])
                }));
            }
        }
        let ids = |receipt: &Receipt| {
            // The needs are outputs of other jobs, which have just been compared.
            let own = |job: &ReceiptJob| Action { needs: Default::default(), ..job.action.unlabelled() }.id();
            Vec::from_iter(receipt.jobs.iter().map(own))
        };
        if problems.is_empty() && ids(&release.receipt) != ids(&self.receipt) {
            let details = vec!["it changed while it was being audited".to_owned()];
            problems.push(Problem::new(Kind::OtherInputs, "the source", details));
        }
        Ok(problems)
    }
}
