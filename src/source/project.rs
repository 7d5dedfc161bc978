//! A manifest on disk, with its plan, its locks and each job's input patterns.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use super::work_tree::{Lookup, WorkTree};
use crate::base::{Digest, Document, Error, IoContext, Pattern, Patterns, RelPath, Result, entries, secret};
use crate::model::manifest::Name;
use crate::model::plan::Source;
use crate::model::project_lock::{self, Request};
use crate::model::wheels::WheelsPin;
use crate::model::{
    Action, Env, Epoch, GitInfo, Job, JobId, Lock, Manifest, Plan, ProjectLock, Tree, TreeId, contract,
    manifest,
};
use crate::recipes::{Checkout, wheels};

pub const LOCKS_FOLDER: &str = "lockfiles";
const GIT_VARIABLES: [&str; 2] = ["GIT_COMMIT", "GIT_DESCRIBE"];

pub struct Project {
    /// The manifest's folder, with no symlink in it.
    pub root: PathBuf,
    manifest: Manifest,
    pub plan: Plan,
    pub pins: ProjectLock,
    /// The values of `GIT_VARIABLES` for the project's own repository, found on first use.
    git: Mutex<Option<Result<[String; 2]>>>,
    /// One that was started before the project was read, for its first scan.
    early_lookup: Mutex<Option<Lookup>>,
    /// The values that a receipt gives in their place.
    recalled_git: OnceLock<[String; 2]>,
    /// The time of the project's commit, found on first use.
    commit_time: Mutex<Option<Result<u64>>>,
    /// The time that a receipt gives in its place.
    pub recalled_commit_time: Option<u64>,
    /// What a bundle holds for the steps with `git = true`; see `Sources::repositories`.
    pub bundled_repositories: Option<Arc<Tree>>,
    /// The folder that stands in for each source that `--source` names. The paths hold no symlink.
    pub local_sources: BTreeMap<String, PathBuf>,
    /// A pin that cannot be checked is an error, even if its files are in the cache.
    pub is_audited: bool,
    /// The sources whose pins need no further check.
    settled_pins: Mutex<HashSet<String>>,
    /// The lock that replaces the manifest's default.
    chosen: Option<Arc<Lock>>,
    /// The locks that a receipt says some jobs had.
    recalled: HashMap<JobId, Arc<Lock>>,
    /// Each lock that the manifest names, read on first use.
    named: HashMap<String, NamedLock>,
}

struct NamedLock {
    path: Option<PathBuf>,
    lock: OnceLock<Result<Arc<Lock>>>,
}

impl NamedLock {
    /// `None` if there is no such file.
    fn read(&self) -> Option<Result<Arc<Lock>>> {
        let path = self.path.as_ref()?;
        Some(self.lock.get_or_init(|| read_lock(path).map(Arc::new)).clone())
    }
}

/// The folder of the manifest that governs the current folder.
pub fn find_root() -> Result<PathBuf> {
    let here = std::env::current_dir().cannot_input("find", "the current folder")?;
    let root = here.ancestors().find(|dir| dir.join(manifest::FILE).exists());
    root.map(Path::to_owned).ok_or_else(|| {
        Error::input(format!("there is no {} in {} or above it", manifest::FILE, here.display()))
            .hint("`hermetic init` writes one")
    })
}

pub fn read_manifest(root: &Path) -> Result<Manifest> {
    Manifest::parse(Document::read(&root.join(manifest::FILE))?)
}

/// The manifest, with the steps that its `[wheels]` stands for, and its jobs.
pub fn plan(root: &Path, set: &[(String, String)], pin: Option<&WheelsPin>) -> Result<(Manifest, Plan)> {
    let mut manifest = read_manifest(root)?;
    wheels::steps::expand(&mut manifest, pin)?;
    Plan::new(&manifest, set).map(|plan| (manifest, plan))
}

