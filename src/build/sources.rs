//! Each job's view of the source: the checkout's files and the pinned sources that its inputs select.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::settings::{Reuse, Settings};
use crate::base::{Digest, Error, Pattern, Patterns, RelPath, Result, parallel, printable};
use crate::model::plan::Source;
use crate::model::project_lock::Request;
use crate::model::{Action, Epoch, Job, JobId, Node, Tree, output_names};
use crate::sandbox::writers;
use crate::source::pinned::history::{History, mount};
use crate::source::pinned::local::LocalSource;
use crate::source::repository::{self, Repository};
use crate::source::snapshot::{Copies, CopyRequest, Origin, Scope, Snapshot, Stop};
use crate::source::stamps::Stamps;
use crate::source::{Project, lfs, pinned};
use crate::store::Context;

/// In the tree of `Sources::repositories`.
const COMMON: &str = "common";

pub struct Sources<'a> {
    cx: &'a Context,
    project: &'a Project,
    unlisted: Vec<RelPath>,
    /// Jobs with the same `inputs` share one.
    views: HashMap<&'a [String], View>,
    /// One for each of the plan's sources.
    pinned: Vec<OnceLock<Result<Arc<Tree>>>>,
    /// What `--source` puts in the place of some, by their index.
    local: HashMap<usize, LocalSource<'a>>,
    /// The mount for the sources with `history = true`, if there are any.
    histories: OnceLock<Result<Option<Arc<Tree>>>>,
    /// Read only if a job has `git = true`.
    repository: OnceLock<Result<Repository>>,
    reuse: Reuse,
    /// Dropped after the views, which share its folders, so that it is the one to free them.
    snapshot: Snapshot,
}

/// What one list of `inputs` selects: from the checkout, and with the pinned sources added.
struct View {
    patterns: Patterns,
    checkout: OnceLock<Result<Arc<Tree>>>,
    whole: OnceLock<Result<Arc<Tree>>>,
    /// The `.git` beside it, for each epoch.
    git: Mutex<HashMap<u64, Result<Arc<Tree>>>>,
}

impl<'a> Sources<'a> {
    /// Covers every job of the plan, since a build must also tell whether outputs that it did not
    /// make are still current.
    pub fn scan(
        cx: &'a Context,
        project: &'a Project,
        settings: &Settings,
        trust_stamps: bool,
    ) -> Result<Self> {
        project.check_pins()?;
        let (store, root) = (&cx.store, &project.root);
        let git = project.work_tree();
        let stamps_of = |folder| match settings.reuse {
            Reuse::Nothing => Stamps::none(),
            _ if trust_stamps => Stamps::load(store, folder, writers::will_show),
            _ => Stamps::afresh(store, folder, writers::will_show),
        };
        let stamps = stamps_of(root);
        let replaced =
            project.plan.sources.iter().enumerate().filter_map(|(index, source)| {
                Some((index, source, project.local_sources.get(&source.name)?))
            });
        // A checkout that lies at its source's own place is that source, and not the project's.
        let in_place = replaced.clone().filter(|(_, source, folder)| root.join(&source.at) == **folder);
        let inputs = project.inputs()?;
        // A file that this command's own output is sent to changes while it runs.
        let streams = ["/proc/self/fd/1", "/proc/self/fd/2"].into_iter().flat_map(std::fs::read_link);
        let skip = settings
            .skip
            .iter()
            .cloned()
            .chain(cx.config.private_files())
            .chain(streams)
            .chain(in_place.map(|(.., folder)| folder.clone()));
        let outs = settings.out.clone().into_iter().chain([root.join(output_names::DEFAULT_FOLDER)]);
        let scope = Scope {
            root,
            inputs: &Vec::from_iter(inputs.values()),
            skip: &Vec::from_iter(skip.chain([store.dir().to_owned()])),
            outs: &Vec::from_iter(outs),
            listed: settings.listed.as_ref(),
        };
        let mut snapshot = Snapshot::scan(&scope, git, &stamps)?;
        stamps.save(&cx.store)?;
        let mut local = HashMap::new();
        for (index, source, folder) in replaced {
            let stamps = stamps_of(folder);
            local.insert(index, LocalSource::scan(source, folder, &scope, &stamps)?);
            stamps.save(store)?;
        }
        let unlisted =
            settings.listed.as_ref().map_or(Ok(Vec::new()), |listed| snapshot.keep_only(listed))?;
        for Source { name, at, place, .. } in &project.plan.sources {
            if let Some(file) = snapshot.conflict_with(at).as_deref().map(printable) {
                let message =
                    format!("the source `{name}` would land on `{file}`, which is a file of the project");
                return Err(Error::input(message)
                    .at(place.clone())
                    .hint("give it an `at` where the project has nothing"));
            }
        }
        let view = |patterns| View {
            patterns,
            checkout: OnceLock::new(),
            whole: OnceLock::new(),
            git: Mutex::default(),
        };
        let views = inputs.into_iter().map(|(texts, patterns)| (texts, view(patterns))).collect();
        let pinned = project.plan.sources.iter().map(|_| OnceLock::new()).collect();
        Ok(Self {
            cx,
            project,
            snapshot,
            unlisted,
            views,
            pinned,
            local,
            histories: OnceLock::new(),
            repository: OnceLock::new(),
            reuse: settings.reuse,
        })
    }

