//! Fetching a commit, with its submodules, into the store.
//!
//! Files are read from git's objects and never checked out, so no setting, filter or hook can change them.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::base::{Cause, Error, IoContext, RelPath, Result, from_disk, printable};
use crate::model::plan::Source;
use crate::model::{Leaf, Listing, SourcePin, Tree};
use crate::net::fetch;
use crate::source::git::{self, DESCRIBE, Ended, Failure};
use crate::source::sniff;
use crate::store::{Context, Scratch};

const MAX_NESTING: usize = 16;
const MAX_SUBMODULES: usize = 2000;
/// The same as for a download.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Wanted<'a> {
    pub rev: &'a str,
    pub submodules: bool,
    /// Whether to run `git describe`, which needs the whole history.
    pub describe: bool,
}

#[derive(Default)]
struct Contents {
    files: Listing,
    /// The commit at each submodule's path.
    submodules: BTreeMap<RelPath, String>,
}

/// A temporary bare repository that holds `commit`.
struct Repository<'a> {
    cx: &'a Context,
    folder: Scratch,
    url: String,
    commit: String,
}

pub fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Tries each of the source's addresses, and leaves the tree and its files in the store.
pub fn fetch(cx: &Context, root: &Path, source: &Source, wanted: &Wanted<'_>) -> Result<SourcePin> {
    let _task = cx.events.task(format!("fetching {}", source.name), None);
    let mut failures = Vec::new();
    for address in &source.addresses {
        let url = if is_path(address) {
            root.join(address).to_string_lossy().into_owned()
        } else {
            address.clone()
        };
        match fetch_from(cx, source, url, wanted) {
            Err(error) if error.cause == Cause::Unavailable && source.addresses.len() > 1 => {
                failures.push(error)
            }
            done => return done,
        }
    }
    Err(fetch::none_served(format_args!("`{}`", wanted.rev), failures))
}

fn fetch_from(cx: &Context, source: &Source, url: String, wanted: &Wanted<'_>) -> Result<SourcePin> {
    let clone = Repository::fetch(cx, url, wanted.rev, wanted.describe)?;
    let mut contents = Contents::default();
    clone.read_into("", wanted.submodules.then_some(0), &mut contents)?;
    let tree = Tree::from_listing(&contents.files)?;
    cx.store.put_tree(&tree)?;
    let describe = || clone.text(&[&DESCRIBE[..], &[&clone.commit]].concat());
    Ok(SourcePin {
        describe: wanted.describe.then(describe).transpose()?,
        commit: Some(clone.commit),
        tree: tree.id(),
        file: None,
        request: source.request.clone(),
        submodules: contents.submodules,
    })
}

/// By git's rule: an address has a colon before any slash.
fn is_path(address: &str) -> bool {
    !address.split('/').next().is_some_and(|first| first.contains(':'))
}

fn is_local(address: &str) -> bool {
    is_path(address) || address.starts_with("file:")
}

/// This address did not give the commit, though another address or a later try might.
fn unavailable(message: impl Into<String>) -> Error {
    Error::machine(message).because(Cause::Unavailable)
}

fn cannot_run(cause: io::Error) -> Error {
    unavailable(format!("cannot run git: {cause}")).hint("install git")
}

fn redacted(address: &str) -> String {
    url::Url::parse(address).map_or_else(|_| address.to_owned(), |url| fetch::redacted(&url).to_string())
}

