//! The parallel walk that decides which files are source, and hashes them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;
use rustix::fs::{AtFlags, FileType, statat};

use super::own_folder::OwnFolder;
use crate::base::gitignore::Rules;
use crate::base::{Cursor, Error, IoContext, Patterns, RelPath, Result, path};
use crate::model::contract::{NEEDS_DIR, SOURCE_DIR};
use crate::model::tree::{self, MAX_DEPTH};
use crate::model::{Leaf, Node, Tree, output_names};
use crate::source::sniff::FileKind;
use crate::source::stamps::{FolderStamps, Stamps};
use crate::source::work_tree::WorkTree;

/// The kernel's own limit. A loop leads nowhere, on the host as in a step.
const MAX_LINKS: usize = 40;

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

/// Why a path cannot be used as source just as it is.
pub enum Problem {
    MissingSubmodule,
    /// It is tracked, and a sparse checkout leaves it out.
    NotCheckedOut,
    LfsPointer,
    LeavesProject {
        target: PathBuf,
        is_folder: bool,
    },
    /// A file that hermetic wrote about a build, or a private key, and not tracked. No wildcard selects it.
    OnlyIfNamed,
    Unusable(Error),
}

type Problems = Vec<(String, Problem)>;

struct Walk<'a> {
    scope: &'a Scope<'a>,
    skip: Paths<'a>,
    outs: Paths<'a>,
    stamps: &'a Stamps,
    problems: Mutex<Problems>,
}

/// A set of paths. Each is kept with its last name, which is far quicker to compare.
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
enum Status {
    Included,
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
) -> Result<(Arc<Tree>, Problems)> {
    let (skip, outs) = (Paths::new(scope.skip), Paths::new(scope.outs));
    let walk = Walk { scope, skip, outs, stamps, problems: Mutex::default() };
    let git = git.map(|(tree, rules, ignored)| walk.enter_work_tree(tree, rules, ignored)).transpose()?;
    let cursors = scope.inputs.iter().map(|inputs| inputs.start()).collect();
    let tree = walk.folder(scope.root, Position { cursors, depth: 0, git, own: None })?;
    Ok((tree, walk.problems.into_inner()))
}

