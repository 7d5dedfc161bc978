//! Bringing one package into the store, from an address or from git.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use url::Url;

use super::scope::Scope;
use crate::base::{Blob, Cause, Digest, Error, RelPath, Result, secret};
use crate::model::dependencies::Package;
use crate::model::plan::Source;
use crate::model::project_lock::{self, Request, Submodules, is_commit};
use crate::model::{Leaf, Tree, TreeId};
use crate::net::fetch::{self, Fetcher};
use crate::source::pinned;
use crate::store::{Store, known_trees};

/// The detail of a package that lists further addresses of its file, one on each line.
pub const MIRRORS: &str = "mirrors";

/// The detail of a commit that lists the only submodules to fetch, one on each line.
pub const SUBMODULES: &str = "submodules";

/// Its `url`, then its `MIRRORS`.
pub fn addresses_of(package: &Package) -> impl Iterator<Item = &str> {
    package.url.as_deref().into_iter().chain(package.detail(MIRRORS).into_iter().flat_map(str::lines))
}

/// What `Project::settled_pins` has for a commit's tree that needs no further check.
pub fn settled_name(tree: TreeId) -> String {
    format!("dependency {tree}")
}

/// The error for a pin that does not agree with itself or with the project's files, as after a bad merge.
pub fn wrong_pin(package: &Package, why: impl std::fmt::Display) -> Error {
    let file = project_lock::FILE;
    Error::mismatch(format!("the pin of `{}` in {file} is wrong: {why}", package.label()))
        .hint(format!("take {file} back from version control, or run `hermetic lock --update`"))
}

/// The tree, if it is in the store with all of its files. They are marked as used.
pub fn stored_tree(store: &Store, id: TreeId) -> Option<Arc<Tree>> {
    let tree = store.read_tree(id, None).ok()?;
    let blobs = BTreeSet::from_iter(tree.listing().values().filter_map(Leaf::blob));
    (blobs.into_iter().all(|blob| store.has(blob)) && store.put_tree(&tree).is_ok()).then_some(tree)
}

fn commit_key(package: &Package) -> Digest {
    let rev = package.rev.as_ref().filter(|rev| is_commit(rev));
    Digest::of_json(&(
        "commit",
        &package.url,
        &package.commit,
        rev,
        package.submodules,
        package.detail(SUBMODULES),
    ))
}

