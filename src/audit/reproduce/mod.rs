//! Checking files that someone else built against a build of the checkout.
//!
//! The first build has the date in the file's headers. A few more may follow, each with what a comparison has shown.

mod taken;
mod tools;
mod traces;
mod verdict;

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};

pub use self::taken::Taken;
use self::tools::Tools;
use self::traces::Traces;
pub use self::verdict::Verdict;
use self::verdict::{Finding, Likeness, Made};
use super::verify::{Inputs, RebuildOptions, Rebuilder, Rebuilt};
use crate::base::{Blob, Cause, Digest, Error, IoContext, Result, from_here};
use crate::formats::diff::{self, Difference, Kind, SetAside};
use crate::model::{Job, ReceiptJob, wheels};
use crate::source::definition_file;
use crate::store::{Context, Store};

/// A file that someone else built.
pub struct Foreign {
    /// As the user wrote it.
    shown: String,
    pub name: String,
    /// With no symlink in it.
    pub original: PathBuf,
    /// Of the copy in the cache, which is what is compared.
    pub digest: Digest,
    traces: Traces,
}

impl Foreign {
    pub fn open(store: &Store, path: &Path) -> Result<Self> {
        let original = path.canonicalize().cannot_input("read", path)?;
        if !original.is_file() {
            return Err(Error::input(format!("{} is not a regular file", path.display())));
        }
        let Blob { digest, .. } = store.put(&mut File::open(&original).cannot_input("read", path)?)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let traces = Traces::of(store, &store.blob_path(digest))?;
        Ok(Self { shown: path.display().to_string(), name, original, digest, traces })
    }

    /// The date in its headers.
    pub fn packed(&self) -> Option<u64> {
        self.traces.packed
    }
}

/// `known` comes from a `.buildinfo`, and outranks what the files show.
pub fn reproduce<'a>(
    cx: &Context,
    inputs: &mut Inputs,
    files: &[Foreign],
    known: &Taken,
    options: impl Fn() -> RebuildOptions<'a>,
) -> Result<Vec<Finding>> {
    let rebuilder = Rebuilder::new(cx, options().settings.runtime)?;
    let mut builds = Builds { cx, rebuilder, done: Vec::new() };
    let own_epoch = inputs.jobs.last().and_then(|&id| inputs.project.epoch(id).ok());
    let mut findings: Vec<Finding> = Vec::new();
    for file in files {
        // A zip rounds down to an even second.
        let packed =
            file.packed().filter(|packed| own_epoch.is_none_or(|own| ![own, own & !1].contains(packed)));
        let first = Taken { epoch: known.epoch.or(packed), ..known.clone() };
        let (mut best, ours) = match builds.compare(inputs, file, &first, &options) {
            Err(error) if first.build_path.is_some() && error.cause != Cause::Cancelled => {
                cx.events.notice(format!(
                    "building again, since it fails at the build path of the .buildinfo: {error}"
                ));
                builds.compare(inputs, file, &Taken { build_path: None, ..first }, &options)?
            }
            compared => compared?,
        };
        let mut improve = |inputs: &mut Inputs, best: &mut Finding, taken: Taken| {
            if taken == best.taken {
                return Ok(());
            }
            cx.events.notice(format!("building again, with {}", taken.lines().join(", ")));
            match builds.compare(inputs, file, &taken, &options) {
                Ok((again, _)) if again.distance() < best.distance() => *best = again,
                Err(error) if error.cause == Cause::Cancelled => return Err(error),
                Err(error) => cx.events.notice(format!("that did not work: {error}")),
                Ok(_) => {}
            }
            Ok(())
        };
        if let Some((made, ours)) =
            best.artifact.as_ref().zip(ours).filter(|_| {
                best.verdict == Likeness::Different || best.set_aside.contains(&SetAside::BuildId)
            })
        {
            let taken = best.taken.refined(&file.traces, &ours, made.action.epoch, &best.differences);
            improve(inputs, &mut best, taken)?;
        }
        // Some packers give every member one date, whatever the build's was.
        let is_in_content = |found: &Difference| {
            found.kind == Kind::Timestamp
                && ["line ", "text at", "a number"].iter().any(|start| found.what.starts_with(start))
        };
        if best.taken.epoch != known.epoch && best.differences.iter().any(is_in_content) {
            let taken = Taken { epoch: known.epoch, ..best.taken.clone() };
            improve(inputs, &mut best, taken)?;
        }
        if best.set_aside.contains(&SetAside::Times) {
            let taken = best.taken.with_times(&file.traces, &inputs.list.files);
            improve(inputs, &mut best, taken)?;
        }
        findings.push(best);
    }
    Ok(findings)
}

struct Builds<'a> {
    cx: &'a Context,
    rebuilder: Rebuilder<'a>,
    done: Vec<(Taken, Rebuilt)>,
}

