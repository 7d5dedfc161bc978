//! `--source NAME=DIR`: a folder of the user's in a pinned source's place.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rayon::prelude::*;

use super::history::History;
use super::remote::{self, Repository};
use crate::base::{Error, IoContext, Pattern, Patterns, RelPath, Result, printable, to_disk};
use crate::model::plan::Source;
use crate::model::project_lock::{Request, Submodules};
use crate::model::{SourcePin, Tree};
use crate::source::WorkTree;
use crate::source::snapshot::{Scope, Snapshot, Stop};
use crate::source::stamps::Stamps;
use crate::source::work_tree::Lookup;
use crate::store::{Context, Store};

pub struct LocalSource<'a> {
    source: &'a Source,
    checkout: Checkout,
    /// From the folder, as a pinned source's are from its top.
    pub files: Arc<Tree>,
    /// The same files, at the source's place.
    snapshot: Snapshot,
}

/// A folder, and those of its submodules that the manifest asks for.
struct Checkout {
    folder: PathBuf,
    /// Each with its path from the folder, and the address that `.gitmodules` gives.
    submodules: Vec<(String, Option<String>, Checkout)>,
}

impl<'a> LocalSource<'a> {
    /// Hashes the files in `folder` by the rules for the project's own. `project` is the scope of those.
    pub fn scan(source: &'a Source, folder: &Path, project: &Scope<'_>, stamps: &Stamps) -> Result<Self> {
        let chosen = match &source.request {
            Request::Git { submodules, .. } => submodules,
            Request::File { .. } => &Submodules::All(true),
        };
        let mut patterns = vec![Pattern::new("*")?];
        let checkout = Checkout::find(folder.to_owned(), "", chosen, &mut patterns)?;
        let inputs = Patterns::new(patterns);
        let scope = Scope { root: folder, inputs: &[&inputs], listed: None, ..*project };
        let snapshot = Snapshot::scan(&scope, Lookup::start(folder.to_owned()), stamps)?;
        let (files, snapshot) = snapshot.into_source_at(&source.at, &inputs);
        Ok(Self { source, checkout, files, snapshot })
    }

    /// The part of `files` that a job's `inputs` selects.
    pub fn select(&self, inputs: &Patterns) -> Result<Arc<Tree>> {
        let selected = self.snapshot.select(inputs).map_err(|error| self.blame(error))?;
        Ok(folder_at(&selected, self.source.at.names()))
    }

    /// Puts `files`, which are some of its own, into the store.
    pub fn store(&self, store: &Store, files: &Tree) -> Result<(), Stop> {
        files.listing().into_par_iter().try_for_each(|(path, leaf)| {
            let Some(blob) = leaf.blob().filter(|&blob| !store.has(blob)) else { return Ok(()) };
            let path = self.checkout.folder.join(to_disk(path.as_str()));
            match File::open(&path) {
                Ok(file) if store.put(&file)? == blob => Ok(()),
                _ => Err(Stop::Changed(path)),
            }
        })
    }

    /// The histories of its repository and submodules, under the addresses and branch names of `pin`.
    pub fn histories(&self, cx: &Context, pin: &SourcePin) -> Result<Vec<History>> {
        let mut histories = Vec::new();
        let found = WorkTree::exactly_at(&self.checkout.folder, "`history = true`").and_then(|_| {
            self.checkout.add_history(cx, &self.source.addresses[0], &self.files, pin, &mut histories)
        });
        found.map(|_| histories).map_err(|error| self.blame(error))
    }

    fn blame(&self, error: Error) -> Error {
        error.within(format_args!("--source {}={}", self.source.name, self.checkout.folder.display()))
    }
}

impl Checkout {
    /// `prefix` is the folder's path in the source. Adds a pattern for each submodule that is left out.
    fn find(folder: PathBuf, prefix: &str, chosen: &Submodules, left_out: &mut Vec<Pattern>) -> Result<Self> {
        let mut submodules = Vec::new();
        let listed =
            if folder.join(".git").exists() { WorkTree::at(&folder).gitlinks()? } else { Vec::new() };
        for (name, entry) in listed {
            let Ok(path) = RelPath::new(&format!("{prefix}{name}")) else { continue };
            let (inner, is_optional) =
                (folder.join(&name), entry.as_ref().is_some_and(|entry| entry.is_optional));
            if !chosen.include(prefix, &path, is_optional) {
                left_out.push(Pattern::excluding(path.as_str()));
            } else if inner.join(".git").exists() && !inner.is_symlink() {
                let inner = Self::find(inner, &format!("{path}/"), chosen, left_out)?;
                submodules.push((name, entry.map(|entry| entry.url), inner));
            } else if is_optional {
                // The scan reports the others that are missing.
                return Err(Error::input(format!(
                    "the submodule {} is not checked out",
                    printable(&inner.to_string_lossy())
                ))
                .hint("run `git submodule update --init --checkout` with its path"));
            }
        }
        Ok(Self { folder, submodules })
    }

