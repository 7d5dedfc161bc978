//! Making the locks behind the manifest's `[wheels]`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::base::{Cause, Digest, Document, Error, IoContext, Result, entries, from_here};
use crate::build::Trials;
use crate::build::exec::Local;
use crate::dependencies::{Steps, Trial};
use crate::model::lock::Content;
use crate::model::wheels::{Asked, LOCKS_FOLDER, WheelsPin};
use crate::model::{Definition, Lock};
use crate::recipes::wheels::toolchains::{self, Wanted};
use crate::recipes::wheels::{Variant, steps, variants};
use crate::sandbox::RuntimeKind;
use crate::source::{Project, project};
use crate::store::Context;
use crate::toolchain::resolve::{self, Channels, Request};

/// A back end may name more requirements once it has the first.
const MOST_ROUNDS: usize = 4;

pub struct Locker<'a> {
    pub cx: &'a Context,
    pub runtime: Option<RuntimeKind>,
    pub local: &'a Local,
    /// Keep no pin of the locks that are there.
    pub update: bool,
    /// Writes a lock that is new or has changed.
    pub write: &'a dyn Fn(&Lock) -> Result<()>,
}

/// The locks of one run.
struct Locks<'a> {
    locker: &'a Locker<'a>,
    root: &'a Path,
    channels: Channels,
    made: BTreeMap<String, Lock>,
}

impl Locker<'_> {
    /// Gives `project` a pin for its table, in place of the one that it has. Its sources must be pinned.
    pub fn pin(&self, project: &mut Project) -> Result<()> {
        let old = project.pins.wheels.take();
        let root = project.root.clone();
        let (manifest, plan) = project::plan(&root, &project.options(), None)?;
        let Some(wheels) = manifest.body.wheels.as_ref().map(toml::Spanned::get_ref) else {
            return Ok(());
        };
        let found = toolchains::Project::read(&project::checkout(&root)?, &manifest, wheels, &plan)?;
        let (request, variants) = (toolchains::request(&root, &manifest, wheels)?, variants(&plan));
        let kept = |variant: &Variant<'_>| old.as_ref()?.asked.get(variant.name()).cloned();
        let mut asked = Vec::from_iter(variants.iter().map(|variant| kept(variant).unwrap_or_default()));
        if old.as_ref().is_none_or(|old| old.request != request || self.update) {
            asked.iter_mut().for_each(|asked| asked.build.clear());
        }
        let packages = || found.recipes().filter_map(|recipe| recipe.package.as_ref());
        let mut pin = WheelsPin {
            request,
            dependencies: Vec::from_iter(BTreeSet::from_iter(
                found.recipes().flat_map(|recipe| recipe.dependencies.clone()),
            )),
            git: found.recipes().any(|recipe| recipe.git),
            awaits_commit: packages().any(|package| package.awaits_commit),
            calls_nvcc: packages().any(|package| package.calls_nvcc),
            toolchains: BTreeMap::new(),
            asked: BTreeMap::new(),
        };

        let mut locks =
            Locks { locker: self, root: &root, channels: Channels::default(), made: BTreeMap::new() };
        let mut changing = Vec::new();
        for (variant, asked) in variants.iter().zip(&asked) {
            let all = [Some(found.build(variant, asked)?), found.test(variant, asked)?];
            for wanted in all.iter().flatten().filter(|wanted| locks.current(wanted).is_none()) {
                locks.check_packages(wanted).map_err(|error| about(variant, error))?;
                changing.push(variant);
            }
        }
        changing.dedup_by_key(|variant| variant.name());
        let repair = locks.make(&found.repair(), None)?;
        changing.into_iter().try_for_each(|variant| self.check_offered(&found, variant, &repair))?;

        // A wheel that one toolchain has pinned is not downloaded again for the next.
        let mut alike = BTreeMap::new();
        for (variant, mut asked) in variants.iter().zip(asked) {
            let kind = (variant.cuda(), Vec::from_iter(variant.requires()));
            for round in 1.. {
                let lock = locks.make(&found.build(variant, &asked)?, alike.get(&kind));
                alike.insert(kind.clone(), lock.map_err(|error| about(variant, error))?);
                project.replan(pin.clone())?;
                let Some(more) = self.ask(project, variant, wheels.test.is_some())? else { break };
                if more.build.is_empty() {
                    asked.run = more.run;
                    break;
                }
                if round == MOST_ROUNDS || more.build.is_subset(&asked.build) {
                    let names = Vec::from_iter(more.build).join(", ");
                    return Err(variant
                        .impossible(&[], format!("the toolchain does not meet its back end's {names}")));
                }
                asked.build.extend(more.build);
            }
            if let Some(test) = found.test(variant, &asked)? {
                let is_native = test.definition.foreign.is_empty();
                locks
                    .make(&test, alike.get(&kind).filter(|_| is_native))
                    .map_err(|error| about(variant, error))?;
            }
            pin.asked.extend((asked != Asked::default()).then(|| (variant.name().to_owned(), asked)));
        }
        let hash = |lock: &Lock| Digest::of_json(&lock.content().definition);
        pin.toolchains.extend(locks.made.iter().map(|(name, lock)| (name.clone(), hash(lock))));
        old.map_or(Ok(()), |old| remove_unused(&root, &old, &pin))?;
        project.replan(pin)
    }

    /// Refuses a variant if an index has no wheel of one of its axes. It reads only the indexes' pages.
    fn check_offered(
        &self,
        found: &toolchains::Project<'_>,
        variant: &Variant<'_>,
        with_pip: &Lock,
    ) -> Result<()> {
        for (name, version) in variant.requires().filter(|_| !self.cx.offline) {
            let index = found.index(variant, name)?;
            let address = index.as_ref().map(|index| (&index.get_ref()[..], variant.job.place.clone()));
            let files = resolve::offered(self.cx, self.local.choice(), with_pip, name, address)?;
            if !files.iter().any(|file| variant.can_install(file, version)) {
                let (from, other) =
                    index.map_or(("pip's index".to_owned(), ""), |index| (index.into_inner(), "cuda"));
                let why = format!("{from} has no wheel of {name} {version} for Python {}", variant.python());
                return Err(variant.impossible(&["python", name, other], why));
            }
        }
        Ok(())
    }

    /// What the back end says in the job's sandbox. `None` if it fails, as when it reads the outputs of `needs`.
    fn ask(&self, project: &Project, variant: &Variant<'_>, has_test: bool) -> Result<Option<Asked>> {
        let job = project.plan.find(variant.job.name.as_str())?;
        let script = steps::asking(&project.plan.jobs[job].run, Trial::REPORT, has_test);
        let trial =
            Trial { job, pins: BTreeMap::new(), script: Some(&script), env: BTreeMap::new(), network: false };
        let _task = self.cx.events.task(format!("asking the back end what {} needs", variant.name()), None);
        let result = match (Trials { cx: self.cx, project, runtime: self.runtime, local: self.local })
            .try_out(&trial)
        {
            Err(error) if self.cx.offline && error.cause == Cause::Unavailable => return Ok(None),
            result => result?,
        };
        let asked = serde_json::from_str(&result.report).ok().filter(|_| result.succeeded);
        if asked.is_none() {
            let (name, log) = (variant.name(), result.log);
            self.cx.events.warning(format!("the back end cannot say what `{name}` needs, so only what the project declares is pinned:{log}"));
        }
        Ok(asked)
    }
}