/// The project's files, for a recipe to read.
pub fn checkout(root: &Path) -> Result<Checkout> {
    Ok(Checkout::new(root, super::snapshot::paths(root)?, has_commit(root)?))
}

fn has_commit(root: &Path) -> Result<bool> {
    Ok(WorkTree::owning(root)?.is_some_and(|(tree, ..)| tree.describe().is_ok()))
}

pub fn read_lock(path: &Path) -> Result<Lock> {
    Lock::parse(path, &Document::read(path)?)
}

/// A project with no `hermetic.lock` pins nothing.
pub fn read_pins(root: &Path) -> Result<ProjectLock> {
    let path = root.join(project_lock::FILE);
    if path.exists() { ProjectLock::parse(&Document::read(&path)?) } else { Ok(ProjectLock::empty()) }
}

/// Reads the lock that a command line names.
pub fn chosen_lock(root: &Path, name: &str) -> Result<Lock> {
    let path = find_lock(root, name, Path::new(".")).or_else(|| find_lock(root, name, root));
    read_lock(&path.ok_or_else(|| no_such_lock(root, name))?)
}

/// Every `*.lock` beside the manifest or in a folder where a lock's name is looked up.
pub fn locks_at_hand(root: &Path) -> Vec<PathBuf> {
    let folders = std::iter::once(root.to_owned()).chain(lock_folders(root));
    let files = folders.flat_map(|folder| entries(&folder));
    files.filter(|path| path.extension().is_some_and(|extension| extension == "lock")).collect()
}

fn lock_folders(root: &Path) -> impl Iterator<Item = PathBuf> {
    root.ancestors().map(|dir| dir.join(LOCKS_FOLDER))
}

pub(super) fn find_lock(root: &Path, name: &str, base: &Path) -> Option<PathBuf> {
    let folders = std::iter::once(base.to_owned()).chain(lock_folders(root));
    folders
        .flat_map(|folder| [folder.join(name), folder.join(format!("{name}.lock"))])
        .find(|path| path.is_file() && (path.extension().is_some() || name.contains('/')))
}

/// For a lock that is not there: a definition in one of its usual places, and where the lock belongs.
pub(super) fn unlocked_definition(root: &Path, name: &str) -> Option<(PathBuf, PathBuf)> {
    let file = format!("{}.lock", name.strip_suffix(".lock").unwrap_or(name));
    let mut locks =
        std::iter::once(root.to_owned()).chain(lock_folders(root)).map(|folder| folder.join(&file));
    locks.find_map(|lock| {
        Some((super::definition_file::usual_places(&lock).find(|path| path.is_file())?, lock))
    })
}

fn no_such_lock(root: &Path, name: &str) -> Error {
    if let Some((definition, _)) = unlocked_definition(root, name) {
        let definition = crate::base::from_here(&definition).display();
        return Error::input(format!("the toolchain {definition} is not locked yet"))
            .hint("run `hermetic lock`");
    }
    let at_hand = locks_at_hand(root);
    let error = Error::input(format!("cannot find the lock `{name}`"))
        .suggest(name, at_hand.iter().filter_map(|path| path.file_name()?.to_str()))
        .hint("it was tried as a path, then in `lockfiles/` beside the manifest and in each folder above");
    let stem = name.strip_suffix(".lock").unwrap_or(name);
    match crate::model::shipped_locks::text(stem) {
        Ok(_) => error.hint(format!("hermetic ships it: `hermetic init --lock {stem}` copies it here")),
        Err(_) => error,
    }
}

fn named_locks(root: &Path, plan: &Plan) -> HashMap<String, NamedLock> {
    let mut named = HashMap::new();
    for lock in plan.jobs.iter().filter_map(|job| job.lock.as_ref()) {
        let locate = || NamedLock { path: find_lock(root, &lock.name, root), lock: OnceLock::new() };
        named.entry(lock.name.clone()).or_insert_with(locate);
    }
    named
}

