//! What a step gets of the histories: a bare repository for each address, and git settings that lead there.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::History;
use crate::base::{Digest, RelPath, Result, to_disk};
use crate::model::{Action, Leaf, Listing, Mode, Modes, Node, Tree};
use crate::source::objects;
use crate::store::Store;

/// From the step's root.
const FOLDER: &str = ".hermetic/git";
const SETTINGS: &str = "config";
/// For a step with a network. It includes `SETTINGS`.
const ONLINE_SETTINGS: &str = "online";
/// What `git -c` sets. Every version of git reads it, also where a tool such as makepkg hides git's own files.
const VARIABLE: &str = "GIT_CONFIG_PARAMETERS";
/// git finds `repository.git` under this name, with or without `.git` and `/` after it.
const REPOSITORY: &str = "repository";
/// With several threads, the pack that a clone gets could differ from run to run.
const REPOSITORY_SETTINGS: &str =
    "\tbare = true\n[pack]\n\tthreads = 1\n[uploadpack]\n\tallowAnySHA1InWant = true\n\tallowFilter = true\n";

/// Gives the action `tree`, which `store` made.
pub fn add_to(action: &mut Action, tree: &Tree) {
    action.mounts.insert(path(FOLDER), tree.id());
    let file = if action.network { ONLINE_SETTINGS } else { SETTINGS };
    let own = action.env.remove(VARIABLE).map(|own| format!(" {own}")).unwrap_or_default();
    action.env.insert(VARIABLE.to_owned(), format!("'include.path=/{FOLDER}/{file}'{own}"));
}

/// Histories with one address become one repository. Where they disagree on a name, the first one decides.
pub fn store(store: &Store, histories: &[History]) -> Result<Arc<Tree>> {
    let mut by_address = BTreeMap::<&str, Vec<&History>>::new();
    for history in histories {
        by_address.entry(stem(&history.pin.url)).or_default().push(history);
    }
    // A submodule may not otherwise be cloned from a `file:` address.
    let mut settings = "[protocol \"file\"]\n\tallow = always\n".to_owned();
    let mut online = format!("[include]\n\tpath = {SETTINGS}\n");
    let mut tree = Tree::empty();
    for (&address, same) in &by_address {
        let place = format!("{}/{REPOSITORY}", folder_name(address));
        tree = tree.graft(&format!("{place}.git"), Node::Folder(bare_repository(store, same)?));
        let spellings =
            [Some(address.to_owned()), address.starts_with('/').then(|| format!("file://{address}"))];
        for address in spellings.into_iter().flatten() {
            for written in [&address, &format!("{address}.git"), &format!("{address}/.git")] {
                settings += &rewrite(written, &format!("file:///{FOLDER}/{place}"));
            }
            // git rewrites all that starts with the address, and the longest rule wins. So `lib-extras` is
            // kept from the rule for `lib` by a rule that changes nothing.
            let next = ('0'..='9').chain('A'..='Z').chain('a'..='z').chain(['-', '_', '.']);
            let longer = next.map(|next| format!("{address}{next}"));
            online.extend(
                longer
                    .filter(|longer| !by_address.contains_key(&longer[..]))
                    .map(|longer| rewrite(&longer, &longer)),
            );
        }
    }
    for (name, text) in [(SETTINGS, settings), (ONLINE_SETTINGS, online)] {
        tree = tree.graft(name, Node::Leaf(text_file(store, &text)?));
    }
    store.put_tree(&tree).map(|()| tree)
}

/// The address without the endings that make no difference to a server.
fn stem(address: &str) -> &str {
    let address = address.trim_end_matches('/');
    address.strip_suffix(".git").unwrap_or(address).trim_end_matches('/')
}

/// `why` shows it, so it starts with the repository's name.
fn folder_name(address: &str) -> String {
    let last = address.rsplit(['/', ':']).next().unwrap_or_default();
    let name: String =
        last.chars().filter(|&c| c.is_ascii_alphanumeric() || "-_".contains(c)).take(40).collect();
    format!("{name}-{}", Digest::of(address).short())
}

fn rewrite(from: &str, to: &str) -> String {
    let [from, to] = [from, to].map(|text| text.replace('\\', r"\\").replace('"', "\\\""));
    format!("[url \"{to}\"]\n\tinsteadOf = \"{from}\"\n")
}

fn bare_repository(store: &Store, histories: &[&History]) -> Result<Arc<Tree>> {
    let (mut listing, mut refs) = (Listing::new(), BTreeMap::new());
    for (number, History { pin, objects }) in histories.iter().enumerate() {
        listing.extend(
            objects.listing().into_iter().map(|(name, file)| (path("objects/pack").join(&name), file)),
        );
        for (name, id) in &pin.tags {
            refs.entry(format!("refs/tags/{name}")).or_insert(id);
        }
        let branch =
            pin.branch.as_ref().map(|name| *refs.entry(format!("refs/heads/{name}")).or_insert(&pin.commit));
        // A clone gets only the commits that a name leads to.
        if number > 0 && branch != Some(&pin.commit) {
            refs.insert(format!("refs/heads/pinned-{}", pin.commit), &pin.commit);
        }
    }
    let first = &histories[0].pin;
    let head = first.branch.as_ref().map_or(first.commit.clone(), |name| format!("ref: refs/heads/{name}"));
    for (name, text) in [
        ("HEAD", head + "\n"),
        ("config", format!("{}{REPOSITORY_SETTINGS}", objects::format_settings(&first.commit))),
        ("packed-refs", refs.iter().map(|(name, id)| format!("{id} {name}\n")).collect()),
    ] {
        listing.insert(path(name), text_file(store, &text)?);
    }
    Tree::with_modes(&listing, &Modes::from([(path("refs"), Mode::FOLDER)]))
}

fn text_file(store: &Store, text: &str) -> Result<Leaf> {
    Ok(Leaf::file(store.put_bytes(to_disk(text).as_encoded_bytes())?, false))
}

fn path(text: &str) -> RelPath {
    RelPath::new(text).expect("it is made of plain names")
}