/// Points an error in a definition that no file holds at the table.
fn about(variant: &Variant<'_>, mut error: Error) -> Error {
    error.hints.retain(|hint| !hint.contains("[conda]") && !hint.contains("[virtual]"));
    error.within(format_args!("the wheel `{}`", variant.name())).at(variant.job.place.clone())
}

impl Locks<'_> {
    /// What is at the lock's path, whether or not it fits.
    fn previous(&self, wanted: &Wanted) -> Option<Content> {
        let on_disk = || Content::parse(&Document::read(&self.root.join(&wanted.lock)).ok()?).ok();
        let made = self.made.get(&wanted.lock).map(|lock| lock.content().clone());
        made.or_else(|| on_disk().filter(|_| !self.locker.update))
    }

    /// The lock, if it needs no change.
    fn current(&self, wanted: &Wanted) -> Option<Lock> {
        let is_same = |old: &Content| Digest::of_json(&old.definition) == Digest::of_json(&wanted.definition);
        self.previous(wanted).filter(is_same)?;
        project::read_lock(&self.root.join(&wanted.lock)).ok()
    }

    fn with_request<T>(
        &self,
        wanted: &Wanted,
        alike: Option<&Lock>,
        work: impl FnOnce(Request<'_>) -> Result<T>,
    ) -> Result<T> {
        let text = toml::to_string_pretty(&wanted.definition).expect("a definition has string keys");
        let document = Document::new(&format!("the definition of {}", wanted.lock), &text);
        let (output, previous) = (self.root.join(&wanted.lock), self.previous(wanted));
        work(Request {
            definition: Definition::parse(&document)?,
            document: &document,
            dir: &self.root.join(LOCKS_FOLDER),
            output: &output,
            previous: previous.as_ref().or(alike.map(Lock::content)),
            recheck: false,
            channels: &self.channels,
        })
    }

    fn check_packages(&self, wanted: &Wanted) -> Result<()> {
        let Locker { cx, local, .. } = self.locker;
        self.with_request(wanted, None, |request| resolve::check_solvable(cx, local.choice(), &request))
    }

    /// A new lock starts from the pins of `alike`.
    fn make(&mut self, wanted: &Wanted, alike: Option<&Lock>) -> Result<Lock> {
        let Locker { cx, local, write, .. } = self.locker;
        let lock = match self.current(wanted) {
            Some(lock) => lock,
            None => {
                let folder = self.root.join(LOCKS_FOLDER);
                std::fs::create_dir_all(&folder).cannot_input("create", &folder)?;
                let lock = self
                    .with_request(wanted, alike, |request| resolve::toolchain(cx, local.choice(), request))?;
                write(&lock).map(|()| lock)?
            }
        };
        self.made.insert(wanted.lock.clone(), lock.clone());
        Ok(lock)
    }
}

/// Removes the locks that `old` had and `new` has not.
fn remove_unused(root: &Path, old: &WheelsPin, new: &WheelsPin) -> Result<()> {
    for path in entries(&root.join(LOCKS_FOLDER)) {
        let name = format!("{LOCKS_FOLDER}{}", path.file_name().unwrap_or_default().display());
        if old.toolchains.contains_key(&name) && !new.toolchains.contains_key(&name) {
            std::fs::remove_file(&path).cannot_input("remove", from_here(&path))?;
        }
    }
    Ok(())
}