    /// The checkout's files that were left out because `Settings::listed` does not have them.
    pub fn unlisted(&self) -> &[RelPath] {
        &self.unlisted
    }

    pub fn job(&self, id: JobId) -> &'a Job {
        &self.project.plan.jobs[id]
    }

    fn view(&self, id: JobId) -> &View {
        &self.views[&self.project.plan.jobs[id].inputs[..]]
    }

    /// The job's files from the checkout, without the pinned sources.
    pub fn checkout(&self, id: JobId) -> Result<Arc<Tree>> {
        let view = self.view(id);
        view.checkout.get_or_init(|| self.snapshot.select(&view.patterns)).clone()
    }

    /// All that the job has at `/src`.
    pub fn tree(&self, id: JobId) -> Result<Arc<Tree>> {
        let (job, files) = (&self.project.plan.jobs[id], self.files(id)?);
        if !job.git {
            return Ok(files);
        }
        let git = self
            .git(id)
            .map_err(|error| error.within(format_args!("step `{}` has `git = true`", job.step)))?;
        Ok(files.graft(repository::FOLDER, Node::Folder(git)))
    }

    fn git(&self, id: JobId) -> Result<Arc<Tree>> {
        let (view, epoch, store) = (self.view(id), self.project.epoch(id)?, &self.cx.store);
        if let Some(bundled) = &self.project.bundled_repositories {
            let index = bundled.get(&self.index_name(id)?).cloned();
            let (common, index) = (bundled.folder(COMMON).zip(index))
                .ok_or_else(|| Error::mismatch("the bundle holds no repository for it"))?;
            return Ok(common.graft(repository::INDEX, index));
        }
        let read = || Repository::of(store, self.project, self.reuse != Reuse::Nothing);
        let make = || {
            let repository = self.repository.get_or_init(read).as_ref().map_err(Error::clone)?;
            repository.beside(store, &*self.files(id)?, &view.patterns, epoch)
        };
        view.git.lock().entry(epoch).or_insert_with(make).clone()
    }

    /// The `.git` folders of `jobs` in one tree: what they have in common, and each distinct index.
    pub fn repositories(&self, jobs: &[JobId]) -> Result<Arc<Tree>> {
        let mut all = Tree::empty();
        for &id in jobs.iter().filter(|&&id| self.project.plan.jobs[id].git) {
            let git = self.git(id)?;
            let (index, common): (Vec<_>, Vec<_>) =
                git.entries().iter().cloned().partition(|(name, _)| name == repository::INDEX);
            all = all.graft(COMMON, Node::Folder(Tree::new(common)));
            for (_, index) in index {
                all = all.graft(&self.index_name(id)?, index);
            }
        }
        Ok(all)
    }

    fn index_name(&self, id: JobId) -> Result<String> {
        let inputs = &self.project.plan.jobs[id].inputs;
        Ok(format!("index-{}", Digest::of_json(&(inputs, self.project.epoch(id)?)).short()))
    }

    /// The job's files from the checkout and from pinned sources.
    fn files(&self, id: JobId) -> Result<Arc<Tree>> {
        let view = self.view(id);
        let indexes = 0..self.project.plan.sources.len();
        let add = |tree, index| self.add_source(tree, index, &view.patterns);
        view.whole.get_or_init(|| indexes.into_iter().try_fold(self.checkout(id)?, add)).clone()
    }

    /// `tree` with what `inputs` selects of one pinned source.
    fn add_source(&self, tree: Arc<Tree>, index: usize, inputs: &Patterns) -> Result<Arc<Tree>> {
        let (sources, pins) = (&self.project.plan.sources, &self.project.pins.source);
        let (source, at) = (&sources[index], sources[index].at.as_str());
        let Some(cursor) = inputs.at(at) else { return Ok(tree) };
        for (index, outer) in sources.iter().enumerate().filter(|(_, outer)| source.inside(outer).is_some()) {
            source.check_fits_in(outer, &pins[&outer.name], &*self.pinned_tree(index)?)?;
        }
        if let Some(local) = self.local.get(&index) {
            return Ok(tree.graft(at, Node::Folder(local.select(inputs)?)));
        }
        let (files, lfs) = (self.pinned_tree(index)?, &pins[&source.name].lfs);
        let (tree, mut pointers) = match (&source.request, files.get(pinned::LONE_FILE)) {
            (Request::File { unpack: false, .. }, Some(file)) if cursor.selects() => {
                (tree.graft(at, file.clone()), Vec::from_iter(lfs.first().map(|_| at.to_owned())))
            }
            (Request::File { unpack: false, .. }, _) => return Ok(tree),
            _ => (
                tree.graft(at, Node::Folder(files.select(&cursor))),
                lfs.iter().map(|path| format!("{at}/{path}")).collect(),
            ),
        };
        pointers.retain(|path| inputs.at(path).is_some_and(|cursor| cursor.selects()));
        lfs::refuse(&pointers, &tree, "pin a download that holds the content, with `url`")
            .map_err(|error| error.within(format_args!("source `{}`", source.name)))?;
        Ok(tree)
    }

    /// A cache hit needs only the names and digests, so the files are not looked for.
    pub(super) fn pinned_tree(&self, index: usize) -> Result<Arc<Tree>> {
        if let Some(local) = self.local.get(&index) {
            return Ok(local.files.clone());
        }
        self.pinned[index]
            .get_or_init(|| pinned::tree(self.cx, self.project, &self.project.plan.sources[index]))
            .clone()
    }

    /// Lets the action clone the sources with `history = true`.
    pub fn add_histories(&self, action: &mut Action) -> Result<()> {
        if let Some(tree) = self.histories.get_or_init(|| self.store_histories()).clone()? {
            mount::add_to(action, &tree);
        }
        Ok(())
    }

    fn store_histories(&self) -> Result<Option<Arc<Tree>>> {
        let (mut own, mut of_submodules) = (Vec::new(), Vec::new());
        for (index, source) in self.project.plan.sources.iter().enumerate() {
            let pin = &self.project.pins.source[&source.name];
            let Some(history) = &pin.history else { continue };
            let mut all = match self.local.get(&index) {
                Some(local) => local.histories(self.cx, pin)?,
                None => History::split(
                    history,
                    &pinned::packs(self.cx, self.project, source)?.unwrap_or_else(Tree::empty),
                )?,
            };
            of_submodules.extend(all.drain(1..));
            own.append(&mut all);
        }
        own.append(&mut of_submodules);
        (!own.is_empty()).then(|| mount::store(&self.cx.store, &own)).transpose()
    }

    /// Calls `work`, in parallel, on each pinned source that `jobs` get.
    fn for_pinned(&self, jobs: &[JobId], work: impl Fn(usize) -> Result<Arc<Tree>> + Sync) -> Result<()> {
        let sources = &self.project.plan.sources;
        let reached = |&index: &usize| {
            !self.local.contains_key(&index)
                && jobs.iter().any(|&id| sources[index].is_given_to(&self.view(id).patterns))
        };
        let indexes: Vec<usize> = (0..sources.len()).filter(reached).collect();
        parallel::map(&indexes, pinned::PARALLEL_FETCHES, |&index| work(index)).map(drop)
    }

    /// Gets the trees of the jobs' pinned sources in parallel; `tree` would get them one by one.
    pub fn prefetch(&self, jobs: &[JobId]) -> Result<()> {
        self.for_pinned(jobs, |index| self.pinned_tree(index))
    }

    /// Brings every file of the jobs' pinned sources into the store.
    pub fn fetch(&self, jobs: &[JobId]) -> Result<()> {
        self.for_pinned(jobs, |index| pinned::fetch(self.cx, self.project, &self.project.plan.sources[index]))
    }

    pub fn copy(&self, jobs: &[JobId], reuse: Reuse) -> Result<Copies, Stop> {
        if jobs.is_empty() {
            return Ok(Copies::none());
        }
        self.fetch(jobs)?;
        let views: HashSet<_> = jobs.iter().map(|&id| &self.project.plan.jobs[id].inputs[..]).collect();
        for local in self.local.values() {
            for inputs in &views {
                local.store(&self.cx.store, &*local.select(&self.views[inputs].patterns)?)?;
            }
        }
        // Jobs with one name have one tree and one epoch.
        let name = |job: &Job| {
            Digest::of(format!("{} {} {}", job.git, job.epoch == Epoch::Commit, job.inputs.join("\0")))
        };
        let request = |&id: &JobId| {
            let inputs = name(&self.project.plan.jobs[id]);
            Ok(CopyRequest { inputs, tree: self.tree(id)?, epoch: self.project.epoch(id)? })
        };
        let requests = jobs.iter().map(request).collect::<Result<Vec<_>>>()?;
        let git = RelPath::new(repository::FOLDER).expect("it is a plain name");
        let stored = Vec::from_iter(self.project.plan.sources.iter().map(|source| &source.at).chain([&git]));
        let store = &self.cx.store;
        let origin = Origin::Checkout { root: &self.project.root, stored: &stored, store };
        if matches!(reuse, Reuse::Nothing) {
            return Copies::fresh(store, origin, &requests);
        }
        let in_use = self.project.plan.jobs.iter().map(name).collect();
        Copies::kept(store, self.project.id(), origin, &requests, &in_use)
    }

    /// Whether `path` is a file of the checkout that the job does not get.
    pub fn leaves_out(&self, id: JobId, path: &RelPath) -> bool {
        self.project.root.join(path.as_str()).is_file()
            && self.tree(id).is_ok_and(|tree| !tree.listing().contains_key(path))
    }

    /// The job's input patterns that select no file.
    pub fn unmatched(&self, id: JobId) -> Vec<&'a str> {
        let Ok(tree) = self.tree(id) else { return Vec::new() };
        let selects_nothing =
            |pattern: Pattern| !pattern.excludes() && !tree.has_any(&Patterns::new(vec![pattern]).start());
        let written = self.project.plan.jobs[id].inputs.iter().map(String::as_str);
        written.filter(|text| *text != "**" && Pattern::new(text).is_ok_and(selects_nothing)).collect()
    }
}
