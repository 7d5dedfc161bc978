//! What git knows of a work tree: its commit, what it tracks and ignores, and whether it was edited.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::thread::JoinHandle;

use super::git::{self, Config, DESCRIBE, Failure};
use super::gitmodules;
use crate::base::gitignore::Rules;
use crate::base::{Error, RelPath, Result, from_disk};

/// The filters that `git lfs install --local` sets.
const LFS_FILTERS: [&str; 3] =
    ["git-lfs clean -- %f", "git-lfs filter-process", "git-lfs filter-process --skip"];

pub struct WorkTree {
    top: PathBuf,
    /// Read only when something makes it matter, such as an ignored file or a submodule.
    index: OnceLock<Result<Index>>,
}

/// Paths from the top of the work tree.
#[derive(Default)]
struct Index {
    /// Sorted.
    tracked: Vec<Vec<u8>>,
    submodules: Vec<PathBuf>,
    /// The files marked `assume-unchanged` or `skip-worktree`, which `git status` does not look at.
    unwatched: Vec<Unwatched>,
}

struct Unwatched {
    path: PathBuf,
    /// The id of its content in the index; `None` unless it is a regular file.
    object: Option<String>,
    /// A sparse checkout leaves it out.
    is_skipped: bool,
}

/// `WorkTree::owning`, running in a thread of its own, since it waits for git.
pub struct Lookup(JoinHandle<Result<Option<(WorkTree, Rules, bool)>>>);

impl Lookup {
    pub fn start(folder: PathBuf) -> Self {
        Self(std::thread::spawn(move || WorkTree::owning(&folder)))
    }

    pub fn wait(self) -> Result<Option<(WorkTree, Rules, bool)>> {
        self.0.join().expect("it does not panic")
    }
}

impl WorkTree {
    pub fn at(top: &Path) -> Self {
        Self { top: top.to_owned(), index: OnceLock::new() }
    }

    /// Fails unless `top` is the top of a work tree. `need` is what asks for one.
    pub fn exactly_at(top: &Path, need: &str) -> Result<Self> {
        let missing = || Error::input(format!("{need} needs a git checkout, and {} is none", top.display()));
        top.join(".git").exists().then(|| Self::at(top)).ok_or_else(missing)
    }

    pub fn around(folder: &Path) -> Option<Self> {
        folder.ancestors().find(|dir| dir.join(".git").exists()).map(Self::at)
    }

    /// The work tree that `folder` belongs to, the ignore rules of the folders above `folder`, and whether
    /// they ignore it. An ignored folder with no tracked file belongs to no work tree.
    pub fn owning(folder: &Path) -> Result<Option<(Self, Rules, bool)>> {
        let Some(tree) = Self::around(folder) else { return Ok(None) };
        let mut way: Vec<&Path> = folder.ancestors().take_while(|dir| *dir != tree.top).collect();
        let (mut rules, mut ignored) = (tree.excludes()?, false);
        while let Some(dir) = way.pop() {
            rules = rules.with_gitignore(dir.parent().unwrap_or(dir))?;
            ignored |= rules.ignore(dir, true);
        }
        Ok((!ignored || tree.tracks(folder)?).then_some((tree, rules, ignored)))
    }

    fn explain(&self, failure: Failure) -> Error {
        let top = self.top.display();
        match failure {
            Failure::NotStarted(cause) => {
                Error::machine(format!("cannot run git to read the work tree {top}: {cause}"))
                    .hint("install git")
            }
            Failure::Exited { stderr, .. } => {
                Error::input(format!("git cannot read the work tree {top}: {stderr}"))
            }
        }
    }

    fn run(&self, git: &mut Command) -> Result<Vec<u8>> {
        git::run(git).map_err(|failure| self.explain(failure))
    }

    fn git(&self, args: &[&str]) -> Result<Vec<u8>> {
        self.run(git::in_work_tree(&self.top, Config::Repository).args(args))
    }

    /// The settings whose names match, with their values, the weakest first. `options` go to `git config`.
    fn config(&self, config: Config, options: &[&str], names: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let mut git = git::in_work_tree(&self.top, config);
        let listed = match git::run(git.args(["config", "-z"]).args(options).args(["--get-regexp", names])) {
            Err(Failure::Exited { code: Some(1), .. }) => Vec::new(),
            // A machine without git has no git settings.
            Err(Failure::NotStarted(cause)) if cause.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            listed => listed.map_err(|failure| self.explain(failure))?,
        };
        let setting = |record: &[u8]| {
            let mut parts = record.splitn(2, |&byte| byte == b'\n');
            let name = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
            (name, parts.next().unwrap_or(b"true").to_vec())
        };
        Ok(listed.split(|&byte| byte == 0).filter(|record| !record.is_empty()).map(setting).collect())
    }

