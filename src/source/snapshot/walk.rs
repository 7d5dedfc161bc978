//! The parallel walk that decides which files are source, and hashes them.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;
use rustix::fs::{AtFlags, FileType, statat};

use super::own_folder::OwnFolder;
use super::{Flaw, Scope, links};
use crate::base::gitignore::Rules;
use crate::base::{Cursor, Error, IoContext, RelPath, Result, path};
use crate::model::tree::{self, MAX_DEPTH};
use crate::model::{Leaf, Node, Tree, output_names};
use crate::source::sniff::Nature;
use crate::source::stamps::{FolderStamps, Stamps};
use crate::source::work_tree::WorkTree;

type Flaws = Vec<(String, Flaw)>;

struct Walk<'a> {
    scope: &'a Scope<'a>,
    skip: Paths<'a>,
    outs: Paths<'a>,
    stamps: &'a Stamps,
    flaws: Mutex<Flaws>,
}

/// Each with its last name, which is far quicker to compare.
struct Paths<'a>(Vec<(Cow<'a, str>, &'a Path)>);

/// What a folder inherits from those above it.
struct Position<'a> {
    cursors: Vec<Cursor<'a>>,
    depth: usize,
    git: Option<Git>,
    /// Set in and below a folder that hermetic has written to.
    own: Option<Arc<OwnFolder>>,
}

/// A name in a folder that is being walked.
struct Entry<'a> {
    folder: &'a File,
    stamps: &'a FolderStamps<'a>,
    name: &'a OsStr,
    kind: Option<fs::FileType>,
}

#[derive(Clone)]
struct Git {
    tree: Arc<WorkTree>,
    rules: Rules,
    /// The folder is ignored, so only what is tracked in it counts.
    ignored: bool,
}

#[derive(PartialEq)]
enum Standing {
    Plain,
    IgnoredButTracked,
    Ignored,
}

impl<'a> Paths<'a> {
    fn new(paths: &'a [PathBuf]) -> Self {
        Self(paths.iter().filter_map(|path| Some((path.file_name()?.to_string_lossy(), &**path))).collect())
    }

    fn has(&self, name: &str, path: &Path) -> bool {
        self.0.iter().any(|(last, whole)| *last == name && *whole == path)
    }
}

/// `git` is what `WorkTree::owning` gives for the root.
pub fn walk(
    scope: &Scope<'_>,
    git: Option<(WorkTree, Rules, bool)>,
    stamps: &Stamps,
) -> Result<(Arc<Tree>, Flaws)> {
    let walk = Walk {
        scope,
        skip: Paths::new(scope.skip),
        outs: Paths::new(scope.outs),
        stamps,
        flaws: Mutex::default(),
    };
    let git = git.map(|(tree, rules, ignored)| walk.enter_work_tree(tree, rules, ignored)).transpose()?;
    let cursors = scope.inputs.iter().map(|inputs| inputs.start()).collect();
    let tree = walk.folder(scope.root, Position { cursors, depth: 0, git, own: None })?;
    Ok((tree, walk.flaws.into_inner()))
}

