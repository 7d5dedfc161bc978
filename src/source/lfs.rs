//! Git LFS pointers: finding them in a pinned source, and keeping them from steps.

use std::collections::{BTreeSet, HashSet};

use rayon::prelude::*;

use super::sniff;
use crate::base::{Error, RelPath, Result, printable};
use crate::model::{Tree, explain};
use crate::store::Store;

/// The sizes that a pointer can have.
const SIZES: std::ops::Range<u64> = 100..1024;
/// How many files an error names.
const MOST_NAMED: usize = 20;
/// Up to this many pointers, a hint excludes each by its name.
const MOST_SPELLED_OUT: usize = 3;

/// The pointers in `tree`, whose files are in the store.
pub fn pointers(store: &Store, tree: &Tree) -> Result<BTreeSet<RelPath>> {
    let small = tree.listing().into_par_iter().filter_map(|(path, leaf)| {
        let blob = leaf.blob().filter(|blob| SIZES.contains(&blob.size))?;
        store.read_blob(blob.digest).map(|bytes| sniff::is_lfs_pointer(&bytes).then_some(path)).transpose()
    });
    small.collect()
}

/// Fails if a step would get `pointers`, which are paths in `files`. `cure` says how to get their content.
pub fn refuse(pointers: &[String], files: &Tree, cure: &str) -> Result<()> {
    if pointers.is_empty() {
        return Ok(());
    }
    let named = explain::list(&Vec::from_iter(pointers.iter().map(|path| printable(path))), MOST_NAMED);
    let quoted = |pattern: String| toml::Value::String(pattern).to_string();
    let patterns = Vec::from_iter(exclusions(pointers, files).into_iter().take(MOST_NAMED).map(quoted));
    Err(Error::input(format!("these inputs are Git LFS pointers, not their content:\n{}", named.trim_end()))
        .hint(format!("if the step does not read them, add to its `inputs`: [{}]", patterns.join(", ")))
        .hint(format!("if it does, {cure}")))
}

/// Patterns that leave out `pointers`, and no other of `files`.
fn exclusions(pointers: &[String], files: &Tree) -> BTreeSet<String> {
    fn ending(path: &str) -> Option<&str> {
        Some(path.rsplit_once('.')?.1).filter(|ending| ending.chars().all(char::is_alphanumeric))
    }
    let (listing, known) = (files.listing(), HashSet::<&str>::from_iter(pointers.iter().map(String::as_str)));
    let others = listing.keys().map(RelPath::as_str).filter(|path| !known.contains(path));
    let taken: HashSet<(&str, Option<&str>)> =
        others.flat_map(|path| folders(path).map(move |folder| (folder, ending(path)))).collect();
    let exclusion = |path: &String| {
        let ending = ending(path).filter(|_| pointers.len() > MOST_SPELLED_OUT);
        match ending.zip(folders(path).find(|&folder| !taken.contains(&(folder, ending)))) {
            Some((ending, folder)) => format!("!{}**/*.{ending}", escaped(folder)),
            None => format!("!{}", escaped(path)),
        }
    };
    pointers.iter().map(exclusion).collect()
}

/// The folders above `path`, the outermost first, each with its slash.
fn folders(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(slash, _)| &path[..=slash])
}

/// A pattern for exactly `path`.
fn escaped(path: &str) -> String {
    path.chars().flat_map(|c| "*?[]{}\\".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{Blob, Patterns};
    use crate::model::Leaf;

    #[test]
    fn the_exclusions_leave_out_the_pointers_and_nothing_else() {
        let pointers = ["a/x/1.png", "a/x/y/2.png", "a/3.png", "a/[4]{b}*.bin", "a/m/5.bin", "none"];
        let others = ["a/real.png", "a/4b.bin", "a/x/code.c"];
        let leaf = |path: &&str| (RelPath::new(path).unwrap(), Leaf::file(Blob::of(b""), false));
        let files = Tree::from_listing(&pointers.iter().chain(&others).map(leaf).collect()).unwrap();
        let found = exclusions(&pointers.map(str::to_owned), &files);
        assert!(found.contains("!a/x/**/*.png") && found.len() == 5, "{found:?}");
        let inputs = Patterns::parse(found.iter().chain([&"**".to_owned()])).unwrap();
        let left = files.select(&inputs.start()).listing();
        assert_eq!(BTreeSet::from_iter(left.keys().map(RelPath::as_str)), BTreeSet::from(others));
    }
}
