//! Meson's subprojects, from wrap files. A step has them as Meson's package cache.

mod wrap;

use std::collections::BTreeSet;
use std::sync::Arc;

use url::Url;

use self::wrap::{PLACE, Wrap, is_name};
use crate::base::{Cause, Digest, Document, Error, Result, printable};
use crate::dependencies::files::{file_name, join, node_at, parent, read_stored};
use crate::dependencies::kind::{Kind, Locking, Request, Setup};
use crate::dependencies::packages::{addresses_of, wrong_pin};
use crate::dependencies::scope::Scope;
use crate::model::dependencies::{DependencyPins, Package};
use crate::model::{Env, Leaf, Node, Tree, project_lock};
use crate::source::pinned::{self, is_local};
use crate::store::Context;

/// Meson leaves it in each subproject that it has downloaded. It holds the hash of the wrap.
const DOWNLOADED: &str = ".meson-subproject-wrap-hash.txt";

pub struct Meson;

impl Kind for Meson {
    fn name(&self) -> &'static str {
        "meson"
    }

    fn examples(&self) -> &'static str {
        "subprojects/*.wrap"
    }

    fn takes(&self, file_name: &str) -> bool {
        file_name.ends_with(".wrap")
    }

    fn request(&self, scope: &Scope<'_>) -> Result<Request> {
        let (own, inner) = of_project(scope)?;
        let packages = own.into_iter().flat_map(|wrap| wrap.packages).collect();
        let other = inner.iter().map(|wrap| Digest::of_json(&wrap.packages).hex()).collect();
        Ok(Request { packages, other, ..Request::default() })
    }

    fn resolve(&self, scope: &Scope<'_>, locking: &Locking<'_>) -> Result<Vec<Package>> {
        let (mut wave, mut inner) = of_project(scope)?;
        let own_names = BTreeSet::from_iter(wave.iter().map(|wrap| wrap.name.clone()));
        let (mut taken, mut pins, mut unsure) = (Vec::<Wrap>::new(), Vec::new(), Vec::new());
        loop {
            let asked = Vec::from_iter(wave.iter().flat_map(|wrap| &wrap.packages));
            for (pin, wraps) in scope.each(&asked, |asked| pin(scope, asked, locking.previous))? {
                pins.push(pin);
                inner.extend(wraps);
            }
            taken.append(&mut wave);
            // Meson takes the project's own wrap in place of a subproject's of the same name.
            for wrap in inner.drain(..).filter(|wrap| !own_names.contains(&wrap.name)) {
                let known = || taken.iter().chain(&wave);
                if let Some(other) = known().find(|other| other.clashes_with(&wrap)) {
                    // Which of them Meson meets first is not known here.
                    scope.cx.events.warning(format!(
                        "{}, so subprojects get neither; choose one in the project's own subprojects/{}.wrap",
                        clash(other, &wrap).message,
                        printable(&wrap.name)
                    ));
                    unsure
                        .extend(other.packages.iter().filter(|_| !own_names.contains(&other.name)).cloned());
                } else if !known().any(|other| other.packages == wrap.packages) {
                    wave.push(wrap);
                }
            }
            if wave.is_empty() {
                pins.retain(|pin| !unsure.iter().any(|asked| pin.answers(asked)));
                return Ok(pins);
            }
        }
    }

    fn fetch(&self, scope: &Scope<'_>, missing: &[&Package]) -> Result<()> {
        let download = |package: &&Package| {
            take_from_checkout(scope, package);
            scope.download(package, &scope.addresses(package)?)
        };
        scope.each(missing, download).map(drop)
    }

    fn lay_out(&self, cx: &Context, pins: &DependencyPins) -> Result<Arc<Tree>> {
        let mut all = Tree::empty();
        for pin in &pins.packages {
            let place = pin.detail(PLACE).filter(|place| is_name(place));
            let place = place.ok_or_else(|| wrong_pin(pin, format_args!("its `{PLACE}` is no name")))?;
            let node = match (pin.file(), pin.tree) {
                (Some(file), _) => Node::Leaf(Leaf::file(file, false)),
                (_, Some(tree)) => Node::Folder(without_folder_links(&cx.store.read_tree(tree, None)?)),
                // Meson refuses an empty file at once. Without one, it would try the network for half a minute.
                _ if pin.rev.is_none() && all.get(place).is_none() => {
                    Node::Leaf(Leaf::file(cx.store.put_bytes(b"")?, false))
                }
                _ => continue,
            };
            all = all.graft(place, node);
        }
        Ok(all)
    }

    fn set_up(&self, _: &DependencyPins) -> Setup {
        Setup { env: Env::from([("MESON_PACKAGE_CACHE_DIR".to_owned(), self.folder())]), ..Setup::default() }
    }

    fn hints(&self) -> &'static [(&'static str, &'static str)] {
        const HINT: &str = "Meson wants a wrap that `hermetic lock` could not fetch: run that again, where the wrap's \
                            address can be reached, or give the toolchain that library";
        &[
            // The hash of an empty file.
            ("e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855 actual", HINT),
            ("Git program not found, cannot download", HINT),
            ("Git command failed", HINT),
        ]
    }
}

