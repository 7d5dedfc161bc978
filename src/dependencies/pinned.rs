//! From the pins in `hermetic.lock` to what a step gets.

use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;

use super::files::{file_name, parent};
use super::kind::Kind;
use super::kinds::KINDS;
use super::packages::{settled_name, stored_tree, wrong_pin};
use super::scope::Scope;
use crate::base::{Digest, Error, RelPath, Result};
use crate::model::dependencies::{DependencyPins, Package};
use crate::model::plan::Entry;
use crate::model::{Action, Env, Leaf, Node, Plan, Tree, TreeId, project_lock};
use crate::sandbox::{RuntimeChoice, RuntimeKind};
use crate::source::Project;
use crate::store::{Context, known_trees};

/// Raise it when a kind lays the same pins out in another way.
const LAYOUT: u32 = 1;

/// The kinds that the manifest names, in the order of `KINDS`, each with its entries.
pub fn entries_by_kind(plan: &Plan) -> Result<Vec<(&'static dyn Kind, Vec<&Entry>)>> {
    let mut found = Vec::from_iter(KINDS.iter().map(|&kind| (kind, Vec::new())));
    for entry in &plan.dependencies {
        let Some((_, entries)) =
            found.iter_mut().find(|(kind, _)| kind.takes(file_name(entry.path.as_str())))
        else {
            let known = Vec::from_iter(KINDS.iter().map(|kind| kind.examples())).join(", ");
            return Err(Error::input(format!("hermetic cannot read dependencies from `{}`", entry.path))
                .at(entry.place.clone())
                .hint(format!("it reads {known}")));
        };
        entries.push(entry);
    }
    found.retain(|(_, entries)| !entries.is_empty());
    Ok(found)
}

/// A project's dependencies. Nothing is read or fetched until it is asked for.
pub struct Dependencies<'a> {
    cx: &'a Context,
    project: &'a Project,
    runtime: RuntimeChoice,
    /// Stands in for the project's pins while they are being chosen.
    draft: Option<&'a BTreeMap<String, DependencyPins>>,
    checked: OnceLock<Result<()>>,
    given: OnceLock<Result<Given>>,
}

/// What each job without a network gets.
#[derive(Default)]
struct Given {
    mounts: BTreeMap<RelPath, TreeId>,
    env: Env,
}

impl<'a> Dependencies<'a> {
    pub fn new(
        cx: &'a Context,
        project: &'a Project,
        runtime: Option<RuntimeKind>,
        draft: Option<&'a BTreeMap<String, DependencyPins>>,
    ) -> Self {
        let runtime = RuntimeChoice::new(runtime);
        Self { cx, project, runtime, draft, checked: OnceLock::new(), given: OnceLock::new() }
    }

    fn pins(&self) -> &'a BTreeMap<String, DependencyPins> {
        self.draft.unwrap_or(&self.project.pins.dependencies)
    }

    /// Calls `work` on each kind that has pins.
    fn each(&self, mut work: impl FnMut(&dyn Kind, &Scope<'_>, &DependencyPins) -> Result<()>) -> Result<()> {
        for (kind, entries) in entries_by_kind(&self.project.plan)? {
            if let Some(pins) = self.pins().get(kind.name()) {
                work(kind, &Scope::new(self.cx, self.project, &self.runtime, entries), pins)?;
            }
        }
        Ok(())
    }

    /// Fails unless the pins are those that the project's files ask for.
    pub fn check(&self) -> Result<()> {
        let check = || {
            let kinds = entries_by_kind(&self.project.plan)?;
            if let Some((_, entries)) = kinds.iter().find(|(kind, _)| !self.pins().contains_key(kind.name()))
            {
                let why = format!("the dependencies of `{}` are not pinned", entries[0].path);
                return Err(project_lock::stale(why).at(entries[0].place.clone()));
            }
            if let Some(name) =
                self.pins().keys().find(|name| kinds.iter().all(|(kind, _)| kind.name() != *name))
            {
                let why = format!("it pins dependencies for {name}, which the manifest no longer asks for");
                return Err(project_lock::stale(why));
            }
            // A bundle has only the files that steps had. Its receipt names what the pins must give.
            if self.project.is_bundled() { Ok(()) } else { self.each(check_request) }
        };
        if self.draft.is_some() { Ok(()) } else { self.checked.get_or_init(check).clone() }
    }

    /// Gives the action its mounts and variables, unless it has a network.
    pub fn add_to(&self, action: &mut Action) -> Result<()> {
        if action.network {
            return Ok(());
        }
        let given = self.given.get_or_init(|| self.give()).as_ref().map_err(Error::clone)?;
        action.mounts.extend(given.mounts.clone());
        for (name, value) in &given.env {
            action.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
        Ok(())
    }

    fn give(&self) -> Result<Given> {
        self.check()?;
        let (mut given, mut folders) = (Given::default(), BTreeMap::<_, Vec<_>>::new());
        let place = |path: &str| RelPath::new(&path[1..]).expect("a kind names a plain path");
        self.each(|kind, scope, pins| {
            let known = known_trees::look_up(&self.cx.store, layout_key(kind, pins));
            let tree = known.map_or_else(|| lay_out(kind, scope, pins), Ok)?;
            let setup = kind.set_up(pins);
            given.mounts.insert(place(&kind.folder()), tree);
            given.env.extend(setup.env);
            for (path, text) in setup.files {
                let file = Leaf::file(self.cx.store.put_bytes(text.as_bytes())?, text.starts_with("#!"));
                let folder = folders.entry(place(parent(&path))).or_default();
                folder.push((file_name(&path).to_owned(), Node::Leaf(file)));
            }
            Ok(())
        })?;
        for (at, files) in folders {
            let tree = Tree::new(files);
            self.cx.store.put_tree(&tree)?;
            given.mounts.insert(at, tree.id());
        }
        Ok(given)
    }

    /// Brings all that a step mounts into the store.
    pub fn fetch(&self) -> Result<()> {
        self.check()?;
        self.each(|kind, scope, pins| {
            let known = known_trees::look_up(&self.cx.store, layout_key(kind, pins));
            match known.and_then(|tree| stored_tree(&self.cx.store, tree)) {
                Some(_) => Ok(()),
                None => lay_out(kind, scope, pins).map(drop),
            }
        })
    }

    /// Brings the packages themselves into the store, where a bundle or an audit takes them from.
    pub fn fetch_packages(&self) -> Result<Vec<&'a Package>> {
        self.check()?;
        self.each(fetch_packages)?;
        let packages = Vec::from_iter(self.pins().values().flat_map(DependencyPins::given));
        // An audit builds in a new cache, which has no record of what a commit gives.
        self.project
            .settled_pins()
            .extend(packages.iter().filter_map(|package| package.tree).map(settled_name));
        Ok(packages)
    }
}

