//! Choosing the files that each toolchain's Python needs: by a lock's own list, or with that Python's pip.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::asked::Asked;
use super::distribution::{self, is_wheel};
use crate::base::{Blob, Digest, Error, Result};
use crate::dependencies::kind::Locking;
use crate::dependencies::scope::Scope;
use crate::model::JobId;
use crate::model::dependencies::Package;
use crate::sandbox::Exit;
use crate::source::requirements::{self, Address, LockedFile, Requirement, Requirements, wheel_rank};
use crate::toolchain::assemble::runner::Output;
use crate::toolchain::assemble::{pypi, rootfs};
use crate::toolchain::resolve::pip::{self, Pip};

/// The setting that identifies the toolchains that the files were chosen for.
const TOOLCHAINS: &str = "toolchains";
/// The detail that identifies the indexes and options of the requirements file that chose a pin, if it has any.
const INDEXES: &str = "indexes";
const DOWNLOAD: &str = r#"pip download "$@" -d files -c /in/files/constraints -r /in/files/wanted"#;

/// Each file's name, with its content.
type Chosen = Vec<(String, Blob)>;

pub fn all(scope: &Scope<'_>, locking: &Locking<'_>, all: &[Asked]) -> Result<Vec<Package>> {
    let jobs = all.iter().map(|asked| toolchains(scope, asked)).collect::<Result<Vec<_>>>()?;
    let id =
        Digest::of_json(&Vec::from_iter(jobs.iter().map(|jobs| Vec::from_iter(jobs.keys())))).to_string();
    if locking.settings.lock().insert(TOOLCHAINS.to_owned(), id.clone()) == Some(id) {
        return Ok(locking.previous.to_vec());
    }
    let mut pins = BTreeMap::<String, Package>::new();
    for (asked, jobs) in all.iter().zip(jobs) {
        let _task = scope.cx.events.task(format!("choosing the packages of {}", asked.path), None);
        let mut has_python = false;
        for job in jobs.into_values() {
            let runner = scope.runner(job)?;
            let Some(pip) = Pip::find(&runner, &asked.named)? else { continue };
            let choice = Choice { scope, asked, job, pip, previous: locking.previous };
            for (name, blob) in choice.make()? {
                let mut pin = distribution::pin(&name, blob)?;
                pin.details.extend(indexes(&asked.named).map(|id| (INDEXES.to_owned(), id)));
                if pins.entry(name.clone()).or_insert(pin).file() != Some(blob) {
                    let message = format!("`{}` gives another {name} than the other files do", asked.path);
                    return Err(Error::input(message).hint("take that package from one index"));
                }
            }
            has_python = true;
        }
        if !has_python {
            return Err(pypi::no_pip().at(scope.entries[0].place.clone()));
        }
    }
    Ok(pins.into_values().collect())
}

/// One job for each toolchain of those whose inputs have the file; if none has it, of all.
fn toolchains(scope: &Scope<'_>, asked: &Asked) -> Result<BTreeMap<Digest, JobId>> {
    let (mut seeing, mut others) = (Vec::new(), Vec::new());
    for job in scope.jobs() {
        if scope.sees(job, asked.path.as_str())? { &mut seeing } else { &mut others }.push(job);
    }
    let jobs = if seeing.is_empty() { others } else { seeing };
    jobs.into_iter().rev().map(|job| Ok((scope.project.lock(job)?.content().files_id(), job))).collect()
}

fn indexes(named: &Requirements) -> Option<String> {
    let Requirements { index, extra_indexes, find_links, no_index, options, .. } = named;
    (named.names_indexes() || *no_index || !options.is_empty())
        .then(|| Digest::of_json(&(index, extra_indexes, find_links, no_index, options)).to_string())
}

/// The work for one file and one Python.
struct Choice<'a> {
    scope: &'a Scope<'a>,
    asked: &'a Asked,
    job: JobId,
    pip: Pip<'a>,
    previous: &'a [Package],
}