impl Walk<'_> {
    fn note(&self, path: &Path, problem: Problem) {
        if let Ok(path) = path.strip_prefix(self.scope.root) {
            self.problems.lock().push((path.to_string_lossy().into_owned(), problem));
        }
    }

    fn enter_work_tree(&self, tree: WorkTree, rules: Rules, ignored: bool) -> Result<Git> {
        tree.not_checked_out()?.iter().for_each(|path| self.note(path, Problem::NotCheckedOut));
        tree.missing_submodules()?.iter().for_each(|path| self.note(path, Problem::MissingSubmodule));
        Ok(Git { tree: Arc::new(tree), rules, ignored })
    }

    /// Whether the listing that is being audited has `path`, or anything under it.
    fn is_listed(&self, path: &Path) -> bool {
        let Some(listed) = self.scope.listed else { return false };
        let inside = path.strip_prefix(self.scope.root).ok().and_then(Path::to_str);
        inside.and_then(|inside| RelPath::new(inside).ok()).is_some_and(|inside| {
            let mut with_prefix =
                listed.range(&inside..).take_while(|other| other.as_str().starts_with(inside.as_str()));
            with_prefix.any(|other| other.as_ref().starts_with(&inside))
        })
    }

    /// Whether git tracks `path`, or something under it. An audit may run outside a work tree, so what
    /// the audited build listed counts as tracked too.
    fn is_tracked(&self, at: &Position<'_>, path: &Path) -> Result<bool> {
        Ok(self.is_listed(path) || at.git.as_ref().map_or(Ok(false), |git| git.tree.tracks(path))?)
    }

    /// Whether an entry of the folder at `at` is source.
    fn status(&self, at: &Position<'_>, path: &Path, is_folder: bool) -> Result<Status> {
        if let Some(own) = &at.own {
            match (own.wrote(path), is_folder) {
                // Git is asked only about other people's files, which are rare.
                (true, true) if own.is_current => return Ok(Status::Included),
                (true, false) if own.is_current => return Ok(Status::Ignored),
                (false, _) | (_, true) if !own.is_dedicated => {}
                _ if self.is_tracked(at, path)? => return Ok(Status::Included),
                _ => return Ok(Status::Ignored),
            }
        }
        Ok(match at.git.as_ref().filter(|git| git.ignored || git.rules.ignore(path, is_folder)) {
            None => Status::Included,
            Some(git) if git.tree.tracks(path)? => Status::IgnoredButTracked,
            Some(_) => Status::Ignored,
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
        let nodes: Vec<Result<_>> = nodes.collect();
        let mut nodes: Vec<_> = nodes.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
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
            if is_out || !(is_selected || is_link) || self.status(at, path, false)? == Status::Ignored {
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
        let status = if is_out { Status::Included } else { self.status(at, path, true)? };
        if status == Status::Ignored {
            return Ok(None);
        }
        if at.depth == MAX_DEPTH {
            self.note(path, Problem::Unusable(tree::too_deep(&path.to_string_lossy())));
            return Ok(None);
        }
        let git = at.git.clone().map(|git| Git { ignored: status == Status::IgnoredButTracked, ..git });
        // If one pattern list selects all below, the others need not be matched.
        let all = cursors.iter().find(|cursor| cursor.selects_all_below()).cloned();
        let cursors = all.map_or(cursors, |all| vec![all]);
        let tree = self.folder(path, Position { cursors, depth: at.depth + 1, git, own })?;
        Ok((!tree.is_empty()).then_some(Node::Folder(tree)))
    }

    /// Notes a symlink that leads outside the project. One to a folder that hermetic writes to is allowed,
    /// since no source is there. So is one that an audited build had.
    fn check_link(&self, path: &Path) {
        if !leads_outside(self.scope.root, path) || self.is_listed(path) {
            return;
        }
        let real = path.canonicalize().ok();
        let is_ours = real.as_ref().is_some_and(|real| {
            self.scope.outs.contains(real)
                || OwnFolder::recognise(real, |_| true).is_some_and(|own| own.is_dedicated)
        });
        if !is_ours {
            let target = fs::read_link(path).unwrap_or_default();
            let is_folder = real.is_some_and(|real| real.is_dir());
            self.note(path, Problem::LeavesProject { target, is_folder });
        }
    }

    fn leaf(&self, entry: &Entry<'_>, path: &Path, at: &Position<'_>) -> Result<Option<Leaf>> {
        let Some((leaf, kind)) = self.read(entry, path).unwrap_or_else(|cause| self.unreadable(path, cause))
        else {
            return Ok(None);
        };
        match kind {
            FileKind::Ordinary => {}
            FileKind::LfsPointer => self.note(path, Problem::LfsPointer),
            // Without git, the user's key cannot be told from those of the project's tests.
            FileKind::PrivateKey if at.git.is_none() => {}
            FileKind::PrivateKey | FileKind::Evidence if self.is_tracked(at, path)? => {}
            FileKind::PrivateKey | FileKind::Evidence => self.note(path, Problem::OnlyIfNamed),
        }
        Ok(Some(leaf))
    }

    /// Sockets, pipes and devices are no source, as in git.
    fn read(&self, entry: &Entry<'_>, path: &Path) -> io::Result<Option<(Leaf, FileKind)>> {
        let found = statat(entry.folder, entry.name, AtFlags::SYMLINK_NOFOLLOW)?;
        let kind = FileType::from_raw_mode(found.st_mode);
        if kind.is_symlink() {
            return Ok(match text(fs::read_link(path)?.into_os_string()) {
                Ok(link) => Some((Leaf::Link { link }, FileKind::Ordinary)),
                Err(_) => self.not_utf8(path, "target"),
            });
        }
        if !kind.is_file() {
            return Ok(None);
        }
        let content = entry.stamps.content(path, &found)?;
        Ok(Some((Leaf::file(content.blob, found.st_mode & 0o100 != 0), content.kind)))
    }

    /// Notes the error, unless the file has only vanished during the walk.
    fn unreadable<T>(&self, path: &Path, cause: io::Error) -> Option<T> {
        if cause.kind() == io::ErrorKind::NotFound {
            return None;
        }
        Err(cause).cannot_input("read", path).map_err(|error| self.note(path, Problem::Unusable(error))).ok()
    }

    fn not_utf8<T>(&self, path: &Path, part: &str) -> Option<T> {
        self.note(path, Problem::Unusable(Error::input(format!("the {part} of {path:?} is not UTF-8"))));
        None
    }
}

/// The name, if it is UTF-8 and has none of the characters that stand for raw bytes in a tree.
fn text(name: OsString) -> Result<String, OsString> {
    let text = name.into_string()?;
    if text.is_ascii() || *path::to_disk(&text) == *text { Ok(text) } else { Err(text.into()) }
}

/// Whether the symlink `link`, which lies under `root`, leads out of `root`, by itself or through others.
/// An absolute target does, unless it names what every step has: `/src`, `/in` or `/dev/null`.
fn leads_outside(root: &Path, link: &Path) -> bool {
    let mut rest = link.strip_prefix(root).unwrap_or(link).to_owned();
    let (mut done, mut followed) = (PathBuf::new(), 0);
    while followed <= MAX_LINKS {
        if let Ok(inside) = rest.strip_prefix(SOURCE_DIR) {
            (rest, done) = (inside.to_owned(), PathBuf::new());
        }
        let mut names = rest.components();
        let Some(name) = names.next() else { break };
        let mut after = names.as_path().to_owned();
        match name {
            Component::RootDir => return !rest.starts_with(NEEDS_DIR) && rest != Path::new("/dev/null"),
            Component::ParentDir if !done.pop() => return true,
            Component::Normal(name) => match fs::read_link(root.join(&done).join(name)) {
                Ok(target) => (after, followed) = (target.join(after), followed + 1),
                Err(_) => done.push(name),
            },
            _ => {}
        }
        rest = after;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_leaves_by_any_way_out() {
        let temp = tempfile::tempdir().unwrap();
        let root = temp.path();
        fs::create_dir(root.join("a")).unwrap();
        let own = root.join("a").to_str().unwrap().to_owned();
        let links = [
            ("a/up", "..", false),
            ("a/dangling", "../nowhere/x", false),
            ("loop", "loop", false),
            ("as-the-step-sees-it", "/src/a", false),
            ("need", "/in/core/lib", false),
            ("null", "/dev/null", false),
            ("a/out", "../../x", true),
            ("through-a-link", "a/up/../x", true),
            ("chain", "a/out", true),
            ("host", "/etc/passwd", true),
            ("above-src", "/src/../etc", true),
            ("by-the-hosts-path", &own, true),
        ];
        for (link, target, _) in links {
            std::os::unix::fs::symlink(target, root.join(link)).unwrap();
        }
        for (link, _, expected) in links {
            assert_eq!(leads_outside(root, &root.join(link)), expected, "{link}");
        }
    }
}
