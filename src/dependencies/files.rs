//! Reading the files that name dependencies, from the checkout or from a pinned source.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::base::{Cursor, Document, Error, Patterns, RelPath, Result, entries, from_here, read_at_most};
use crate::model::plan::{Entry, Source};
use crate::model::{Leaf, Node, Tree};
use crate::source::{Project, pinned};
use crate::store::Context;

const MAX_BYTES: u64 = 16 << 20;
/// How deep `**` looks.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy)]
pub struct Files<'a> {
    pub cx: &'a Context,
    pub project: &'a Project,
}

/// The folder that holds `path`; empty for the manifest's.
pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// `relative` from `folder`, with no `.` or `..` left. `None` if that leads outside the project.
pub fn join(folder: &str, relative: &str) -> Option<String> {
    let mut names = Vec::new();
    for name in folder.split('/').chain(relative.split('/')) {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()?),
            name => names.push(name),
        }
    }
    (!relative.starts_with('/')).then(|| names.join("/"))
}

/// What `tree` has at `path`. Links are not followed.
pub fn node_at(tree: &Arc<Tree>, path: &str) -> Option<Node> {
    path.split('/').filter(|name| !name.is_empty()).try_fold(Node::Folder(tree.clone()), |node, name| {
        let Node::Folder(folder) = node else { return None };
        folder.get(name).cloned()
    })
}

/// The text of a file of a stored tree, under the name `shown`.
pub fn read_stored(cx: &Context, tree: &Arc<Tree>, path: &str, shown: &str) -> Result<Option<Document>> {
    Ok(stored_bytes(cx, tree, path, shown)?
        .map(|bytes| Document::new(shown, &String::from_utf8_lossy(&bytes))))
}

fn stored_bytes(cx: &Context, tree: &Arc<Tree>, path: &str, shown: &str) -> Result<Option<Vec<u8>>> {
    match node_at(tree, path) {
        Some(Node::Leaf(Leaf::File { size, .. })) if size > MAX_BYTES => {
            Err(Error::input(format!("{shown} is larger than the limit of 16 MiB")))
        }
        Some(Node::Leaf(Leaf::File { digest, .. })) => cx.store.read_blob(digest).map(Some),
        _ => Ok(None),
    }
}

impl Files<'_> {
    /// The innermost source that `path` lies in.
    fn source_of(&self, path: &str) -> Option<&Source> {
        self.project.plan.sources.iter().rfind(|source| Path::new(path).starts_with(&source.at))
    }

    /// Where `path` is, unless it lies in a pinned source.
    fn on_disk(&self, path: &str) -> PathBuf {
        let local = self.source_of(path).and_then(|source| {
            Some(
                self.project
                    .local_sources
                    .get(&source.name)?
                    .join(Path::new(path).strip_prefix(&source.at).ok()?),
            )
        });
        local.unwrap_or_else(|| self.project.root.join(path))
    }

    /// The files of the pinned source that `path` lies in, and the path within them.
    fn in_source<'p>(&self, path: &'p str) -> Result<Option<(Arc<Tree>, &'p str)>> {
        let is_pinned = |source: &&Source| !self.project.local_sources.contains_key(&source.name);
        let Some(source) = self.source_of(path).filter(is_pinned) else { return Ok(None) };
        let (rest, mut tree) =
            (&path[source.at.as_str().len()..], pinned::tree(self.cx, self.project, source)?);
        if let Some(Node::Leaf(leaf)) = node_at(&tree, rest)
            && leaf.blob().is_some_and(|blob| !self.cx.store.has(blob))
        {
            tree = pinned::fetch(self.cx, self.project, source)?;
        }
        Ok(Some((tree, rest)))
    }

    /// `None` if there is no such file. `path` starts at the manifest's folder.
    pub fn read(&self, path: &str) -> Result<Option<Document>> {
        let shown = from_here(&self.on_disk(path)).to_string_lossy().into_owned();
        Ok(self.read_bytes(path)?.map(|bytes| Document::new(&shown, &String::from_utf8_lossy(&bytes))))
    }

    pub fn read_bytes(&self, path: &str) -> Result<Option<Vec<u8>>> {
        if let Some((tree, rest)) = self.in_source(path)? {
            return stored_bytes(self.cx, &tree, rest, path);
        }
        let file = self.on_disk(path);
        file.is_file().then(|| read_at_most(&file, MAX_BYTES)).transpose()
    }

    /// The sorted names in `folder`, each with whether it is a folder.
    pub fn list(&self, folder: &str) -> Result<Vec<(String, bool)>> {
        let mut names = match self.in_source(folder)?.map(|(tree, rest)| node_at(&tree, rest)) {
            Some(Some(Node::Folder(tree))) => Vec::from_iter(
                tree.entries().iter().map(|(name, node)| (name.clone(), matches!(node, Node::Folder(_)))),
            ),
            Some(_) => Vec::new(),
            None => Vec::from_iter(entries(&self.on_disk(folder)).iter().filter_map(|path| {
                Some((path.file_name()?.to_str()?.to_owned(), path.is_dir() && !path.is_symlink()))
            })),
        };
        for source in &self.project.plan.sources {
            let below = source.at.as_ref().strip_prefix(folder).ok().and_then(|rest| rest.iter().next());
            names.extend(below.map(|name| (name.to_string_lossy().into_owned(), true)));
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// The sorted paths of the files that `pattern` selects.
    pub fn matching(&self, pattern: &str) -> Result<Vec<String>> {
        let mut found = Vec::new();
        self.gather("", &Patterns::parse([&pattern.to_owned()])?.start(), &mut found)?;
        Ok(found)
    }

    fn gather(&self, folder: &str, cursor: &Cursor<'_>, found: &mut Vec<String>) -> Result<()> {
        for (name, is_folder) in self.list(folder)? {
            let Some((cursor, path)) = cursor.enter(&name).zip(join(folder, &name)) else { continue };
            if !is_folder {
                found.extend(cursor.selects().then_some(path));
            } else if name != ".git" && path.matches('/').count() < MAX_DEPTH {
                self.gather(&path, &cursor, found)?;
            }
        }
        Ok(())
    }

    /// The path and the text of each file that `entry` names. A pattern may name none, and a plain path must exist.
    pub fn of_entry(&self, entry: &Entry) -> Result<Vec<(RelPath, Document)>> {
        let text = entry.path.as_str();
        let read = |path: &str| Ok(RelPath::new(path).ok().zip(self.read(path)?));
        if let Some(file) = read(text)? {
            return Ok(vec![file]);
        }
        if !entry.is_pattern() {
            let names = self.list(parent(text))?;
            return Err(Error::input(format!("`dependencies` names `{text}`, and there is no such file"))
                .at(entry.place.clone())
                .suggest(file_name(text), names.iter().map(|(name, _)| name.as_str())));
        }
        let paths = self.matching(text).map_err(|error| error.at(entry.place.clone()))?;
        paths.iter().filter_map(|path| read(path).transpose()).collect()
    }
}