impl Walk<'_> {
    fn flaw(&self, path: &Path, flaw: Flaw) {
        if let Ok(path) = path.strip_prefix(self.scope.root) {
            self.flaws.lock().push((path.to_string_lossy().into_owned(), flaw));
        }
    }

    fn enter_work_tree(&self, tree: WorkTree, rules: Rules, ignored: bool) -> Result<Git> {
        tree.not_checked_out()?.iter().for_each(|path| self.flaw(path, Flaw::NotCheckedOut));
        tree.missing_submodules()?.iter().for_each(|path| self.flaw(path, Flaw::MissingSubmodule));
        Ok(Git { tree: Arc::new(tree), rules, ignored })
    }

    /// Whether the listing that is being audited has `path`, or anything under it.
    fn is_listed(&self, path: &Path) -> bool {
        let Some(listed) = self.scope.listed else { return false };
        let inside = path.strip_prefix(self.scope.root).ok().and_then(Path::to_str);
        inside.and_then(|inside| RelPath::new(inside).ok()).is_some_and(|inside| {
            let mut namesakes =
                listed.range(&inside..).take_while(|other| other.as_str().starts_with(inside.as_str()));
            namesakes.any(|other| other.as_ref().starts_with(&inside))
        })
    }

    /// Whether the user has said that `path`, or something under it, is source. Outside a work tree only
    /// a listing can say so: that of a build which was made in one.
    fn is_tracked(&self, at: &Position<'_>, path: &Path) -> Result<bool> {
        Ok(self.is_listed(path) || at.git.as_ref().map_or(Ok(false), |git| git.tree.tracks(path))?)
    }

    /// Whether an entry of the folder at `at` is source.
    fn standing(&self, at: &Position<'_>, path: &Path, is_folder: bool) -> Result<Standing> {
        if let Some(own) = &at.own {
            match (own.wrote(path), is_folder) {
                // Git is asked only about other people's files, which are rare.
                (true, true) if own.is_current => return Ok(Standing::Plain),
                (true, false) if own.is_current => return Ok(Standing::Ignored),
                (false, _) | (_, true) if !own.is_dedicated => {}
                _ if self.is_tracked(at, path)? => return Ok(Standing::Plain),
                _ => return Ok(Standing::Ignored),
            }
        }
        Ok(match at.git.as_ref().filter(|git| git.ignored || git.rules.ignore(path, is_folder)) {
            None => Standing::Plain,
            Some(git) if git.tree.tracks(path)? => Standing::IgnoredButTracked,
            Some(_) => Standing::Ignored,
        })
    }

    fn folder(&self, path: &Path, mut at: Position<'_>) -> Result<Arc<Tree>> {
        let list = || -> io::Result<(Vec<_>, File)> {
            let named = |entry: fs::DirEntry| (entry.file_name(), entry.file_type().ok());
            let entries = fs::read_dir(path)?.map(|entry| entry.map(named)).collect::<io::Result<_>>()?;
            Ok((entries, File::open(path)?))
        };
        let (entries, folder) = match list() {
            Err(cause) if at.depth > 0 => {
                return Ok(self.unreadable(path, cause).unwrap_or_else(Tree::empty));
            }
            entries => entries.cannot_input("list", path)?,
        };
        let has = |wanted: &str| entries.iter().any(|(name, _)| name == wanted);
        if at.depth > 0 {
            if !at.own.as_ref().is_some_and(|own| own.is_dedicated) {
                at.own = OwnFolder::recognise(path, has).map(Arc::new).or(at.own);
            }
            if has(".git") && at.git.is_some() {
                let tree = WorkTree::at(path);
                let rules = tree.excludes()?;
                (at.git, at.own) =
                    (Some(self.enter_work_tree(tree, rules, false)?), at.own.filter(|own| own.is_current));
            }
        }
        if let Some(git) = at.git.as_mut().filter(|_| has(".gitignore")) {
            git.rules = git.rules.with_gitignore(path)?;
        }
        // One buffer holds each entry's path in turn.
        let start = || path.join("").into_os_string().into_vec();
        let (length, stamps) = (start().len(), self.stamps.of_folder(path));
        let nodes = entries.into_par_iter().map_init(start, |buffer, (name, kind)| {
            buffer.truncate(length);
            buffer.extend_from_slice(name.as_bytes());
            let path = Path::new(OsStr::from_bytes(buffer));
            let entry =
                Entry { folder: &folder, stamps: &stamps, name: OsStr::from_bytes(&buffer[length..]), kind };
            Ok(match text(name) {
                Ok(name) => self.entry(&entry, &name, path, &at)?.map(|node| (name, node)),
                Err(name) => self
                    .entry(&entry, &name.to_string_lossy(), path, &at)?
                    .and_then(|_| self.not_utf8(path, "name")),
            })
        });
        let mut nodes: Vec<_> = nodes
            .collect::<Vec<Result<_>>>()
            .into_iter()
            .filter_map(Result::transpose)
            .collect::<Result<_>>()?;
        nodes.shrink_to_fit();
        Ok(Tree::new(nodes))
    }

    fn entry(&self, entry: &Entry<'_>, name: &str, path: &Path, at: &Position<'_>) -> Result<Option<Node>> {
        if self.skip.has(name, path) || name == ".git" || name.starts_with(output_names::STAGING) {
            return Ok(None);
        }
        let is_out = self.outs.has(name, path);
        let mut cursors = at.cursors.iter().filter_map(|cursor| cursor.enter(name)).peekable();
        if !entry.kind.is_some_and(|kind| kind.is_dir()) {
            let is_link = cursors.peek().is_some() && entry.kind.is_some_and(|kind| kind.is_symlink());
            let is_selected = cursors.any(|cursor| cursor.selects());
            if is_out || !(is_selected || is_link) || self.standing(at, path, false)? == Standing::Ignored {
                return Ok(None);
            }
            if is_link {
                self.check_link(path);
            }
            return if is_selected { Ok(self.leaf(entry, path, at)?.map(Node::Leaf)) } else { Ok(None) };
        }
        let cursors: Vec<Cursor<'_>> = cursors.collect();
        if cursors.is_empty() {
            return Ok(None);
        }
        let own = if is_out { Some(Arc::new(OwnFolder::current(path))) } else { at.own.clone() };
        let standing = if is_out { Standing::Plain } else { self.standing(at, path, true)? };
        if standing == Standing::Ignored {
            return Ok(None);
        }
        if at.depth == MAX_DEPTH {
            self.flaw(path, Flaw::Unusable(tree::too_deep(&path.to_string_lossy())));
            return Ok(None);
        }
        let git = at.git.clone().map(|git| Git { ignored: standing == Standing::IgnoredButTracked, ..git });
        // One cursor that takes everything makes the others needless.
        let cursors = cursors
            .iter()
            .find(|cursor| cursor.selects_all_below())
            .cloned()
            .map_or(cursors, |all| vec![all]);
        let tree = self.folder(path, Position { cursors, depth: at.depth + 1, git, own })?;
        Ok((!tree.is_empty()).then_some(Node::Folder(tree)))
    }

    /// A link to a folder that hermetic writes to hides no source. Nor is one refused in an audit of a build
    /// that had it.
    fn check_link(&self, path: &Path) {
        if !links::leaves(self.scope.root, path) || self.is_listed(path) {
            return;
        }
        let real = path.canonicalize().ok();
        let is_ours = real.as_ref().is_some_and(|real| {
            self.scope.outs.contains(real)
                || OwnFolder::recognise(real, |_| true).is_some_and(|own| own.is_dedicated)
        });
        if !is_ours {
            let target = fs::read_link(path).unwrap_or_default();
            self.flaw(
                path,
                Flaw::LeavesProject { target, is_folder: real.is_some_and(|real| real.is_dir()) },
            );
        }
    }

    fn leaf(&self, entry: &Entry<'_>, path: &Path, at: &Position<'_>) -> Result<Option<Leaf>> {
        let Some((leaf, nature)) =
            self.read(entry, path).unwrap_or_else(|cause| self.unreadable(path, cause))
        else {
            return Ok(None);
        };
        match nature {
            Nature::Ordinary => {}
            Nature::LfsPointer => self.flaw(path, Flaw::LfsPointer),
            // A tarball cannot tell the user's key from those of the project's tests.
            Nature::PrivateKey if at.git.is_none() => {}
            Nature::PrivateKey | Nature::Evidence if self.is_tracked(at, path)? => {}
            Nature::PrivateKey | Nature::Evidence => self.flaw(path, Flaw::OnlyIfNamed),
        }
        Ok(Some(leaf))
    }

    /// Sockets, pipes and devices are no source, as in git.
    fn read(&self, entry: &Entry<'_>, path: &Path) -> io::Result<Option<(Leaf, Nature)>> {
        let found = statat(entry.folder, entry.name, AtFlags::SYMLINK_NOFOLLOW)?;
        let kind = FileType::from_raw_mode(found.st_mode);
        if kind.is_symlink() {
            return Ok(match text(fs::read_link(path)?.into_os_string()) {
                Ok(link) => Some((Leaf::Link { link }, Nature::Ordinary)),
                Err(_) => self.not_utf8(path, "target"),
            });
        }
        if !kind.is_file() {
            return Ok(None);
        }
        let content = entry.stamps.content(path, &found)?;
        Ok(Some((Leaf::file(content.blob, found.st_mode & 0o100 != 0), content.nature)))
    }

    /// What vanished during the walk is simply not there.
    fn unreadable<T>(&self, path: &Path, cause: io::Error) -> Option<T> {
        if cause.kind() == io::ErrorKind::NotFound {
            return None;
        }
        Err(cause).cannot_input("read", path).map_err(|error| self.flaw(path, Flaw::Unusable(error))).ok()
    }

    fn not_utf8<T>(&self, path: &Path, part: &str) -> Option<T> {
        self.flaw(path, Flaw::Unusable(Error::input(format!("the {part} of {path:?} is not UTF-8"))));
        None
    }
}

/// Also refuses the characters that stand for raw bytes in a tree.
fn text(name: OsString) -> Result<String, OsString> {
    let text = name.into_string()?;
    if text.is_ascii() || *path::to_disk(&text) == *text { Ok(text) } else { Err(text.into()) }
}