impl Builds<'_> {
    /// Builds under `taken`, unless an earlier build was that or has made the very file. Gives the build's index.
    fn build<'a>(
        &mut self,
        inputs: &mut Inputs,
        file: &Foreign,
        taken: &Taken,
        options: &impl Fn() -> RebuildOptions<'a>,
    ) -> Result<usize> {
        let suits = |(old, built): &(Taken, Rebuilt)| {
            old == taken || candidates(built, file).iter().any(|made| made.sha256 == file.digest)
        };
        if let Some(index) = self.done.iter().position(suits) {
            return Ok(index);
        }
        let changeable = |job: &Job| (job.epoch, job.run.clone(), job.caches.clone(), job.env.clone());
        let written = Vec::from_iter(inputs.project.plan.jobs.iter().map(changeable));
        inputs.project.plan.jobs.iter_mut().for_each(|job| taken.apply(job));
        let built = self.rebuilder.run(inputs, options());
        for (job, old) in inputs.project.plan.jobs.iter_mut().zip(written) {
            (job.epoch, job.run, job.caches, job.env) = old;
        }
        self.done.push((taken.clone(), built?));
        Ok(self.done.len() - 1)
    }

    /// Unless the file is identical, it also gives the traces of the artifact that it is compared with.
    fn compare<'a>(
        &mut self,
        inputs: &mut Inputs,
        file: &Foreign,
        taken: &Taken,
        options: &impl Fn() -> RebuildOptions<'a>,
    ) -> Result<(Finding, Option<Traces>)> {
        let index = self.build(inputs, file, taken, options)?;
        let (store, (taken, built)) = (&self.cx.store, &self.done[index]);
        let theirs = store.blob_path(file.digest);
        let mut findings = Vec::new();
        for made in candidates(built, file) {
            let (mut found, ours) = (Finding::new(file, taken), store.blob_path(made.sha256));
            if made.sha256 == file.digest {
                found.verdict = Likeness::Identical;
            } else if let Some(set_aside) = read_whole(store, [file.digest, made.sha256])
                .and_then(|()| diff::equivalent(store, &theirs, &ours))?
            {
                (found.verdict, found.set_aside) = (Likeness::Equivalent, set_aside);
            } else {
                found.differences = diff::files(store, &theirs, &ours, &file.name)?;
            }
            findings.push(Finding { artifact: Some(made), ..found });
        }
        let best = findings.into_iter().min_by_key(Finding::distance);
        let mut found = best.unwrap_or_else(|| Finding::new(file, taken));
        let (mut ours, mut job) = (None, inputs.jobs.last().copied());
        if let Some(made) = &found.artifact {
            job = inputs.project.plan.find(made.job.as_str()).ok();
            if found.verdict != Likeness::Different {
                let given = inputs.given(self.cx, &built.receipt)?;
                found.copied =
                    given.copies(&made.job, &made.path, made.sha256, &store.blob_path(made.sha256))?;
            }
            if found.verdict != Likeness::Identical {
                ours = Some(Traces::of(store, &store.blob_path(made.sha256))?);
            }
        }
        if let Some(id) = job.filter(|_| found.verdict != Likeness::Identical) {
            let lock = inputs.project.lock(id)?;
            let path = definition_file::path_of(&lock)?.unwrap_or_else(|| lock.path().to_owned());
            let definition = Some(from_here(&path).to_string_lossy())
                .filter(|_| !inputs.project.plan.jobs[id].has_wheel_lock());
            found.closer = file
                .traces
                .tools
                .closer(ours.as_ref().map_or(&Tools::default(), |ours| &ours.tools), definition.as_deref());
        }
        Ok((found, ours))
    }
}

/// Fails unless the cache's copies are what their names say.
fn read_whole(store: &Store, digests: [Digest; 2]) -> Result<()> {
    digests.into_iter().try_for_each(|digest| store.copy_blob(digest, std::io::sink()))
}

impl Finding {
    /// Less is closer.
    fn distance(&self) -> impl Ord + use<> {
        let count = |kinds: &[Kind]| {
            self.differences.iter().filter(|found| !found.secondary && kinds.contains(&found.kind)).count()
        };
        (
            self.verdict,
            self.artifact.is_none(),
            self.set_aside.len(),
            count(&[Kind::Content]),
            count(&Kind::ALL),
        )
    }

    fn new(file: &Foreign, taken: &Taken) -> Self {
        Self {
            file: file.shown.clone(),
            sha256: file.digest,
            verdict: Likeness::Different,
            artifact: None,
            taken: taken.clone(),
            set_aside: BTreeSet::new(),
            copied: Vec::new(),
            differences: Vec::new(),
            closer: Vec::new(),
        }
    }
}

/// The outputs that `file` may be: those of its name, or else of its bytes, or else of the nearest name of its sort.
/// Each is there as its step wrote it, and as it was normalised.
fn candidates(built: &Rebuilt, file: &Foreign) -> Vec<Made> {
    let mut by_name: HashMap<&str, Vec<_>> = HashMap::new();
    // Other people publish a pure wheel as the back end made it.
    let is_product = |job: &&ReceiptJob| job.is_published() || job.name.names().next() == Some(wheels::BUILD);
    for job in built.receipt.jobs.iter().filter(is_product) {
        for (path, Blob { digest, .. }) in
            job.made().iter().filter_map(|made| Some((&made.path, made.leaf.blob()?)))
        {
            let written = built.written.get(path).copied();
            let forms =
                written.map(|written| (written, false)).into_iter().chain([(digest, written.is_some())]);
            by_name.entry(path.last_name()).or_default().extend(forms.map(|form| (job, path, form)));
        }
    }
    // A library's ending is a part of its version.
    let sort = |name: &str| {
        name.rsplit_once('.').map(|(_, ending)| ending.replace(|c: char| c.is_ascii_digit(), ""))
    };
    let rank = |name: &&str| {
        let has_bytes = by_name[name].iter().any(|(.., (digest, _))| *digest == file.digest);
        (
            *name != file.name,
            !has_bytes,
            sort(name) != sort(&file.name),
            strsim::levenshtein(name, &file.name),
            name.to_string(),
        )
    };
    let fits = |name: &&str| by_name.len() == 1 || !matches!(rank(name), (true, true, true, ..));
    let chosen = by_name.keys().copied().min_by_key(rank).filter(fits);
    let made =
        chosen.into_iter().flat_map(|name| &by_name[name]).map(|&(job, path, (sha256, normalized))| Made {
            path: path.clone(),
            sha256,
            normalized,
            job: job.name.clone(),
            action: job.action.clone(),
        });
    made.collect()
}