    fn line(&self, args: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.git(args)?).trim().to_owned())
    }

    pub fn commit(&self) -> Result<String> {
        self.loose_commit().map_or_else(|| self.line(&["rev-parse", "--verify", "HEAD"]), Ok)
    }

    /// Every build asks for the commit, and in the usual layout two reads are much quicker than git.
    fn loose_commit(&self) -> Option<String> {
        let read = |name: &str| std::fs::read_to_string(self.top.join(".git").join(name)).ok();
        let head = read("HEAD")?;
        let line = match head.strip_prefix("ref: refs/heads/") {
            Some(branch) => read(&format!("refs/heads/{}", RelPath::new(branch.strip_suffix('\n')?).ok()?))?,
            None => head,
        };
        let id = line.strip_suffix('\n')?;
        let is_hex = id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        (is_hex && matches!(id.len(), 40 | 64)).then(|| id.to_owned())
    }

    /// A command that reads commits and objects as they are stored, and fetches none.
    pub(super) fn history_command(&self) -> Command {
        let mut git = git::in_work_tree(&self.top, Config::Repository);
        git.arg("--no-replace-objects").env("GIT_ALLOW_PROTOCOL", "");
        git
    }

    pub(super) fn history(&self, args: &[&str]) -> Result<Vec<u8>> {
        self.run(self.history_command().args(args))
    }

    /// The tags of the commit, sorted.
    pub fn tags(&self) -> Result<Vec<String>> {
        let listed =
            self.history(&["for-each-ref", "--points-at=HEAD", "--format=%(refname:strip=2)", "refs/tags"])?;
        Ok(String::from_utf8_lossy(&listed).lines().map(str::to_owned).collect())
    }

    /// The address of `origin`, or else of the first remote.
    pub fn remote(&self) -> Result<Option<String>> {
        let remotes = self.config(Config::Repository, &[], r"^remote\..*\.url$")?;
        let chosen = remotes.iter().find(|(name, _)| name == "remote.origin.url").or(remotes.first());
        Ok(chosen.map(|(_, address)| String::from_utf8_lossy(address).into_owned()))
    }

    /// When the commit was made, in seconds.
    pub fn commit_time(&self) -> Result<u64> {
        let commit = self.history(&["cat-file", "commit", "HEAD"])?;
        let commit = String::from_utf8_lossy(&commit);
        let committer = commit.lines().find(|line| line.starts_with("committer "));
        let time = committer.and_then(|line| line.rsplit(' ').nth(1)?.parse().ok());
        time.ok_or_else(|| Error::input("the commit has no time"))
    }

    /// Fails if the clone lacks commits that `git describe` would count.
    pub(super) fn require_history(&self) -> Result<()> {
        let shallow = self.line(&["rev-parse", "--is-shallow-repository"])? == "true";
        if shallow && self.git(&["describe", "--tags", "--exact-match"]).is_err() {
            return Err(Error::input(
                "the clone is shallow, so `git describe` would differ from a full clone's",
            )
            .hint("run `git fetch --unshallow --tags`"));
        }
        Ok(())
    }

    pub fn describe(&self) -> Result<String> {
        self.require_history()?;
        Ok(self.line(&DESCRIBE)? + if self.is_edited()? { "-dirty" } else { "" })
    }

    /// The settings under which to compare files with the commit; `None` if there are no safe ones.
    /// A repository can come from a stranger, and its own filters are programs, so they are turned off.
    fn safe_settings(&self) -> Result<Option<Vec<String>>> {
        let mut overrides = vec!["status.renames=false".to_owned()];
        for (name, value) in self.config(Config::Repository, &[], r"^filter\..*\.(clean|process)$")? {
            if name.contains(['=', char::REPLACEMENT_CHARACTER]) {
                return Ok(None);
            }
            if !LFS_FILTERS.iter().any(|known| known.as_bytes() == value) {
                let filter = name.rsplit_once('.').unwrap_or_default().0;
                overrides.extend([format!("{name}="), format!("{filter}.required=false")]);
            }
        }
        Ok(Some(overrides))
    }

    /// The tracked files that are not as the commit has them, from the top, without those in submodules.
    /// The user's settings count, since they decide what a checkout looks like.
    pub(super) fn edited_files(&self) -> Result<HashSet<PathBuf>> {
        let path = |name: &[u8]| PathBuf::from(OsStr::from_bytes(name));
        let Some(overrides) = self.safe_settings()? else {
            return Ok(self.index()?.tracked.iter().map(|name| path(name)).collect());
        };
        let git = || {
            let mut git = git::in_work_tree(&self.top, Config::User);
            git.args(overrides.iter().flat_map(|setting| ["-c", setting]));
            git
        };
        let status = ["status", "--porcelain", "-z", "--untracked-files=no", "--ignore-submodules=dirty"];
        let status = self.run(git().args(status))?;
        let mut edited: HashSet<_> =
            status.split(|&byte| byte == 0).filter_map(|line| line.get(3..)).map(path).collect();
        let unwatched = self.index()?.unwatched.iter().filter(|file| file.object.is_some());
        let (present, absent): (Vec<_>, Vec<_>) =
            unwatched.partition(|file| self.top.join(&file.path).is_file());
        for files in present.chunks(200) {
            let found =
                self.run(git().args(["hash-object", "--"]).args(files.iter().map(|file| &file.path)))?;
            let found = String::from_utf8_lossy(&found);
            let differing =
                files.iter().zip(found.lines()).filter(|(file, id)| file.object.as_deref() != Some(id));
            edited.extend(differing.map(|(file, _)| file.path.clone()));
        }
        edited.extend(absent.iter().filter(|file| !file.is_skipped).map(|file| file.path.clone()));
        Ok(edited)
    }

    /// Whether a tracked file, of a submodule too, is not as the commit has it.
    pub fn is_edited(&self) -> Result<bool> {
        if !self.edited_files()?.is_empty() {
            return Ok(true);
        }
        for submodule in self.submodules()? {
            if submodule.is_edited()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `path` from the top of the work tree.
    pub fn path_of<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.top).unwrap_or(path)
    }

    /// Whether anything is at `path`, from the top.
    pub(super) fn has(&self, path: &Path) -> bool {
        self.top.join(path).symlink_metadata().is_ok()
    }

    /// The tracked paths in `folder`, each from there. `folder` is from the top.
    pub(super) fn tracked_under(&self, folder: &Path) -> Result<Vec<&[u8]>> {
        let prefix = folder.join("");
        Ok(self
            .index()?
            .tracked
            .iter()
            .filter_map(|path| path.strip_prefix(prefix.as_os_str().as_bytes()))
            .collect())
    }

    fn index(&self) -> Result<&Index> {
        let read = || {
            let mut index = Index::default();
            for line in self.git(&["ls-files", "-z", "-v", "--stage"])?.split(|&byte| byte == 0) {
                let Some(tab) = memchr::memchr(b'\t', line) else { continue };
                let (about, name) = (&line[..tab], &line[tab + 1..]);
                let path = || PathBuf::from(OsStr::from_bytes(name));
                let [tag, b' ', about @ ..] = about else { continue };
                index.submodules.extend(about.starts_with(b"160000").then(path));
                if matches!(tag, b'S' | b's' | b'h') {
                    let object =
                        about.split(|&byte| byte == b' ').nth(1).filter(|_| about.starts_with(b"100"));
                    let object = object.map(|id| String::from_utf8_lossy(id).into_owned());
                    index.unwatched.push(Unwatched { path: path(), object, is_skipped: *tag != b'h' });
                }
                index.tracked.push(name.to_vec());
            }
            Ok(index)
        };
        self.index.get_or_init(read).as_ref().map_err(Error::clone)
    }

    /// The submodules that are checked out.
    fn submodules(&self) -> Result<impl Iterator<Item = Self>> {
        let folders = self.index()?.submodules.iter().map(|path| self.top.join(path));
        let present = folders.filter(|folder| !folder.is_symlink() && folder.join(".git").exists());
        Ok(present.map(|folder| Self::at(&folder)))
    }

    /// Those of `files` that neither this repository nor one of its submodules tracks.
    pub fn untracked(&self, mut files: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        let mut untracked = Vec::new();
        for submodule in self.submodules()? {
            let inside = files.extract_if(.., |file| file.starts_with(&submodule.top)).collect();
            untracked.extend(submodule.untracked(inside)?);
        }
        for file in files {
            let name = file.strip_prefix(&self.top).unwrap_or(&file).as_os_str().as_bytes();
            if self.index()?.tracked.binary_search_by(|other| other[..].cmp(name)).is_err() {
                untracked.push(file);
            }
        }
        untracked.sort();
        Ok(untracked)
    }

    /// Whether `path`, or anything under it, is tracked.
    pub fn tracks(&self, path: &Path) -> Result<bool> {
        let tracked = &self.index()?.tracked;
        let mut path = path.strip_prefix(&self.top).unwrap_or(path).as_os_str().as_encoded_bytes().to_vec();
        if tracked.binary_search(&path).is_ok() {
            return Ok(true);
        }
        path.push(b'/');
        let next = tracked.get(tracked.partition_point(|other| *other < path));
        Ok(next.is_some_and(|next| next.starts_with(&path)))
    }

    fn gitmodules(&self) -> BTreeMap<String, gitmodules::Entry> {
        gitmodules::read(git::in_work_tree(&self.top, Config::Repository), ["--file", gitmodules::FILE])
    }

    /// The path of each submodule, checked out or not, and what `.gitmodules` says of it.
    pub(super) fn gitlinks(&self) -> Result<Vec<(String, Option<gitmodules::Entry>)>> {
        let mut entries = self.gitmodules();
        let paths = self.index()?.submodules.iter().map(|path| from_disk(path.as_os_str().as_bytes()));
        Ok(paths.map(|path| (path.clone(), entries.remove(&path))).collect())
    }

    /// The submodules that are not checked out, though `git submodule update` would bring them.
    pub fn missing_submodules(&self) -> Result<Vec<PathBuf>> {
        if !self.top.join(gitmodules::FILE).exists() {
            return Ok(Vec::new());
        }
        let is_empty = |path: &&PathBuf| {
            let mut entries = std::fs::read_dir(self.top.join(path)).into_iter().flatten().flatten();
            entries.all(|entry| entry.file_name() == ".git")
        };
        let entries = LazyCell::new(|| self.gitmodules());
        let is_needed = |path: &&PathBuf| {
            !entries.get(&from_disk(path.as_os_str().as_bytes())).is_some_and(|entry| entry.is_optional)
        };
        let missing = self.index()?.submodules.iter().filter(is_empty).filter(is_needed);
        Ok(missing.map(|path| self.top.join(path)).collect())
    }

    /// The tracked files that a sparse checkout has left out.
    pub fn not_checked_out(&self) -> Result<Vec<PathBuf>> {
        if self.is_sparse() { self.skipped_and_absent() } else { Ok(Vec::new()) }
    }

    /// Whether a file is gone that git was told not to look at, in a checkout that is not sparse.
    pub fn hides_deletions(&self) -> Result<bool> {
        Ok(!self.is_sparse() && !self.skipped_and_absent()?.is_empty())
    }

    fn is_sparse(&self) -> bool {
        self.git_dir().join("info/sparse-checkout").exists()
    }

    fn skipped_and_absent(&self) -> Result<Vec<PathBuf>> {
        let skipped = self.index()?.unwatched.iter().filter(|file| file.is_skipped);
        let paths = skipped.map(|file| self.top.join(&file.path));
        Ok(paths.filter(|path| path.symlink_metadata().is_err()).collect())
    }

    /// In a submodule or a linked work tree, `.git` is a file that names the folder.
    fn git_dir(&self) -> PathBuf {
        follow(&self.top, ".git", b"gitdir: ").unwrap_or_else(|| self.top.join(".git"))
    }

    /// The rules that hold in the whole work tree: the user's global file, and `info/exclude`.
    pub fn excludes(&self) -> Result<Rules> {
        let settings = self.config(Config::User, &["--path"], r"^core\.(excludesfile|ignorecase)$")?;
        let setting =
            |name: &str| settings.iter().rev().find(|(key, _)| key == name).map(|(_, value)| &value[..]);
        let is_on = |value: &[u8]| {
            ["true", "yes", "on", "1"].iter().any(|on| value.eq_ignore_ascii_case(on.as_bytes()))
        };
        let default = || {
            let xdg = crate::base::env::path("XDG_CONFIG_HOME");
            Some(xdg.or_else(|| Some(std::env::home_dir()?.join(".config")))?.join("git/ignore"))
        };
        let global =
            setting("core.excludesfile").map(|path| self.top.join(OsStr::from_bytes(path))).or_else(default);
        let own = self.git_dir();
        let common = follow(&own, "commondir", b"").unwrap_or(own);
        let rules = Rules::new(setting("core.ignorecase").is_some_and(is_on));
        let mut files = global.into_iter().chain([common.join("info/exclude")]);
        files.try_fold(rules, |rules, file| rules.with_file(&file, &self.top))
    }
}

/// The folder that the one line of the file `folder/name` names after `prefix`.
fn follow(folder: &Path, name: &str, prefix: &[u8]) -> Option<PathBuf> {
    let text = std::fs::read(folder.join(name)).ok()?;
    Some(folder.join(OsStr::from_bytes(text.strip_prefix(prefix)?.trim_ascii_end())))
}