impl Choice<'_> {
    fn make(&self) -> Result<Chosen> {
        let named = &self.asked.named;
        let mut chosen = [self.locked()?, self.download(&named.wanted, &named.constraints)?].concat();
        let (mut waiting, mut done, mut opened) = (self.asked.to_build.clone(), BTreeSet::new(), 0);
        loop {
            for (name, blob) in chosen[opened..].iter().filter(|(name, _)| !is_wheel(name)) {
                waiting.push(distribution::build_requirements(&self.scope.cx.store, name, *blob)?);
            }
            opened = chosen.len();
            let Some(list) = waiting.pop() else { break };
            if done.insert(String::from_iter(list.iter().map(Requirement::line))) {
                chosen.extend(self.download(&list, &[])?);
            }
        }
        let own = self.own_files();
        chosen.retain(|(name, _)| !own.iter().any(|path| path.ends_with(name) || path.join(name).is_file()));
        Ok(chosen)
    }

    /// The files and folders of packages that lie in the checkout. A step reads those from its source, so that
    /// it never gets an older copy.
    fn own_files(&self) -> Vec<PathBuf> {
        let named = &self.asked.named;
        let packages = named.graphs.iter().flat_map(|graph| &graph.packages);
        let locked = packages.filter_map(|package| Some(&package.file_for(&self.pip.tags).ok()??.address));
        let local = |address: &Address| {
            address.url().ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()?.canonicalize().ok()
        };
        let paths = named.find_links.iter().chain(locked).filter_map(local);
        paths.filter(|path| path.starts_with(&self.scope.project.root)).collect()
    }

    /// A package that cannot be had is an error, unless only an extra or another group needs it.
    fn locked(&self) -> Result<Chosen> {
        let (usual, sources) = (self.pip.locked(requirements::Scope::Default)?, self.pip.sources());
        let mut files = Vec::<(&str, &LockedFile)>::new();
        for package in
            self.pip.locked(requirements::Scope::Everything)?.into_iter().filter(|one| !one.is_local())
        {
            let unfit = || self.unmet(&format!("`{}` has no file", package.name)).at(package.place.clone());
            match package.file_for(&self.pip.tags).and_then(|file| file.ok_or_else(unfit)) {
                Ok(file) => files.push((&package.name, file)),
                Err(error) if usual.iter().any(|one| std::ptr::eq(*one, package)) => return Err(error),
                Err(error) => self.scope.cx.events.notice(format!("{}; it is left out", error.message)),
            }
        }
        self.scope.each(&files, |(project, file)| Ok((file.name.clone(), sources.pin(project, file)?)))
    }

    /// It gives up the previous pins only if they do not fit: first those of `wanted` itself, and then all.
    fn download(&self, wanted: &[Requirement], constraints: &[Requirement]) -> Result<Chosen> {
        let Some(first) = wanted.first() else { return Ok(Vec::new()) };
        self.scope.need_network(&first.name)?;
        let mut kept = self.kept(wanted.iter().chain(constraints));
        let mut output = self.run(wanted, constraints, &kept)?;
        for keeps_others in [true, false] {
            let before = kept.len();
            kept.retain(|pin| {
                keeps_others && wanted.iter().chain(constraints).all(|one| one.name != pin.name)
            });
            if output.exit != Exit::Code(0) && kept.len() < before {
                output = self.run(wanted, constraints, &kept)?;
            }
        }
        let unmet = self.unmet("pip cannot meet these requirements");
        let output =
            output.success_or(|output| pip::failure(output, unmet, &Vec::from_iter(pip::lines(wanted))))?;
        let store = |name: String| {
            let blob = self.scope.cx.store.put(output.files.open_file(format!("files/{name}"))?)?;
            Ok((name, blob))
        };
        rootfs::list(&output.files, "files")?.into_iter().map(store).collect()
    }

    /// The previous pins that fit this Python and the lines, for each project that has just one such.
    fn kept<'r>(&self, lines: impl Iterator<Item = &'r Requirement> + Clone) -> Vec<&Package> {
        let indexes = indexes(&self.asked.named);
        let fits = |pin: &&Package| {
            let Ok((name, blob)) = distribution::file(pin) else { return false };
            let allows = |line: &Requirement| {
                line.exact_version().is_none_or(|version| version == pin.version)
                    && (line.hashes.is_empty() || line.hashes.contains(&blob.digest.to_string()))
            };
            (!is_wheel(name) || self.pip.tags.is_empty() || wheel_rank(name, &self.pip.tags).is_some())
                && pin.detail(INDEXES) == indexes.as_deref()
                && lines.clone().filter(|line| line.name == pin.name && self.pip.applies(line)).all(allows)
        };
        let fitting = Vec::from_iter(self.previous.iter().filter(fits));
        let projects = fitting.chunk_by(|a, b| a.name == b.name);
        projects
            .filter(|pins| pins.iter().all(|pin| pin.version == pins[0].version))
            .map(|pins| pins[0])
            .collect()
    }

    fn run(&self, wanted: &[Requirement], constraints: &[Requirement], kept: &[&Package]) -> Result<Output> {
        let (store, (mut command, files)) = (&self.scope.cx.store, self.pip.script(DOWNLOAD)?);
        // The latest release often has no wheel for an old C library, and would have to be compiled.
        command.env("PIP_PREFER_BINARY", "1");
        let mut lines = String::from_iter(constraints.iter().map(Requirement::line));
        for pin in kept {
            let (name, blob) = distribution::file(pin)?;
            // A wheel may serve this Python where another had only the source.
            let is_at_hand = is_wheel(name) && store.has(blob);
            if is_at_hand {
                store.copy_blob(blob.digest, files.create_file(name, 0o644)?)?;
            }
            lines += &self.pip.keep(&pin.name, &pin.version, is_at_hand.then_some(name));
        }
        files.write("constraints", lines, 0o644)?;
        files.write("wanted", String::from_iter(wanted.iter().map(Requirement::line)), 0o644)?;
        command.run()
    }

    fn unmet(&self, what: &str) -> Error {
        let step = &self.scope.project.plan.jobs[self.job].step;
        Error::input(format!("{what} for the Python of step `{step}`")).hint(format!(
            "if that step does not install them, leave `{}` out of its `inputs`",
            self.asked.path
        ))
    }
}
