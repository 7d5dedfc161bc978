//! The order of a tar's members, and which of a file's hard links carries its content.

use std::collections::BTreeMap;

use crate::formats::archive::tar::{Entry, FILE, FOLDER, HARD_LINK, SPARSE};
use crate::formats::normalize::members::{by_path, components, paths_interfere};

/// An entry, under the name that it is written with.
pub struct Placed<'a> {
    pub entry: &'a Entry,
    pub name: &'a [u8],
    pub target: &'a [u8],
}

pub fn arrange(entries: &[Entry]) -> Vec<Placed<'_>> {
    let mut placed: Vec<_> =
        entries.iter().map(|entry| Placed { entry, name: &entry.name, target: &entry.target }).collect();
    // An appliance's descriptor comes first, and its disks in the order that it names them.
    let is_fixed = entries.first().is_some_and(|first| first.name.ends_with(b".ovf"))
        || paths_interfere(entries.iter().map(|entry| (&entry.name[..], entry.kind == FOLDER)));
    let Some(groups) = linked(entries).filter(|_| !is_fixed) else { return placed };

    // Tar gives the content to the name that it meets first, which follows the folder's order.
    for (file, links) in groups {
        let mut names: Vec<&[u8]> =
            links.iter().chain([&file]).map(|&index| &entries[index].name[..]).collect();
        names.sort_by(|one, other| by_path(one, other));
        placed[file].name = names[0];
        for (&link, name) in links.iter().zip(&names[1..]) {
            (placed[link].name, placed[link].target) = (name, names[0]);
        }
    }
    // Stable, so that of two members with one name the same one still wins.
    placed.sort_by(|one, other| by_path(one.name, other.name));
    placed
}

/// Each file's hard links, by index. `None` if what a link means depends on its place.
fn linked(entries: &[Entry]) -> Option<BTreeMap<usize, Vec<usize>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    if entries.iter().all(|entry| entry.kind != HARD_LINK) {
        return Some(groups);
    }
    let key = |name| components(name).collect::<Vec<_>>().join(&b'/');
    let mut seen = BTreeMap::new();
    for (index, entry) in entries.iter().enumerate() {
        if entry.kind == HARD_LINK {
            let file: usize = *seen.get(&key(&entry.target))?;
            matches!(entries[file].kind, FILE | SPARSE)
                .then(|| groups.entry(file).or_default().push(index))?;
        }
        if let Some(twin) = seen.insert(key(&entry.name), index)
            && (entries[twin].kind, entry.kind) != (FOLDER, FOLDER)
        {
            return None;
        }
    }
    Some(groups)
}
