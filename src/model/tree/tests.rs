//! A tree's bytes, and its round trips.

use super::*;

fn listing(paths: &[&str]) -> Listing {
    paths
        .iter()
        .map(|path| (RelPath::new(path).unwrap(), Leaf::file(Blob::of(path.as_bytes()), false)))
        .collect()
}

#[test]
fn the_bytes_are_a_directory_message() {
    let link = Node::Leaf(Leaf::Link { link: "x".to_owned() });
    let file = Node::Leaf(Leaf::file(Blob::of(b"hi"), true));
    let tree = Tree::new(vec![("l".to_owned(), link), ("x".to_owned(), file)]);
    let hash = Digest::of(b"hi").hex();
    let expected = [
        b"\x0a\x4b\x0a\x01x\x12\x44\x0a\x40",
        hash.as_bytes(),
        b"\x10\x02\x20\x01\x1a\x06\x0a\x01l\x12\x01x",
    ];
    assert_eq!(tree.encode(), expected.concat());
    assert_eq!(Tree::decode(&tree.encode(), |_, _| unreachable!()).unwrap(), tree);
}

#[test]
fn the_bytes_are_those_that_the_protobuf_library_writes() {
    let mut listing = listing(&["b/c", &"long".repeat(5000), "z"]);
    for (name, size) in [("empty", 0), ("huge", u64::MAX), ("small", 127), ("two", 128)] {
        let blob = Blob { digest: Digest::of(name), size };
        listing.insert(RelPath::new(name).unwrap(), Leaf::file(blob, size == 0));
    }
    for (name, link) in [("a", ""), ("c", "b/c")] {
        listing.insert(RelPath::new(name).unwrap(), Leaf::Link { link: link.to_owned() });
    }
    let tree = Tree::from_listing(&listing).unwrap();
    assert_eq!(api::Directory::decode(&tree.encode()[..]).unwrap().encode_to_vec(), tree.encode());
    let decoded = Tree::decode(&tree.encode(), |name, _| Ok(tree.folder(name).unwrap().clone()));
    assert_eq!(decoded.unwrap().listing(), listing);
}

#[test]
fn a_listing_survives_nesting() {
    let listing = listing(&["a/b/c", "a.txt", "a/d", "a-b/c"]);
    assert_eq!(Tree::from_listing(&listing).unwrap().listing(), listing);
}

#[test]
fn a_path_under_a_file_is_refused() {
    assert!(Tree::from_listing(&listing(&["a", "a.c", "a/b"])).is_err());
    assert!(Tree::from_listing(&listing(&[&"d/".repeat(100_000)])).is_err());
}

#[test]
fn a_file_that_becomes_a_folder_is_two_changes() {
    let [old, new] =
        [&["a", "same/x"], &["a/b", "same/x"]].map(|paths| Tree::from_listing(&listing(paths)).unwrap());
    let mut seen = Vec::new();
    compare(&old, &new, &mut |path, old, new| seen.push((path.to_owned(), old.is_some(), new.is_some())));
    assert_eq!(seen, [("a".to_owned(), true, false), ("a/b".to_owned(), false, true)]);
}

fn modes(all: &[(&str, u32)]) -> Modes {
    all.iter().map(|&(path, bits)| (RelPath::new(path).unwrap(), Mode::of_file(bits))).collect()
}

#[test]
fn modes_and_empty_folders_survive_encoding_and_the_usual_ones_change_no_id() {
    let listing = listing(&["a/key", "a/text", "b/c"]);
    let usual = [("a", 0o755), ("a/text", 0o644)];
    let plain = Tree::from_listing(&listing).unwrap();
    assert_eq!(Tree::with_modes(&listing, &modes(&usual)).unwrap(), plain);

    let unusual = [("a/key", 0o600), ("b", 0o1777), ("d/e", 0o755)];
    let tree = Tree::with_modes(&listing, &modes(&[&usual[..], &unusual].concat())).unwrap();
    assert_eq!((tree.modes(), tree.listing(), tree.plain()), (modes(&unusual), listing, plain));
    for folder in [&tree, tree.folder("a").unwrap(), tree.folder("b").unwrap()] {
        let bytes = folder.encode();
        assert_eq!(api::Directory::decode(&bytes[..]).unwrap().encode_to_vec(), bytes);
        assert_eq!(
            &Tree::decode(&bytes, |name, _| Ok(folder.folder(name).unwrap().clone())).unwrap(),
            folder
        );
    }
}

#[test]
fn a_folder_is_selected_with_its_mode_or_not_at_all() {
    let all = modes(&[("a", 0o700), ("a/key", 0o600), ("b", 0o700), ("empty", 0o755)]);
    let tree = Tree::with_modes(&listing(&["a/key", "a/x.c", "b/y.h"]), &all).unwrap();
    let selected = |patterns: &[&str]| {
        let patterns = patterns.iter().map(|text| crate::base::Pattern::new(text).unwrap());
        tree.select(&crate::base::Patterns::new(patterns.collect()).start()).modes()
    };
    assert_eq!(selected(&["**/*.c"]), modes(&[("a", 0o700)]));
    assert_eq!(selected(&["**", "!**/*.h"]), all);
}