impl Project {
    /// `set` holds the options that the user chose, and `chosen` replaces the default lock.
    pub fn open(root: &Path, set: &[(String, String)], chosen: Option<Lock>) -> Result<Self> {
        Self::with_pins(root, set, chosen, read_pins(root)?)
    }

    /// Like `open`, with `pins` in place of the project's `hermetic.lock`.
    pub fn with_pins(
        root: &Path,
        set: &[(String, String)],
        chosen: Option<Lock>,
        pins: ProjectLock,
    ) -> Result<Self> {
        let root = root.canonicalize().cannot_input("open", root)?;
        let (manifest, plan) = plan(&root, set, pins.wheels.as_ref())?;
        let named = named_locks(&root, &plan);
        Ok(Self {
            root,
            manifest,
            plan,
            pins,
            git: Mutex::default(),
            early_lookup: Mutex::default(),
            recalled_git: OnceLock::new(),
            commit_time: Mutex::default(),
            recalled_commit_time: None,
            bundled_repositories: None,
            local_sources: BTreeMap::new(),
            is_audited: false,
            settled_pins: Mutex::default(),
            chosen: chosen.map(Arc::new),
            recalled: HashMap::new(),
            named,
        })
    }

    pub fn options(&self) -> Vec<(String, String)> {
        Vec::from_iter(self.plan.options.clone())
    }

    /// The options that are not at their defaults.
    pub fn chosen_options(&self) -> BTreeMap<String, String> {
        let is_default = |name: &str, value: &String| {
            self.manifest.body.options.get(name).is_some_and(|setting| setting.default.0 == *value)
        };
        self.plan.options.clone().into_iter().filter(|(name, value)| !is_default(name, value)).collect()
    }

    /// Whether the job's lock is the one that the manifest names.
    pub fn has_named_lock(&self, id: JobId) -> bool {
        let named = self.plan.jobs[id].lock.as_ref().and_then(|lock| self.named[&lock.name].read()?.ok());
        named.zip(self.lock(id).ok()).is_some_and(|(named, used)| named.id() == used.id())
    }

    /// Takes another pin for `[wheels]`, and reads the locks again.
    pub fn replan(&mut self, pin: WheelsPin) -> Result<()> {
        (self.manifest, self.plan) = plan(&self.root, &self.options(), Some(&pin))?;
        (self.named, self.pins.wheels) = (named_locks(&self.root, &self.plan), Some(pin));
        Ok(())
    }

    pub fn with_lookup(self, started: Lookup) -> Self {
        Self { early_lookup: Mutex::new(Some(started)), ..self }
    }

    /// Puts `folder` in the place of the pinned source `name`.
    pub fn use_local_source(&mut self, name: &str, folder: &Path) -> Result<()> {
        let Some(source) = self.plan.sources.iter().find(|source| source.name == name) else {
            let known = self.plan.sources.iter().map(|source| source.name.as_str());
            return Err(Error::input(format!("the manifest has no source `{name}`")).suggest(name, known));
        };
        if matches!(source.request, Request::File { unpack: false, .. }) {
            let message = format!("the source `{name}` is one file, so no folder can take its place");
            return Err(Error::input(message).at(source.place.clone()));
        }
        let real =
            std::fs::read_dir(folder).and_then(|_| folder.canonicalize()).cannot_input("open", folder)?;
        match self.local_sources.insert(name.to_owned(), real) {
            Some(_) => Err(Error::input(format!("the source `{name}` is given twice"))),
            None => Ok(()),
        }
    }

    /// The git work tree that the project is in.
    pub fn work_tree(&self) -> Lookup {
        self.early_lookup.lock().take().unwrap_or_else(|| Lookup::start(self.root.clone()))
    }

    /// Whether its files came out of a bundle.
    pub fn is_bundled(&self) -> bool {
        self.bundled_repositories.is_some()
    }

    /// Names this checkout in the cache's `local` area.
    pub fn id(&self) -> Digest {
        Digest::of(self.root.as_os_str().as_encoded_bytes())
    }