impl Scope<'_> {
    /// Pins a package that has a `url`: from git if it has a `rev` or a `commit`. One of `previous` that
    /// answers it is kept.
    pub fn pin(&self, asked: &Package, previous: &[Package]) -> Result<Package> {
        if asked.url.iter().chain(asked.details.values()).any(|address| secret::has_login(address)) {
            let message =
                format!("the address of `{}` holds a login, which locks would publish", asked.label());
            return Err(Error::input(message).hint("take it out, and put it in ~/.netrc"));
        }
        let kept = previous.iter().find(|pin| pin.answers(asked) && !pin.left_out);
        if asked.rev.is_none() && asked.commit.is_none() {
            let wanted =
                Package { sha256: asked.sha256.or(kept.and_then(|pin| pin.sha256)), ..asked.clone() };
            return Ok(asked.clone().with_file(self.download(&wanted, &self.addresses(asked)?)?));
        }
        match kept {
            Some(pin) => {
                self.fetch_commit(pin)?;
                Ok(Package { commit: pin.commit.clone(), tree: pin.tree, ..asked.clone() })
            }
            None => self.read_git(asked, asked.commit.as_ref().or(asked.rev.as_ref()).map_or("", |rev| rev)),
        }
    }

    /// The pin of a package that `error` kept from being fetched, and that the project may do without.
    pub fn leave_out(&self, asked: &Package, previous: &[Package], error: Error) -> Result<Package> {
        let was_left_out = previous.iter().find(|pin| pin.answers(asked)).map(|pin| pin.left_out);
        // A bad day of the network must not drop a pin, and --offline says nothing of the server.
        if !was_left_out.unwrap_or(!self.cx.offline) {
            return Err(error);
        }
        let (label, why) = (asked.label(), error.message);
        self.cx.events.warning(format!("`{label}` is left out, and a step that needs it will fail: {why}"));
        Ok(Package { left_out: true, ..asked.clone() })
    }

    /// Its `url`, then its `MIRRORS`. One with no scheme is a path from the manifest's folder.
    pub fn addresses(&self, package: &Package) -> Result<Vec<Url>> {
        let parse = |address: &str| match address.contains("://") {
            true => Url::parse(address)
                .map_err(|cause| Error::input(format!("`{}` has a bad address: {cause}", package.label()))),
            false => Ok(Url::from_file_path(self.project.root.join(address)).expect("the root is absolute")),
        };
        addresses_of(package).map(parse).collect()
    }

    /// The package's file, if its hash is known and the store has it.
    pub fn stored_file(&self, package: &Package) -> Option<Blob> {
        let (store, digest) = (&self.cx.store, package.sha256?);
        let blob = Blob { digest, size: Path::metadata(&store.blob_path(digest)).ok()?.len() };
        (store.has(blob) && store.copy_blob(digest, std::io::sink()).is_ok()).then_some(blob)
    }

    /// The package's file, from the store or from the first of `urls` that has it with the right hash.
    pub fn download(&self, package: &Package, urls: &[Url]) -> Result<Blob> {
        self.download_with(self.fetcher(), package, urls)
    }

    pub fn download_with(&self, fetcher: &Fetcher, package: &Package, urls: &[Url]) -> Result<Blob> {
        if let Some(blob) = self.stored_file(package) {
            return Ok(blob);
        }
        let mut failures = Vec::new();
        for url in urls {
            let shown = fetch::redacted(url);
            failures.push(match (self.get(fetcher, &package.label(), url), package.sha256) {
                (Ok(Some(found)), Some(expected)) if expected != found.digest => {
                    fetch::wrong_hash(expected, found.digest).within(shown)
                }
                (Ok(Some(found)), _) => return Ok(found),
                (Ok(None), _) => Error::machine(format!("{shown}: it is not there")),
                (Err(error), _) if error.cause == Cause::Cancelled => return Err(error),
                (Err(error), _) => error,
            });
        }
        Err(fetch::none_served(format_args!("`{}`", package.label()), failures))
    }

    /// Stores whatever is at `url`; `None` if the server has no such file.
    pub fn get(&self, fetcher: &Fetcher, label: &str, url: &Url) -> Result<Option<Blob>> {
        if url.scheme() != "file" {
            self.need_network(label)?;
        }
        fetcher.try_download(url)
    }

    /// Fails under `--offline`. `label` is what the cache lacks.
    pub fn need_network(&self, label: &str) -> Result<()> {
        if !self.cx.offline {
            return Ok(());
        }
        Err(Error::machine(format!("`{label}` is not in the cache, and --offline forbids fetching it"))
            .because(Cause::Unavailable)
            .hint("run `hermetic fetch`, or this command without --offline, while online"))
    }

    /// Brings the files of a pinned commit into the store, and fails unless that commit gives them.
    pub fn fetch_commit(&self, pin: &Package) -> Result<()> {
        let (Some(commit), Some(tree)) = (pin.commit.as_ref().filter(|commit| is_commit(commit)), pin.tree)
        else {
            return Err(wrong_pin(pin, "it lacks a commit or a tree"));
        };
        let is_confirmed = self.project.settled_pins().contains(&settled_name(tree))
            || known_trees::look_up(&self.cx.store, commit_key(pin)) == Some(tree);
        if !is_confirmed || stored_tree(&self.cx.store, tree).is_none() {
            // A hash that was asked for may be a tag's, but it must lead to the commit.
            let rev = pin.rev.as_ref().filter(|rev| is_commit(rev)).unwrap_or(commit);
            let found = self.read_git(pin, rev)?;
            if found.commit != pin.commit {
                return Err(wrong_pin(pin, format_args!("{rev} is not the commit {commit}")));
            }
            if found.tree != pin.tree {
                return Err(wrong_pin(pin, format_args!("the commit {commit} has other files")));
            }
        }
        Ok(())
    }

    fn read_git(&self, asked: &Package, rev: &str) -> Result<Package> {
        let url = asked.url.clone().unwrap_or_default();
        for (text, what) in [(&url[..], "an address"), (rev, "a branch, a tag or a commit")] {
            let is_special = |c: char| c.is_control() || text == rev && " ~^:?*[\\".contains(c);
            if text.is_empty() || text.starts_with(['-', '+']) || text.contains(is_special) {
                return Err(Error::input(format!("`{}`: {text:?} is not {what}", asked.label())));
            }
        }
        let chosen = asked.detail(SUBMODULES).into_iter().flat_map(str::lines);
        let chosen = BTreeSet::from_iter(chosen.filter_map(|path| RelPath::new(path).ok()));
        let source = Source {
            name: asked.label(),
            request: Request::Git {
                url: url.clone(),
                rev: rev.to_owned(),
                submodules: if chosen.is_empty() {
                    Submodules::All(asked.submodules)
                } else {
                    Submodules::Only(chosen)
                },
                history: false,
            },
            addresses: vec![url],
            at: RelPath::new("dependency").expect("it is a plain name"),
            place: self.entries[0].place.clone(),
            listed_at: BTreeMap::new(),
        };
        let found = pinned::pin(self.cx, &self.project.root, &source, None, false)?;
        let pin = Package { commit: found.commit, tree: Some(found.tree), ..asked.clone() };
        known_trees::add(&self.cx.store, commit_key(&pin), found.tree)?;
        Ok(pin)
    }
}
