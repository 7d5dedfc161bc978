//! The source as a tree of digests, and the private copies of it that steps run on.

mod copies;
mod links;
mod materialize;
mod own_folder;
mod walk;

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use copies::{Copies, CopyRequest};
pub use materialize::{Origin, Stop, TreeCopy, create, mirror};

use super::stamps::Stamps;
use super::work_tree::Lookup;
use crate::base::{Error, Pattern, Patterns, RelPath, Result, printable};
use crate::model::{Listing, Node, Tree, explain};

/// How many files an error names.
const MOST_NAMED: usize = 20;

/// Where to look for source. The paths hold no symlink.
pub struct Scope<'a> {
    pub root: &'a Path,
    pub inputs: &'a [&'a Patterns],
    /// Files and folders that are never source.
    pub skip: &'a [PathBuf],
    /// The folders that this command's outputs go to.
    pub outs: &'a [PathBuf],
    /// In an audit, the files that the audited build had.
    pub listed: Option<&'a BTreeSet<RelPath>>,
}

pub struct Snapshot {
    tree: Arc<Tree>,
    /// Sorted by path. They matter only to a job whose inputs reach them.
    flaws: Vec<(String, Flaw)>,
}

enum Flaw {
    MissingSubmodule,
    /// It is tracked, and a sparse checkout leaves it out.
    NotCheckedOut,
    LfsPointer,
    LeavesProject {
        target: PathBuf,
        is_folder: bool,
    },
    /// hermetic's own evidence, or a private key, that git does not track. No wildcard selects it.
    OnlyIfNamed,
    Unusable(Error),
}

impl Drop for Snapshot {
    /// Freeing a name for each file takes a while, and nothing needs to wait for it.
    fn drop(&mut self) {
        let tree = std::mem::replace(&mut self.tree, Tree::empty());
        rayon::spawn(move || drop(tree));
    }
}

impl Snapshot {
    /// Hashes what any of the inputs selects. `git` is that of the scope's root.
    pub fn scan(scope: &Scope<'_>, git: Lookup, stamps: &Stamps) -> Result<Self> {
        let (tree, mut flaws) = walk::walk(scope, git.wait()?, stamps)?;
        flaws.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Self { tree, flaws })
    }

    /// Drops every file that `listed` does not have, and returns the paths of those that are source.
    pub fn keep_only(&mut self, listed: &BTreeSet<RelPath>) -> Result<Vec<RelPath>> {
        let (kept, dropped): (Listing, Listing) =
            self.tree.listing().into_iter().partition(|(path, _)| listed.contains(path));
        self.tree = Tree::from_listing(&kept)?;
        let no_source: HashSet<&str> = self.only_if_named().collect();
        let dropped = dropped.into_keys().filter(|path| !no_source.contains(path.as_str())).collect();
        self.flaws.retain(|(path, flaw)| {
            matches!(flaw, Flaw::MissingSubmodule | Flaw::NotCheckedOut)
                || RelPath::new(path).is_ok_and(|path| listed.contains(&path))
        });
        Ok(dropped)
    }

    fn only_if_named(&self) -> impl Iterator<Item = &str> {
        self.flaws.iter().filter(|(_, flaw)| matches!(flaw, Flaw::OnlyIfNamed)).map(|(path, _)| path.as_str())
    }

    /// A file that lies at, under or above `path`.
    pub fn occupant(&self, path: &RelPath) -> Option<String> {
        let (mut tree, mut names, mut found) = (&self.tree, path.names(), Vec::new());
        loop {
            let name = names.next().or_else(|| Some(tree.entries().first()?.0.as_str()))?;
            found.push(name);
            match tree.get(name)? {
                Node::Leaf(_) => return Some(found.join("/")),
                Node::Folder(inner) => tree = inner,
            }
        }
    }

    /// The part that `inputs`, which took part in the scan, selects.
    pub fn select(&self, inputs: &Patterns) -> Result<Arc<Tree>> {
        let leave_out = "leave it out with a `!` pattern in `inputs`";
        let (mut pointers, mut absent) = (Vec::new(), Vec::new());
        for (path, flaw) in &self.flaws {
            let Some(cursor) = inputs.at(path) else { continue };
            let path = || printable(path);
            match flaw {
                Flaw::LfsPointer => pointers.extend(cursor.selects().then(path)),
                Flaw::NotCheckedOut => absent.extend(cursor.selects().then(path)),
                Flaw::Unusable(error) => return Err(error.clone().hint(format!("mend it, or {leave_out}"))),
                Flaw::MissingSubmodule => {
                    return Err(Error::input(format!("the submodule `{}` is not checked out", path()))
                        .hint(format!("run `git submodule update --init --recursive`, or {leave_out}")));
                }
                Flaw::LeavesProject { target, is_folder } if *is_folder || cursor.selects() => {
                    let (path, target) = (path(), printable(&target.to_string_lossy()));
                    return Err(Error::input(format!("`{path}` is a symlink to `{target}`, which leads outside the project"))
                        .hint("a step has only what is in the manifest's folder: make the link relative, move the manifest up, or pin the target as a [source]")
                        .hint(format!("if no step reads it, {leave_out}")));
                }
                Flaw::LeavesProject { .. } | Flaw::OnlyIfNamed => {}
            }
        }
        for (files, what, cure) in [
            (
                absent,
                "these inputs are tracked, but the sparse checkout lacks them",
                "`git sparse-checkout add FOLDER`",
            ),
            (pointers, "these inputs are Git LFS pointers, not their content", "`git lfs pull`"),
        ] {
            if !files.is_empty() {
                return Err(Error::input(format!(
                    "{what}:\n{}",
                    explain::list(&files, MOST_NAMED).trim_end()
                ))
                .hint(format!("run {cure}, or leave them out with a `!` pattern in `inputs`")));
            }
        }
        let unnamed = self.only_if_named().filter(|path| !inputs.spells_out(path)).map(Pattern::excluding);
        Ok(self.tree.select(&Patterns::new(inputs.iter().cloned().chain(unnamed).collect()).start()))
    }
}