    /// Fails unless `pins` has exactly the manifest's sources, and no job that has lost its network.
    pub fn check_pins(&self) -> Result<()> {
        for source in &self.plan.sources {
            let why = match self.pins.source.get(&source.name) {
                None => "is not pinned",
                Some(pin) if pin.request != source.request => "has changed since it was pinned",
                Some(pin) if pin.describe.is_none() && self.plan.describes(&source.name) => {
                    "was pinned without its description"
                }
                Some(pin) => {
                    pin.check().map_err(|error| error.within(format_args!("source `{}`", source.name)))?;
                    continue;
                }
            };
            return Err(project_lock::stale(format_args!("the source `{}` {why}", source.name))
                .at(source.place.clone()));
        }
        let sources = self
            .pins
            .source
            .keys()
            .filter(|&name| self.plan.sources.iter().all(|source| source.name != *name));
        let online: HashSet<_> =
            self.plan.jobs.iter().filter(|job| job.network).map(|job| &job.name).collect();
        let jobs = self.pins.job.keys().filter(|name| !online.contains(name)).map(|name| name.as_str());
        match sources.map(String::as_str).chain(jobs).next() {
            Some(name) => Err(project_lock::stale(format_args!(
                "it pins `{name}`, which the manifest no longer asks for"
            ))),
            None => Ok(()),
        }
    }

    /// The job's own variables, with those that `git-info` asks for. Call `check_pins` first.
    pub fn env(&self, id: JobId) -> Result<Env> {
        let job = &self.plan.jobs[id];
        let own = || {
            let tree = self.own_work_tree()?;
            Ok([tree.commit()?, tree.describe()?])
        };
        let values = match &job.git_info {
            GitInfo::Nobody => return Ok(job.env.clone()),
            GitInfo::Project => (self.recalled_git.get().cloned())
                .map_or_else(|| self.git.lock().get_or_insert_with(own).clone(), Ok)
                .map_err(|error| error.within(format_args!("step `{}` asks for `git-info`", job.step)))?,
            GitInfo::Source(name) if self.local_sources.contains_key(name) => {
                let tree = WorkTree::exactly_at(&self.local_sources[name], "`git-info`");
                tree.and_then(|tree| Ok([tree.commit()?, tree.describe()?]))
                    .map_err(|error| error.within(format_args!("--source {name}")))?
            }
            GitInfo::Source(name) => [&self.pins.source[name].commit, &self.pins.source[name].describe]
                .map(|text| text.clone().unwrap_or_default()),
        };
        Ok(job
            .env
            .clone()
            .into_iter()
            .chain(GIT_VARIABLES.map(str::to_owned).into_iter().zip(values))
            .collect())
    }

    pub(super) fn own_work_tree(&self) -> Result<WorkTree> {
        WorkTree::around(&self.root).ok_or_else(|| Error::input("the project is not in a git work tree"))
    }

    pub fn epoch(&self, id: JobId) -> Result<u64> {
        let own = || {
            let time = self.own_work_tree()?.commit_time()?;
            let unfit = || Error::input("the commit's time is not one that archives can hold");
            contract::EPOCHS.contains(&time).then_some(time).ok_or_else(unfit)
        };
        match (self.plan.jobs[id].epoch, self.recalled_commit_time) {
            (Epoch::Seconds(time), _) | (Epoch::Commit, Some(time)) => Ok(time),
            (Epoch::Commit, None) => {
                self.commit_time.lock().get_or_insert_with(own).clone().map_err(|error| {
                    error
                        .within("the manifest has `epoch = \"commit\"`")
                        .hint("give `epoch` a date, such as \"2026-12-01\"")
                })
            }
        }
    }