fn clash(a: &Wrap, b: &Wrap) -> Error {
    let [first, second] = [a, b].map(|wrap| wrap.packages.first().map_or(wrap.name.clone(), Package::label));
    Error::input(format!("the wraps of `{first}` and `{second}` give one name to different things"))
}

/// The wraps that the entries name, and those of the subprojects and overlays that the project holds itself.
/// What Meson has downloaded into this checkout does not count.
fn of_project(scope: &Scope<'_>) -> Result<(Vec<Wrap>, Vec<Wrap>)> {
    let (files, mut own, mut holders) = (scope.files, Vec::<Wrap>::new(), BTreeSet::new());
    let below = |folder: &str, path: &str| join(folder, path).unwrap_or_default();
    let mut all = Vec::new();
    for (path, document) in scope.documents()? {
        all.push((Wrap::parse(file_name(path.as_str()), &document)?, path, document));
    }
    let directories = BTreeSet::from_iter(all.iter().map(|(wrap, ..)| wrap.directory.clone()));
    let is_held = |folder: &str| {
        Ok::<_, Error>(
            !directories.contains(file_name(folder)) && files.read(&below(folder, DOWNLOADED))?.is_none(),
        )
    };
    for (mut wrap, path, document) in all {
        let folder = parent(path.as_str());
        if wrap.redirect.is_none() {
            check_not_outdated(scope, &below(folder, &wrap.directory), &document)?;
        }
        if let Some(target) = wrap.redirect.take() {
            if !is_held(&below(folder, target.split('/').next().unwrap_or_default()))? {
                continue;
            }
            let missing =
                || document.error(0..0, format!("it redirects to `{target}`, and there is no such file"));
            wrap =
                Wrap::parse(file_name(&target), &files.read(&below(folder, &target))?.ok_or_else(missing)?)?;
        }
        if let Some(other) = own.iter().find(|other| other.clashes_with(&wrap)) {
            return Err(clash(other, &wrap).at(document.place(0..0)));
        }
        holders.extend(wrap.overlay.iter().map(|overlay| below(folder, &format!("packagefiles/{overlay}"))));
        own.push(wrap);
    }
    for folder in scope.entries.iter().map(|entry| parent(entry.path.as_str())) {
        for (name, _) in files.list(folder)?.into_iter().filter(|(_, is_folder)| *is_folder) {
            holders.extend(is_held(&below(folder, &name))?.then(|| below(folder, &name)));
        }
    }
    let mut inner = Vec::new();
    for folder in holders.iter().map(|holder| below(holder, "subprojects")) {
        for (name, _) in files.list(&folder)?.into_iter().filter(|(name, _)| Meson.takes(name)) {
            let document = files.read(&below(&folder, &name))?;
            inner.extend(document.map(|document| Wrap::parse(&name, &document)).transpose()?);
        }
    }
    Ok((own, inner))
}

