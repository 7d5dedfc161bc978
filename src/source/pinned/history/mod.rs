//! `history = true`: a repository's commits up to the pinned one, with its tags and branch, for steps to clone.

mod delta;
pub mod mount;
mod pack;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::pack::Pack;
use super::remote::{Repository, redacted, unavailable};
use crate::base::{Result, from_disk};
use crate::model::project_lock::{self, HistoryPin, RepositoryPin};
use crate::model::{Node, Tree};
use crate::source::objects::Objects;

/// One repository's history, in the store.
#[derive(Clone)]
pub struct History {
    pub pin: RepositoryPin,
    /// A pack and its index.
    pub objects: Arc<Tree>,
}

impl History {
    /// The history as the server has it today. A step will ask for it as `url`. `rev` led to the clone's commit.
    pub fn found(clone: &Repository<'_>, url: &str, rev: &str) -> Result<Self> {
        Self::with_all_tags(clone, url, branch(clone, rev)?)
    }

    /// With each of the clone's tags that lies on the way to its commit.
    pub fn with_all_tags(clone: &Repository<'_>, url: &str, branch: Option<String>) -> Result<Self> {
        let mut pack = Pack::of(clone.cx, Objects::open(clone.command(&[]))?, &clone.commit)?;
        let listed =
            from_disk(&clone.run(&["for-each-ref", "--format=%(refname) %(objectname)", "refs/tags"])?);
        let all = BTreeMap::from_iter(
            listed.lines().filter_map(|line| line.strip_prefix("refs/tags/")?.split_once(' ')),
        );
        let mut tags = BTreeMap::new();
        for (name, id) in all {
            if pack.add_tag(id)? {
                tags.insert(name.to_owned(), id.to_owned());
            }
        }
        let pin = RepositoryPin { url: url.to_owned(), commit: clone.commit.clone(), branch, tags };
        Ok(Self { pin, objects: pack.store()? })
    }

    /// With the branch and the tags of `pin`, whatever the server has gained or moved since.
    pub fn pinned(clone: &Repository<'_>, url: &str, pin: &RepositoryPin) -> Result<Self> {
        let mut objects = Objects::open(clone.command(&[]))?;
        let lost = Vec::from_iter(pin.tags.iter().filter(|(_, id)| objects.id_of(id.as_bytes()).is_err()));
        for (name, id) in lost {
            // A server may still have a tag's object after the tag has moved.
            clone.transfer(&[], &[id])?.map_err(|_| {
                unavailable(format!("{} no longer has the pinned tag {name:?}", redacted(&clone.url)))
                    .hint("add a mirror that has it, or run `hermetic lock --update`")
            })?;
        }
        let mut pack = Pack::of(clone.cx, objects, &clone.commit)?;
        for (name, id) in &pin.tags {
            if !pack.add_tag(id)? {
                return Err(project_lock::contradiction(format_args!(
                    "the tag {name:?} is not in its history"
                )));
            }
        }
        let pin = RepositoryPin { url: url.to_owned(), commit: clone.commit.clone(), ..pin.clone() };
        Ok(Self { pin, objects: pack.store()? })
    }

    /// The pin of one source's histories, and the tree that it names.
    pub fn join(all: Vec<Self>) -> (HistoryPin, Arc<Tree>) {
        let folders = all
            .iter()
            .enumerate()
            .map(|(number, one)| (number.to_string(), Node::Folder(one.objects.clone())));
        let tree = Tree::new(folders.collect());
        (HistoryPin { tree: tree.id(), repository: all.into_iter().map(|one| one.pin).collect() }, tree)
    }

    /// The reverse of `join`.
    pub fn split(pin: &HistoryPin, tree: &Tree) -> Result<Vec<Self>> {
        let one = |(number, pin): (usize, &RepositoryPin)| {
            Some(Self { pin: pin.clone(), objects: tree.folder(&number.to_string())?.clone() })
        };
        let all = pin.repository.iter().enumerate().map(one).collect::<Option<_>>();
        all.ok_or_else(|| project_lock::contradiction("it has more repositories than packs"))
    }
}

/// Of the branches that have the clone's commit: `rev`, or else the server's default one, or else the first.
fn branch(clone: &Repository<'_>, rev: &str) -> Result<Option<String>> {
    let listed = ["for-each-ref", "--format=%(refname)", "--contains", &clone.commit, "refs/heads"];
    let listed = from_disk(&clone.run(&listed)?);
    let names = Vec::from_iter(listed.lines().filter_map(|name| name.strip_prefix("refs/heads/")));
    let among = |name: &str| names.iter().find(|&&known| known == name.trim_start_matches("refs/heads/"));
    let mut chosen = among(rev);
    if chosen.is_none() && names.len() > 1 {
        let head = clone.ask_server(&["--symref"], &["HEAD"])?;
        chosen = head.lines().find_map(|line| among(line.strip_prefix("ref: ")?.strip_suffix("\tHEAD")?));
    }
    Ok(chosen.or(names.first()).map(|name| name.to_string()))
}
