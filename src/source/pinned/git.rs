//! Bringing a commit's files, with those of its submodules, into the store.
//!
//! Files are read from git's objects and never checked out, so no setting, filter or hook can change them.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use super::history::History;
use super::remote::{self, Repository, is_path, unavailable};
use crate::base::{Cause, Error, IoContext, RelPath, Result, from_disk, printable};
use crate::model::plan::Source;
use crate::model::project_lock::{Request, Submodules};
use crate::model::{Leaf, Listing, SourcePin, Tree};
use crate::net::fetch;
use crate::source::git::DESCRIBE;
use crate::source::objects::Objects;
use crate::source::{gitmodules, lfs};
use crate::store::Context;

const MAX_NESTING: usize = 16;
const MAX_SUBMODULES: usize = 2000;
/// How many submodules an error names.
const MOST_NAMED: usize = 40;

pub struct Wanted<'a> {
    pub rev: &'a str,
    /// Whether to run `git describe`, which needs the whole history.
    pub describe: bool,
    /// The pin that is being fetched again.
    pub pin: Option<&'a SourcePin>,
}

/// What has been read of a source so far.
struct Reader<'a> {
    source: &'a Source,
    chosen: &'a Submodules,
    pin: Option<&'a SourcePin>,
    files: Listing,
    /// The commit at each submodule's path.
    submodules: BTreeMap<RelPath, String>,
    histories: Vec<History>,
}

/// Which of a source's repositories is being read.
struct Position<'a> {
    /// Its path in the source, with a slash after it; empty for the source's own.
    prefix: &'a str,
    /// How many submodules deep it is.
    nesting: usize,
    /// The address that a step knows it by, whichever mirror serves it.
    address: &'a str,
    /// What was asked of it.
    rev: &'a str,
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
    let Request::Git { url: address, rev, submodules: chosen, history } = &source.request else {
        unreachable!("it is a git source")
    };
    let clone = Repository::fetch(cx, url, wanted.rev, wanted.describe || *history)?;
    let mut reader = Reader {
        source,
        chosen,
        pin: wanted.pin,
        files: Listing::new(),
        submodules: BTreeMap::new(),
        histories: Vec::new(),
    };
    reader.read(&clone, Position { prefix: "", nesting: 0, address, rev })?;
    let history = history.then(|| History::join(reader.histories));
    history.iter().try_for_each(|(_, packs)| cx.store.put_tree(packs))?;
    let tree = Tree::from_listing(&reader.files)?;
    cx.store.put_tree(&tree)?;
    let describe = || clone.text(&[&DESCRIBE[..], &[&clone.commit]].concat());
    Ok(SourcePin {
        describe: wanted.describe.then(describe).transpose()?,
        commit: Some(clone.commit),
        tree: tree.id(),
        file: None,
        request: source.request.clone(),
        submodules: reader.submodules,
        lfs: lfs::pointers(&cx.store, &tree)?,
        history: history.map(|(pin, _)| pin),
    })
}