    /// The job's action, given the tree at `/src` and the trees that its needs made. It has no mounts yet.
    pub fn action(&self, id: JobId, source: TreeId, needs: BTreeMap<RelPath, TreeId>) -> Result<Action> {
        let job = &self.plan.jobs[id];
        Ok(Action {
            version: Action::VERSION,
            contract: job.contract,
            toolchain: self.lock(id)?.id(),
            source,
            needs,
            run: job.run.clone(),
            env: self.env(id)?,
            outputs: job.outputs.clone(),
            optional_outputs: job.optional_outputs.clone(),
            gpu: !job.gpus.is_empty(),
            network: job.network,
            host_specific: job.host_specific,
            caches: job.caches.clone(),
            epoch: self.epoch(id)?,
            stabilize: job.stabilize.clone(),
            mounts: BTreeMap::new(),
            secrets: job.secrets.clone(),
        })
    }

    /// Takes the project's `git-info` from what a receipt says the job had, as with options: an
    /// auditor may hold a tarball, or a clone with other tags.
    pub fn recall_git_info(&self, id: JobId, recorded: &Env) {
        if let (GitInfo::Project, [Some(commit), Some(describe)]) =
            (&self.plan.jobs[id].git_info, GIT_VARIABLES.map(|name| recorded.get(name)))
        {
            self.recalled_git.get_or_init(|| [commit.clone(), describe.clone()]);
        }
    }

    /// For when the checkout has changed since git was asked about it.
    pub fn forget_git_info(&self) {
        *self.git.lock() = None;
        *self.commit_time.lock() = None;
    }

