//! The `.git` that a step with `git = true` gets: the commit, its files, its tag and the commits since that.
//!
//! hermetic writes every byte of it, so all clones of one commit give the same tree, whatever their
//! branches, remotes, packs and version of git.

mod committed;
mod history;
mod index;

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::committed::{Committed, SUBMODULE};
use self::history::History;
use super::objects::{Objects, format_settings};
use super::{Project, WorkTree};
use crate::base::{Digest, Error, Patterns, RelPath, Result, from_disk};
use crate::model::{Leaf, Listing, Mode, Modes, Node, Tree, TreeId};
use crate::store::{Area, Store};

pub const FOLDER: &str = ".git";
/// The only file of it that depends on a job's `inputs`.
pub const INDEX: &str = "index";

/// Only sizes and times are the same in every copy of the source.
const SETTINGS: &str = "\tfilemode = true\n\tcheckStat = minimal\n\ttrustctime = false\n[gc]\n\tauto = 0\n";

pub struct Repository {
    work_tree: WorkTree,
    /// The project's folder, from the top of the work tree.
    prefix: PathBuf,
    committed: Vec<Committed>,
    /// All but the index.
    pub common: Arc<Tree>,
}

impl Repository {
    /// With `reuse`, the objects that the last build of this checkout stored are not read again.
    pub fn of(store: &Store, project: &Project, reuse: bool) -> Result<Self> {
        let work_tree = project.own_work_tree()?;
        let prefix = work_tree.path_of(&project.root).to_owned();
        let history = History::of(&work_tree)?;
        let mut objects = Objects::open(work_tree.history_command())?;
        let top = objects.id_of(format!("{}^{{tree}}", history.head).as_bytes())?;
        let own = objects.id_of(&[history.head.as_bytes(), b":", prefix.as_os_str().as_bytes()].concat());
        let own = own.map_err(|_| Error::input("the commit has no file in the project's folder"))?;
        let (committed, folders) = committed::list(&work_tree, &own)?;

        let memo = store.entry(Area::Sources, project.id()).join("git");
        let key = format!("{} ", Digest::of(format!("1 {own} {history:?}")));
        let kept = reuse.then(|| stored(store, &memo, &key)).flatten();
        let common = kept.map_or_else(
            || {
                let blobs = committed.iter().filter(|entry| entry.mode != SUBMODULE);
                let ids = blobs.map(|entry| &entry.id).chain(&folders).chain([&top, &own]);
                let common = write(store, &mut objects, &history, ids, [&top, &own])?;
                if reuse {
                    store.write(&memo, format!("{key}{}", common.id()).as_bytes())?;
                }
                Ok::<_, Error>(common)
            },
            Ok,
        )?;
        Ok(Self { work_tree, prefix, committed, common })
    }

    /// The `.git` of a job whose `inputs` gave it `files`, dated `epoch`.
    pub fn beside(&self, store: &Store, files: &Tree, inputs: &Patterns, epoch: u64) -> Result<Arc<Tree>> {
        let index = store.put_bytes(&index::write(
            &self.work_tree,
            &self.prefix,
            &self.committed,
            files,
            inputs,
            epoch,
        )?)?;
        Ok(self.common.graft(INDEX, Node::Leaf(Leaf::file(index, false))))
    }
}

/// The tree that `memo` names after `key`, if the store still has all of it.
fn stored(store: &Store, memo: &Path, key: &str) -> Option<Arc<Tree>> {
    let id = TreeId(fs::read_to_string(memo).ok()?.strip_prefix(key)?.parse().ok()?);
    let tree = store.read_tree(id, None).ok()?;
    tree.listing().values().filter_map(Leaf::blob).all(|blob| store.has(blob)).then_some(tree)
}

/// Stores all but the index. `top` is the commit's tree, and `own` the project's folder in it.
fn write<'a>(
    store: &Store,
    objects: &mut Objects,
    history: &'a History,
    contents: impl Iterator<Item = &'a String>,
    [top, own]: [&str; 2],
) -> Result<Arc<Tree>> {
    let mut listing = Listing::new();
    let path = |text: &str| RelPath::new(text).map_err(|cause| Error::input(format!("in git, {cause}")));
    let mut tag_objects = Vec::new();
    for id in history.tags.values() {
        tag_objects.extend(objects.tag_chain(id)?.0);
    }
    let mut ids: Vec<&String> = contents.chain(&history.commits).chain(&history.oldest).collect();
    ids.extend(&tag_objects);
    ids.sort();
    ids.dedup();
    for id in ids {
        let leaf = Leaf::file(objects.store_loose(store, id)?, false);
        listing.insert(path(&format!("objects/{}/{}", &id[..2], &id[2..]))?, leaf);
    }

    let format = format_settings(&history.head);
    let mut texts = vec![
        ("HEAD".to_owned(), format!("{}\n", history.head)),
        ("config".to_owned(), format!("{format}{SETTINGS}")),
    ];
    let tags = history.tags.iter().map(|(name, id)| (from_disk(name), format!("{id}\n")));
    texts.extend(tags);
    // git then takes the project's folder for all that the commit has.
    texts.extend((top != own).then(|| (format!("refs/replace/{top}"), format!("{own}\n"))));
    let mut shallow = String::new();
    for id in &history.oldest {
        if objects.has_parent(id)? {
            shallow += &format!("{id}\n");
        }
    }
    texts.extend((!shallow.is_empty()).then(|| ("shallow".to_owned(), shallow)));
    for (name, text) in texts {
        listing.insert(path(&name)?, Leaf::file(store.put_bytes(text.as_bytes())?, false));
    }
    let tree = Tree::with_modes(&listing, &Modes::from([(path("refs/heads")?, Mode::FOLDER)]))?;
    store.put_tree(&tree).map(|()| tree)
}