impl Reader<'_> {
    /// Adds the commit's files, its history if that is wanted, and its submodules.
    fn read(&mut self, clone: &Repository<'_>, position: Position<'_>) -> Result<()> {
        let Position { prefix, nesting, address, rev } = position;
        let has_history = self.source.request.has_history();
        if has_history {
            let pinned = self.pin.and_then(|pin| pin.history.as_ref()?.repository.get(self.histories.len()));
            self.histories.push(match pinned {
                Some(pinned) => History::pinned(clone, address, pinned)?,
                None => History::found(clone, address, rev)?,
            });
        }
        let listing = from_disk(&clone.run(&["ls-tree", "-r", "-z", &clone.commit])?);
        let (mut objects, mut gitlinks) = (Objects::open(clone.command(&[]))?, Vec::new());
        for line in listing.split_terminator('\0') {
            let (about, name) = line.split_once('\t').unwrap_or_default();
            let path =
                RelPath::new(&format!("{prefix}{name}")).map_err(|cause| Error::input(cause.to_string()))?;
            match about.split(' ').collect::<Vec<_>>()[..] {
                [_, "commit", id] => gitlinks.push((name, path, id)),
                [mode, _, id] => {
                    let leaf =
                        objects.read(id.as_bytes(), |_, content| store(clone.cx, &path, mode, content))?;
                    self.files.insert(path, leaf);
                }
                _ => return Err(unavailable(format!("git printed {about:?}, which is no tree entry"))),
            }
        }
        drop(objects);
        self.check_listed(prefix, &Vec::from_iter(gitlinks.iter().map(|(_, path, _)| path.as_str())))?;
        if gitlinks.is_empty() {
            return Ok(());
        }
        let entries = gitmodules::read(
            clone.command(&[]),
            ["--blob", &format!("{}:{}", clone.commit, gitmodules::FILE)],
        );
        for (name, path, commit) in gitlinks {
            let entry = entries.get(name);
            // hermetic 0.1.0 pinned submodules with `update = none` too.
            let is_pinned = self.pin.is_some_and(|pin| pin.submodules.contains_key(&path));
            if !self.chosen.include(prefix, &path, entry.is_some_and(|entry| entry.is_optional) && !is_pinned)
            {
                continue;
            }
            if nesting == MAX_NESTING || self.submodules.len() == MAX_SUBMODULES {
                return Err(Error::input(format!(
                    "it has more submodules than the limit of {MAX_SUBMODULES}, {MAX_NESTING} deep"
                )));
            }
            let fetch = || {
                let entry = entry.ok_or_else(|| Error::input(".gitmodules gives no address for it"))?;
                let url = remote::resolve(&clone.url, &entry.url)?;
                let known_as = if has_history { remote::absolute(address, &entry.url)? } else { url.clone() };
                Ok((Repository::fetch(clone.cx, url, commit, has_history)?, known_as))
            };
            let (submodule, address) = fetch().map_err(|error: Error| {
                let error = error.within(format_args!("submodule `{path}`"));
                if error.cause == Cause::Cancelled || clone.cx.offline {
                    return error;
                }
                error.hint(
                    "`submodules = [\"PATH\"]` fetches only those listed, and `submodules = false` none",
                )
            })?;
            self.submodules.insert(path.clone(), commit.to_owned());
            self.read(
                &submodule,
                Position {
                    prefix: &format!("{path}/"),
                    nesting: nesting + 1,
                    address: &address,
                    rev: commit,
                },
            )?;
        }
        Ok(())
    }

    /// Fails if the manifest lists a path under `prefix` that leads to none of the submodules there.
    fn check_listed(&self, prefix: &str, present: &[&str]) -> Result<()> {
        let Submodules::Only(listed) = self.chosen else { return Ok(()) };
        let is_unknown = |path: &&RelPath| {
            path.as_str().starts_with(prefix) && !present.iter().any(|known| path.as_ref().starts_with(known))
        };
        let Some(path) = listed.iter().find(is_unknown) else { return Ok(()) };
        let mut error = Error::input(format!("it has no submodule at `{}`", printable(path.as_str())));
        error.place = self.source.listed_at.get(path).cloned().map(Box::new);
        let namesake = present.iter().find(|known| Path::new(known).ends_with(path));
        error = error.suggest(namesake.map_or(path.as_str(), |known| known), present.iter().copied());
        if error.hints.is_empty() && !present.is_empty() {
            let named = present[..present.len().min(MOST_NAMED)].join(", ");
            error = error.hint(format!("there are submodules at {}", printable(&named)));
        }
        Err(error)
    }
}

/// `mode` is the one in git's tree.
fn store(cx: &Context, path: &RelPath, mode: &str, mut content: impl Read) -> Result<Leaf> {
    if mode != "120000" {
        return Ok(Leaf::file(cx.store.put(content)?, mode == "100755"));
    }
    let mut target = Vec::new();
    content.read_to_end(&mut target).cannot("read", path)?;
    Ok(Leaf::Link { link: from_disk(&target) })
}