impl<'a> Repository<'a> {
    fn fetch(cx: &'a Context, url: String, rev: &str, with_history: bool) -> Result<Self> {
        if cx.offline && !is_local(&url) {
            let message =
                format!("{} is not in the cache, and --offline forbids fetching it", redacted(&url));
            return Err(unavailable(message).hint("run `hermetic fetch` while online"));
        }
        let mut clone = Self { cx, folder: cx.store.scratch()?, url, commit: String::new() };
        clone.run(&["init", "--quiet", "--bare", "--template="])?;
        // Not every server lets a commit be fetched by its hash, and none by a shortened hash.
        let is_shallow = !with_history && clone.transfer(&["--depth=1"], &[rev])?.is_ok();
        if !is_shallow {
            clone.transfer(&[], &["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"])??;
        }
        let find = |name: &str| {
            clone.text(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")]).ok()
        };
        let found = match is_commit(rev).then(|| find(rev)).flatten() {
            Some(found) => Some(found),
            None if is_shallow || clone.transfer(&[], &[rev])?.is_ok() => find("FETCH_HEAD"),
            None => find(rev),
        };
        let missing = format!("{} has no branch, tag or commit `{rev}`", redacted(&clone.url));
        clone.commit =
            found.ok_or_else(|| if is_commit(rev) { unavailable(missing) } else { Error::input(missing) })?;
        Ok(clone)
    }

    /// Runs `git fetch`. The inner error means that git failed, and another request may still succeed.
    /// After the outer one, none is worth trying.
    fn transfer(&self, options: &[&str], refs: &[&str]) -> Result<Result<()>> {
        // Git reports progress only while it keeps a pack, and not while it unpacks one.
        let fetch = ["-c", "fetch.unpackLimit=1", "fetch", "--progress", "--no-tags"];
        let mut git = self.command(&[&fetch, options, &["--", &self.url], refs].concat());
        let url = redacted(&self.url);
        let failed = |cause: &str| unavailable(cause).within(format_args!("cannot fetch {url}"));
        let ended = git::run_until_idle(&mut git, self.folder.path(), IDLE_TIMEOUT, &self.cx.cancel);
        match ended.map_err(cannot_run)? {
            Ended::Exited(status, _) if status.success() => Ok(Ok(())),
            Ended::Exited(_, stderr) => {
                let stderr = String::from_utf8_lossy(&stderr).replace(&self.url, &url);
                let lines = stderr.lines().filter_map(|line| line.rsplit('\r').next());
                let causes =
                    lines.filter(|line| !line.contains(" objects: ") && !line.starts_with("remote: Total "));
                Ok(Err(failed(Vec::from_iter(causes).join("\n").trim())))
            }
            Ended::TimedOut => Err(failed("the server has stopped answering")),
            Ended::Cancelled => Err(Error::cancelled()),
        }
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut git = git::in_bare_repository(self.folder.path());
        git.args(args);
        git
    }

    fn run(&self, args: &[&str]) -> Result<Vec<u8>> {
        self.cx.cancel.check()?;
        git::run(&mut self.command(args)).map_err(|failure| match failure {
            Failure::NotStarted(cause) => cannot_run(cause),
            Failure::Exited { stderr, .. } => unavailable(stderr.replace(&self.url, &redacted(&self.url))),
        })
    }

    fn text(&self, args: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(args)?).trim_end().to_owned())
    }

    /// Adds the commit's files under `prefix`. `nesting` is `None` where submodules are not wanted.
    fn read_into(&self, prefix: &str, nesting: Option<usize>, contents: &mut Contents) -> Result<()> {
        let listing = from_disk(&self.run(&["ls-tree", "-r", "-z", &self.commit])?);
        let (mut files, mut gitlinks) = (Vec::new(), Vec::new());
        for line in listing.split_terminator('\0') {
            let (about, name) = line.split_once('\t').unwrap_or_default();
            let path =
                RelPath::new(&format!("{prefix}{name}")).map_err(|cause| Error::input(cause.to_string()))?;
            match about.split(' ').collect::<Vec<_>>()[..] {
                [_, "commit", id] => gitlinks.push((name, path, id)),
                [mode, _, id] => files.push((path, mode, id)),
                _ => return Err(unavailable(format!("git printed {about:?}, which is no tree entry"))),
            }
        }
        self.store_files(&files, &mut contents.files)?;
        let Some(nesting) = nesting.filter(|_| !gitlinks.is_empty()) else { return Ok(()) };
        let addresses = self.submodule_addresses();
        for (name, path, commit) in gitlinks {
            if nesting == MAX_NESTING || contents.submodules.len() == MAX_SUBMODULES {
                return Err(Error::input(format!(
                    "it has more submodules than the limit of {MAX_SUBMODULES}, {MAX_NESTING} deep"
                )));
            }
            let within = |error: Error| error.within(format_args!("submodule `{path}`"));
            let url = self.resolve(addresses.get(name).map(String::as_str)).map_err(within)?;
            contents.submodules.insert(path.clone(), commit.to_owned());
            let submodule = Self::fetch(self.cx, url, commit, false).map_err(within)?;
            submodule.read_into(&format!("{path}/"), Some(nesting + 1), contents)?;
        }
        Ok(())
    }

    /// `files` holds the path, the mode and the object id of each.
    fn store_files(&self, files: &[(RelPath, &str, &str)], listing: &mut Listing) -> Result<()> {
        let git = self.command(&["cat-file", "--batch"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut git = git.cannot("run", "git")?;
        let (mut ask, answers) = git.stdin.take().zip(git.stdout.take()).expect("both were piped");
        let mut answers = BufReader::new(answers);
        let stored = files.iter().try_for_each(|(path, mode, id)| {
            let mut header = String::new();
            ask.write_all(format!("{id}\n").as_bytes())
                .and_then(|()| answers.read_line(&mut header))
                .cannot("read", path)?;
            let size = header.trim_end().rsplit(' ').next().and_then(|size| size.parse::<u64>().ok());
            let size = size.ok_or_else(|| unavailable(format!("git cannot read `{path}`")))?;
            let mut content = answers.by_ref().take(size);
            let mut start = Vec::new();
            content.by_ref().take(4096).read_to_end(&mut start).cannot("read", path)?;
            let leaf = match *mode {
                "120000" => {
                    content.read_to_end(&mut start).cannot("read", path)?;
                    Leaf::Link { link: from_disk(&start) }
                }
                _ if sniff::is_lfs_pointer(&start) => {
                    let path = printable(path.as_str());
                    return Err(Error::input(format!("`{path}` is a Git LFS pointer, not its content"))
                        .hint("pin an archive that holds the content, with `url`"));
                }
                _ => Leaf::file(self.cx.store.put(start.chain(content))?, *mode == "100755"),
            };
            listing.insert(path.clone(), leaf);
            answers.read_exact(&mut [0]).cannot("read", path)
        });
        drop((ask, answers));
        git.wait().cannot("wait for", "git")?;
        stored
    }

    /// The address that `.gitmodules` gives for each path.
    fn submodule_addresses(&self) -> BTreeMap<String, String> {
        let blob = format!("{}:.gitmodules", self.commit);
        let text =
            self.text(&["config", "--no-includes", "-z", "--list", "--blob", &blob]).unwrap_or_default();
        let settings: BTreeMap<&str, &str> =
            text.split('\0').filter_map(|setting| setting.split_once('\n')).collect();
        let address = |key: &str| settings.get(format!("{}.url", key.strip_suffix(".path")?).as_str());
        let mut addresses = BTreeMap::new();
        for (key, path) in &settings {
            addresses
                .extend(address(key).map(|url| (path.trim_end_matches('/').to_owned(), url.to_string())));
        }
        addresses
    }

    /// A submodule's address, which may be relative to this repository's.
    fn resolve(&self, address: Option<&str>) -> Result<String> {
        let unlisted = || {
            Error::input(".gitmodules gives no address for it")
                .hint("`submodules = false` leaves submodules out")
        };
        let mut rest = address.ok_or_else(unlisted)?;
        if !rest.starts_with("./") && !rest.starts_with("../") {
            // A remote repository must not be able to pull in one from this machine.
            if rest.starts_with('-') || is_local(rest) && !is_local(&self.url) {
                return Err(Error::input(format!("its address {rest:?} is not allowed")));
            }
            return Ok(rest.to_owned());
        }
        let mut base = format!("{}/", self.url.trim_end_matches('/'));
        while let Some((step @ ("." | ".."), after)) = rest.split_once('/') {
            if step == ".." {
                let cut =
                    base[..base.len() - 1].rfind(['/', ':']).filter(|&cut| !base[..=cut].ends_with("//"));
                let above = || Error::input(format!("its address {rest:?} leads above its server"));
                base.truncate(cut.ok_or_else(above)? + 1);
            }
            rest = after;
        }
        Ok(base + rest)
    }
}