    /// Gives the last commit. If anything is edited, that is a new one, which only the step's clone has.
    /// `files` are those that the scan found in the folder.
    fn add_history(
        &self,
        cx: &Context,
        url: &str,
        files: &Arc<Tree>,
        pin: &SourcePin,
        all: &mut Vec<History>,
    ) -> Result<String> {
        let mut clone = Repository::fetch(cx, self.folder.to_string_lossy().into_owned(), "HEAD", true)?;
        let position = all.len();
        self.stage(&clone, files)?;
        for (path, address, inner) in &self.submodules {
            let Some(address) = address else { continue };
            let files = folder_at(files, path.split('/'));
            let commit = inner.add_history(cx, &remote::absolute(url, address)?, &files, pin, all)?;
            let entry = ["update-index", "--add", "--replace", "--cacheinfo", "160000", &commit, path];
            clone.finish(&mut self.command(&clone, &entry))?;
        }
        clone.commit = self.commit_edits(&clone)?;
        let pinned =
            pin.history.iter().flat_map(|history| &history.repository).find(|pinned| pinned.url == url);
        let branch = pinned.and_then(|pinned| pinned.branch.clone());
        all.insert(position, History::with_all_tags(&clone, url, branch)?);
        Ok(clone.commit)
    }

    /// Runs on the folder's files, with the objects and the index of `clone`. So the user's repository is only read.
    fn command(&self, clone: &Repository<'_>, args: &[&str]) -> Command {
        let mut git = clone.command(&["-c", "core.fsmonitor=", "-c", "core.safecrlf=false", "--work-tree"]);
        git.arg(&self.folder).args(args);
        git
    }

    /// `git add --all` would also take what the scan keeps from steps, such as a private key.
    fn stage(&self, clone: &Repository<'_>, files: &Tree) -> Result<()> {
        clone.finish(&mut self.command(clone, &["read-tree", &clone.commit]))?;
        clone.finish(&mut self.command(clone, &["add", "--update"]))?;
        let is_own = |path: &RelPath| !self.submodules.iter().any(|(at, ..)| path.as_ref().starts_with(at));
        let names: String =
            files.listing().into_keys().filter(is_own).map(|path| format!("{path}\0")).collect();
        let list = clone.folder().join("names");
        fs::write(&list, to_disk(&names).as_encoded_bytes()).cannot("write", &list)?;
        let mut git = self.command(clone, &["update-index", "--add", "--replace", "-z", "--stdin"]);
        clone.finish(git.stdin(File::open(&list).cannot("read", &list)?)).map(drop)
    }

    /// The commit that has the files of the clone's index. The same edits give the same id.
    fn commit_edits(&self, clone: &Repository<'_>) -> Result<String> {
        let tree = clone.text(&["write-tree"])?;
        if tree == clone.text(&["rev-parse", &format!("{}^{{tree}}", clone.commit)])? {
            return Ok(clone.commit.clone());
        }
        let time = format!("@{} +0000", WorkTree::at(&self.folder).commit_time()?);
        let mut git = clone.command(&["commit-tree", "-p", &clone.commit, "-m", "Uncommitted edits", &tree]);
        for role in ["AUTHOR", "COMMITTER"] {
            let about = [("NAME", "hermetic"), ("EMAIL", ""), ("DATE", &time)];
            git.envs(about.map(|(key, value)| (format!("GIT_{role}_{key}"), value)));
        }
        Ok(String::from_utf8_lossy(&clone.finish(&mut git)?).trim().to_owned())
    }
}

/// Empty if `tree` has no such folder.
fn folder_at<'a>(tree: &Arc<Tree>, mut names: impl Iterator<Item = &'a str>) -> Arc<Tree> {
    names.try_fold(tree, |tree, name| tree.folder(name)).cloned().unwrap_or_else(Tree::empty)
}