    pub fn settled_pins(&self) -> MutexGuard<'_, HashSet<String>> {
        self.settled_pins.lock()
    }

    /// Fails if the definition behind the lock of one of `jobs` has changed.
    pub fn check_definitions(&self, jobs: &[JobId]) -> Result<()> {
        let mut seen = HashSet::new();
        for &id in jobs {
            let lock = self.lock(id)?;
            if seen.insert(Arc::as_ptr(&lock)) {
                super::definition_file::check_unchanged(&lock)?;
                self.check_wheel_lock(&self.plan.jobs[id], &lock)?;
            }
        }
        Ok(())
    }

    /// Fails unless `lock` was made for the table and the build requirements as they are now.
    fn check_wheel_lock(&self, job: &Job, lock: &Lock) -> Result<()> {
        let Some((table, name)) =
            self.manifest.body.wheels.as_ref().zip(job.lock.as_ref()).filter(|_| job.has_wheel_lock())
        else {
            return Ok(());
        };
        let request = wheels::toolchains::request(&self.root, &self.manifest, table.get_ref())?;
        // An option or a variable may be part of an address.
        let has_moved = |(project, written): (&Name, _)| {
            let locked = lock.content().definition.index.get(project);
            let address = self.plan.expand(&self.manifest, job, written);
            locked.zip(address.ok()).is_some_and(|(locked, address)| *locked.get_ref() != address)
        };
        let why = match &self.pins.wheels {
            Some(_) if table.get_ref().index.iter().any(has_moved) => {
                "an index of [wheels] has changed".to_owned()
            }
            Some(pin) if pin.awaits_commit && has_commit(&self.root)? => {
                "the project takes its version from git, and had no commit then".to_owned()
            }
            Some(pin) if pin.request != request => {
                "[wheels] or the project's build requirements have changed".to_owned()
            }
            Some(pin)
                if pin.toolchains.get(&name.name) == Some(&Digest::of_json(&lock.content().definition)) =>
            {
                return Ok(());
            }
            _ => format!("it was not made together with {}", name.name),
        };
        Err(project_lock::stale(why).at(name.place.clone()))
    }

    /// Fails if a source's address holds a login, which `hermetic.lock` and a bundle would publish.
    pub fn check_no_logins(&self) -> Result<()> {
        let has_login = |source: &&Source| source.addresses.iter().any(|address| secret::has_login(address));
        let Some(source) = self.plan.sources.iter().find(has_login) else { return Ok(()) };
        let place = match source.request {
            Request::Git { .. } => {
                "give it to git: in a credential helper, in `url.BASE.insteadOf` or in ~/.netrc"
            }
            Request::File { .. } => {
                "put it in ~/.netrc or $NETRC, as `machine HOST login NAME password SECRET`"
            }
        };
        let message = format!(
            "an address of the source `{}` holds a login, which locks and bundles would publish",
            source.name
        );
        Err(Error::input(message)
            .at(source.place.clone())
            .hint(format!("take it out, and {place}"))
            .hint("then run `hermetic lock`"))
    }

    /// Gives a job the lock that a receipt says it had, whatever the manifest calls it.
    pub fn recall_lock(&mut self, id: JobId, lock: Arc<Lock>) {
        self.recalled.insert(id, lock);
    }

    /// The pinned sources that `jobs` get: those that their inputs reach, and those with a history.
    pub fn sources_of(&self, jobs: &[JobId]) -> Result<Vec<&Source>> {
        let inputs = self.inputs()?;
        let reached = |source: &&Source| {
            jobs.iter().any(|&id| source.is_given_to(&inputs[&self.plan.jobs[id].inputs[..]]))
        };
        Ok(self.plan.sources.iter().filter(reached).collect())
    }

    pub fn lock(&self, id: JobId) -> Result<Arc<Lock>> {
        if let Some(lock) = self.recalled.get(&id) {
            return Ok(lock.clone());
        }
        let job = &self.plan.jobs[id];
        let name = match (&job.lock, &self.chosen) {
            (Some(name), _) if name.own => name,
            (_, Some(chosen)) => return Ok(chosen.clone()),
            (Some(name), None) => name,
            (None, None) => {
                let error =
                    Error::input(format!("step `{}` has no toolchain", job.step)).at(job.place.clone());
                return Err(
                    error.hint("put `lock = \"NAME.lock\"` at the top of the manifest, or pass --lock")
                );
            }
        };
        let missing = || match job.has_wheel_lock() {
            true => Error::input(format!("the toolchain of `{}` is not locked yet", job.name))
                .hint("run `hermetic lock`"),
            false => no_such_lock(&self.root, &name.name),
        };
        self.named[&name.name].read().unwrap_or_else(|| Err(missing().at(name.place.clone())))
    }

    /// The patterns for each distinct `inputs`. hermetic's own files are left out unless an input
    /// spells out their names, so that editing one step does not rebuild the others.
    pub fn inputs(&self) -> Result<HashMap<&[String], Patterns>> {
        let locks = self
            .named
            .values()
            .filter_map(|named| named.path.as_deref())
            .chain(self.chosen.iter().chain(self.recalled.values()).map(|lock| lock.path()));
        let inside = locks.filter_map(|path| {
            let path = std::path::absolute(path).ok()?;
            let path = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
            Some(
                path.strip_prefix(&self.root)
                    .ok()
                    .filter(|path| !path.starts_with(LOCKS_FOLDER))?
                    .to_str()?
                    .to_owned(),
            )
        });
        let own: BTreeSet<String> =
            inside.chain([manifest::FILE, project_lock::FILE, LOCKS_FOLDER].map(str::to_owned)).collect();
        let mut distinct = HashMap::new();
        for job in &self.plan.jobs {
            if !distinct.contains_key(&job.inputs[..]) {
                let written = Patterns::parse(&job.inputs)?;
                let starts: Vec<_> = written
                    .iter()
                    .filter(|pattern| !pattern.excludes())
                    .filter_map(Pattern::fixed_start)
                    .collect();
                let unnamed =
                    own.iter().filter(|file| !starts.iter().any(|start| start.as_ref().starts_with(file)));
                let all = written.iter().cloned().chain(unnamed.map(|file| Pattern::excluding(file)));
                distinct.insert(&job.inputs[..], Patterns::new(all.collect()));
            }
        }
        Ok(distinct)
    }
}