fn check_request(kind: &dyn Kind, scope: &Scope<'_>, pins: &DependencyPins) -> Result<()> {
    let request = kind.request(scope)?;
    let mut by_name = HashMap::<_, Vec<_>>::new();
    pins.packages.iter().for_each(|pin| by_name.entry(&pin.name).or_default().push(pin));
    let unpinned = request
        .packages
        .iter()
        .find(|asked| by_name.get(&asked.name).is_none_or(|pins| !pins.iter().any(|pin| pin.answers(asked))));
    let files = Vec::from_iter(scope.entries.iter().map(|entry| format!("`{}`", entry.path))).join(" or ");
    let is_same = request.id() == pins.request
        && request.settings.iter().all(|(name, value)| pins.settings.get(name) == Some(value));
    let why = match unpinned {
        None if is_same => return Ok(()),
        Some(asked) if is_same => {
            return Err(wrong_pin(asked, format_args!("it is not what {files} asks for")));
        }
        Some(asked) => format!("{files} asks for `{}`, which is not pinned as such", asked.label()),
        None => format!("{files} asks for other dependencies than when it was pinned"),
    };
    Err(project_lock::stale(why).at(scope.entries[0].place.clone()))
}

fn layout_key(kind: &dyn Kind, pins: &DependencyPins) -> Digest {
    Digest::of_json(&(kind.name(), LAYOUT, &pins.settings, &pins.packages))
}

fn fetch_packages(kind: &dyn Kind, scope: &Scope<'_>, pins: &DependencyPins) -> Result<()> {
    let store = &scope.cx.store;
    let is_stored = |package: &Package| match (package.file(), package.tree) {
        (Some(file), _) => store.has(file),
        (None, tree) => tree.is_some_and(|tree| stored_tree(store, tree).is_some()),
    };
    let (mut commits, mut missing): (Vec<_>, Vec<_>) = pins.given().partition(|pin| pin.commit.is_some());
    commits.sort_by_key(|pin| (&pin.url, &pin.commit));
    let repositories = Vec::from_iter(commits.chunk_by(|a, b| (&a.url, &a.commit) == (&b.url, &b.commit)));
    scope.each(&repositories, |pins| pins.iter().try_for_each(|pin| scope.fetch_commit(pin)))?;
    missing.retain(|package| !is_stored(package));
    if let Some(package) = missing.iter().find(|package| package.file().is_none() && package.tree.is_none()) {
        return Err(wrong_pin(package, "it lacks a hash or a size"));
    }
    if !missing.is_empty() {
        kind.fetch(scope, &missing)?;
    }
    match missing.iter().find(|package| !is_stored(package)) {
        Some(package) => Err(wrong_pin(package, "what was fetched has another size, or other files")),
        None => Ok(()),
    }
}

/// Fetches the packages, and makes the kind's folder of them.
pub(super) fn lay_out(kind: &dyn Kind, scope: &Scope<'_>, pins: &DependencyPins) -> Result<TreeId> {
    let (store, key) = (&scope.cx.store, layout_key(kind, pins));
    let _turn = store.file_lock(&format!("dependencies-{}", key.hex()), "the same dependencies")?;
    fetch_packages(kind, scope, pins)?;
    if let Some(tree) = known_trees::look_up(store, key).and_then(|tree| stored_tree(store, tree)) {
        return Ok(tree.id());
    }
    let _task = scope.cx.events.task(format!("unpacking the dependencies for {}", kind.name()), None);
    let tree = kind.lay_out(scope.cx, pins)?;
    store.put_tree(&tree)?;
    known_trees::add(store, key, tree.id())?;
    Ok(tree.id())
}