/// Meson builds a subproject's folder as it finds it, even if the wrap has changed since.
fn check_not_outdated(scope: &Scope<'_>, folder: &str, wrap: &Document) -> Result<()> {
    match scope.files.read(&format!("{folder}/{DOWNLOADED}"))? {
        Some(hash) if hash.text().trim() != Digest::of(wrap.text()).hex() => {
            Err(Error::input(format!("`{folder}` holds what Meson downloaded before this wrap changed"))
                .at(wrap.place(0..0))
                .hint("remove that folder; the step gets the pinned files"))
        }
        _ => Ok(()),
    }
}

/// Stores the file from the project's own package cache, which the step's hides, if that has the right one.
fn take_from_checkout(scope: &Scope<'_>, package: &Package) {
    let Some(name) = package.detail(PLACE).filter(|_| package.sha256.is_some()) else { return };
    let folders = scope.entries.iter().map(|entry| scope.project.root.join(parent(entry.path.as_str())));
    let files = folders.filter_map(|folder| Url::from_file_path(folder.join("packagecache").join(name)).ok());
    drop(scope.download(package, &Vec::from_iter(files)));
}

/// The pin, and the wraps that the package holds. Nothing says whether a build will use it, so it may be left out.
fn pin(scope: &Scope<'_>, asked: &Package, previous: &[Package]) -> Result<(Package, Vec<Wrap>)> {
    if asked.left_out {
        scope
            .cx
            .events
            .warning(format!("`{}` is left out: hermetic fetches only files and git", asked.label()));
        return Ok((asked.clone(), Vec::new()));
    }
    take_from_checkout(scope, asked);
    let pin = match scope.pin(asked, previous) {
        Err(error) if error.cause == Cause::Unavailable => scope.leave_out(asked, previous, error)?,
        pin => pin?,
    };
    let cx = scope.cx;
    let tree = match (pin.file(), pin.tree) {
        (Some(file), _) => {
            let whole = project_lock::Request::File {
                url: String::new(),
                sha256: None,
                unpack: true,
                strip_components: 0,
            };
            // Whether it is an archive is for Meson to say.
            pinned::unpack(cx, file, &whole).or_else(|_| cx.cancel.check().map(|()| Tree::empty()))?
        }
        (_, Some(tree)) => cx.store.read_tree(tree, None)?,
        _ => Tree::empty(),
    };
    let top = match tree.entries() {
        [(_, Node::Folder(top))] if pin.tree.is_none() => top,
        _ => &tree,
    };
    let (mut wraps, folder) = (Vec::new(), top.folder("subprojects").cloned().unwrap_or_else(Tree::empty));
    for (name, _) in folder.entries().iter().filter(|(name, _)| Meson.takes(name)) {
        let Some(document) = read_stored(cx, &folder, name, &format!("{}: subprojects/{name}", pin.name))?
        else {
            continue;
        };
        // A download must not be able to name this machine's files.
        let is_refused =
            |package: &Package| addresses_of(package).any(is_local) && !addresses_of(asked).all(is_local);
        match Wrap::parse(name, &document) {
            Ok(wrap) if !wrap.packages.iter().any(is_refused) => wraps.push(wrap),
            found => {
                let why =
                    found.err().map_or("it names a path of this machine".to_owned(), |error| error.message);
                cx.events.warning(format!("the wrap {name:?} of `{}` is left out: {why}", pin.label()));
            }
        }
    }
    Ok((pin, wraps))
}

/// Meson's copy of a cached folder loses each link to a folder, so the folder takes the link's place.
fn without_folder_links(tree: &Arc<Tree>) -> Arc<Tree> {
    tree.listing().iter().fold(tree.clone(), |changed, (path, leaf)| {
        let Leaf::Link { link } = leaf else { return changed };
        match join(parent(path.as_str()), link).and_then(|target| node_at(tree, &target)) {
            Some(folder @ Node::Folder(_)) => changed.graft(path.as_str(), folder),
            _ => changed,
        }
    })
}
