//! The source as a tree of digests, and the private copies of it that steps run on.

pub mod collected;
mod copies;
mod materialize;
mod own_folder;
mod walk;

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

pub use copies::{Copies, CopyRequest};
pub use materialize::{Origin, Stop, TreeCopy, create, materialize};
pub use walk::Scope;

use self::walk::Problem;
use super::lfs;
use super::stamps::Stamps;
use super::work_tree::Lookup;
use crate::base::{Error, Pattern, Patterns, RelPath, Result, printable};
use crate::model::{Listing, Node, Tree, explain, output_names};

/// How many files an error names.
const MOST_NAMED: usize = 20;

pub struct Snapshot {
    tree: Arc<Tree>,
    /// Sorted by path. They matter only to a job whose inputs reach them.
    problems: Vec<(String, Problem)>,
}

/// The paths of the files that a step with no `inputs` would get from `root`.
pub fn paths(root: &Path) -> Result<Vec<String>> {
    let (inputs, outs) = (Patterns::parse(&["**".to_owned()])?, [root.join(output_names::DEFAULT_FOLDER)]);
    let scope = Scope { root, inputs: &[&inputs], skip: &[], outs: &outs, listed: None };
    let snapshot = Snapshot::scan(&scope, Lookup::start(root.to_owned()), &Stamps::none())?;
    Ok(snapshot.tree.listing().keys().map(|path| path.as_str().to_owned()).collect())
}

impl Drop for Snapshot {
    /// Freeing a large tree takes a while, so it is done in the background.
    fn drop(&mut self) {
        let tree = std::mem::replace(&mut self.tree, Tree::empty());
        rayon::spawn(move || drop(tree));
    }
}

impl Snapshot {
    /// Hashes what any of the inputs selects. `git` looks up the work tree of `scope.root`.
    pub fn scan(scope: &Scope<'_>, git: Lookup, stamps: &Stamps) -> Result<Self> {
        let (tree, mut problems) = walk::walk(scope, git.wait()?, stamps)?;
        problems.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Self { tree, problems })
    }

    /// Drops every file that `listed` does not have, and returns the paths of those that are source.
    pub fn keep_only(&mut self, listed: &BTreeSet<RelPath>) -> Result<Vec<RelPath>> {
        let (kept, dropped): (Listing, Listing) =
            self.tree.listing().into_iter().partition(|(path, _)| listed.contains(path));
        self.tree = Tree::from_listing(&kept)?;
        let no_source: HashSet<&str> = self.only_if_named().collect();
        let dropped = dropped.into_keys().filter(|path| !no_source.contains(path.as_str())).collect();
        self.problems.retain(|(path, problem)| {
            matches!(problem, Problem::MissingSubmodule | Problem::NotCheckedOut)
                || RelPath::new(path).is_ok_and(|path| listed.contains(&path))
        });
        Ok(dropped)
    }

    /// For a folder that stands in for the pinned source at `at`: the files that the scan's `inputs` select,
    /// and a snapshot that has them there. As in a pinned source, a symlink may lead anywhere.
    pub fn into_source_at(mut self, at: &RelPath, inputs: &Patterns) -> (Arc<Tree>, Self) {
        let files = self.select_unchecked(inputs);
        let problems = self.problems.drain(..).filter(|(path, problem)| {
            inputs.at(path).is_some() && !matches!(problem, Problem::LeavesProject { .. })
        });
        let problems = problems.map(|(path, problem)| (format!("{at}/{path}"), problem)).collect();
        let tree = Tree::empty().graft(at.as_str(), Node::Folder(self.tree.clone()));
        (files, Self { tree, problems })
    }

    fn only_if_named(&self) -> impl Iterator<Item = &str> {
        self.problems
            .iter()
            .filter(|(_, problem)| matches!(problem, Problem::OnlyIfNamed))
            .map(|(path, _)| path.as_str())
    }

    /// A file that lies at, under or above `path`.
    pub fn conflict_with(&self, path: &RelPath) -> Option<String> {
        self.tree.leaf_in_the_way(path)
    }

    /// The files that `inputs` selects. It must be one of the `Scope::inputs` of the scan.
    pub fn select(&self, inputs: &Patterns) -> Result<Arc<Tree>> {
        let leave_out = "leave it out with a `!` pattern in `inputs`";
        let (mut pointers, mut absent) = (Vec::new(), Vec::new());
        for (path, problem) in &self.problems {
            let Some(cursor) = inputs.at(path) else { continue };
            let (name, path) = (path, || printable(path));
            match problem {
                Problem::LfsPointer => pointers.extend(cursor.selects().then(|| name.clone())),
                Problem::NotCheckedOut => absent.extend(cursor.selects().then(path)),
                Problem::Unusable(error) => {
                    return Err(error.clone().hint(format!("mend it, or {leave_out}")));
                }
                Problem::MissingSubmodule => {
                    return Err(Error::input(format!("the submodule `{}` is not checked out", path()))
                        .hint(format!("run `git submodule update --init --recursive`, or {leave_out}")));
                }
                Problem::LeavesProject { target, is_folder } if *is_folder || cursor.selects() => {
                    let (path, target) = (path(), printable(&target.to_string_lossy()));
                    return Err(Error::input(format!("`{path}` is a symlink to `{target}`, which leads outside the project"))
                        .hint("a step has only what is in the manifest's folder: make the link relative, move the manifest up, or pin the target as a [source]")
                        .hint(format!("if no step reads it, {leave_out}")));
                }
                Problem::LeavesProject { .. } | Problem::OnlyIfNamed => {}
            }
        }
        if !absent.is_empty() {
            let files = explain::list(&absent, MOST_NAMED);
            let message = format!(
                "these inputs are tracked, but the sparse checkout lacks them:\n{}",
                files.trim_end()
            );
            return Err(Error::input(message).hint(
                "run `git sparse-checkout add FOLDER`, or leave them out with a `!` pattern in `inputs`",
            ));
        }
        lfs::refuse(&pointers, &self.tree, "run `git lfs pull`")?;
        Ok(self.select_unchecked(inputs))
    }

    fn select_unchecked(&self, inputs: &Patterns) -> Arc<Tree> {
        let unnamed = self.only_if_named().filter(|path| !inputs.spells_out(path)).map(Pattern::excluding);
        self.tree.select(&Patterns::new(inputs.iter().cloned().chain(unnamed).collect()).start())
    }
}
