//! Valid and hostile archives, unpacked next to a file outside the folder that must not change.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tar::EntryType;

use super::{Confined, decompress};
use crate::formats::archive::Codec;
use crate::fuzz::mutate::{compress, tar_header};

fn folder() -> (tempfile::TempDir, Confined) {
    let temp = tempfile::tempdir().unwrap();
    fs::write(temp.path().join("a"), "outside").unwrap();
    fs::create_dir(temp.path().join("root")).unwrap();
    let root = Confined::open(&temp.path().join("root")).unwrap();
    (temp, root)
}

fn one_file() -> Vec<u8> {
    [tar_header(EntryType::Regular, "d/f", "", 512), vec![b'x'; 512]].concat()
}

#[test]
fn links_resolve_as_if_the_folder_were_the_root() {
    let (_temp, root) = folder();
    root.symlink("up", "../../..").unwrap();
    root.symlink("etc/abs", "/usr/lib").unwrap();
    root.write("up/etc/abs/f", "inside", 0o666).unwrap();
    assert_eq!(root.resolve("/etc/abs/../lib/f").unwrap().unwrap().to_str(), Some("usr/lib/f"));
    assert_eq!(root.open_file("etc/abs/f").unwrap().metadata().unwrap().mode() & 0o777, 0o666);
    assert_eq!(root.resolve("up/a").unwrap(), None);
    root.remove("etc/abs").unwrap();
    assert!(root.resolve("usr/lib/f").unwrap().is_some());
}

#[test]
fn replacing_a_file_leaves_its_other_names_alone() {
    let (_temp, root) = folder();
    root.write("a", "old", 0o444).unwrap();
    root.hard_link("b", &root, "a").unwrap();
    root.hard_link("b", &root, "b").unwrap();
    root.write("a", "new", 0o644).unwrap();
    assert_eq!(io::read_to_string(root.open_file("b").unwrap()).unwrap(), "old");
}

#[test]
fn each_compression_is_undone_and_its_damage_noticed() {
    for codec in [Codec::Gzip, Codec::Zstd, Codec::Xz, Codec::Bzip2] {
        let (packed, (_temp, root)) = (compress(codec, 1, &one_file()), folder());
        root.unpack(decompress(&packed[..]).unwrap()).unwrap();
        assert_eq!(root.open_file("d/f").unwrap().metadata().unwrap().len(), 512);
        assert!(root.unpack(decompress(&packed[..packed.len() - 2]).unwrap()).is_err());
    }
}

/// The streams never end, so a reader that did not stop at the limit would never return.
#[test]
fn what_is_past_a_limit_is_refused_unread() {
    let long = |name: String| {
        let mut bytes = tar_header(EntryType::GNULongName, "long", "", name.len() as u64);
        bytes.write_all(name.as_bytes()).unwrap();
        bytes.resize(bytes.len().next_multiple_of(512), 0);
        [bytes, one_file()].concat()
    };
    for (start, complaint) in [
        (tar_header(EntryType::XHeader, "pax", "", 1 << 40), "limit of 1 MiB"),
        (tar_header(EntryType::Regular, "huge", "", 1 << 40), "256 GiB"),
        (long("d/".repeat(300)), "256 folders"),
        (long("x".repeat(4000)), "3072 bytes"),
    ] {
        let error = folder().1.unpack(start.chain(io::repeat(b'x'))).unwrap_err();
        assert!(error.exit_code() == 2 && error.message.contains(complaint), "{error}");
    }
}

#[test]
fn a_file_cut_short_is_an_error() {
    assert!(folder().1.unpack(&one_file()[..700]).unwrap_err().message.contains("ends in the middle"));
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_archive_changes_what_is_outside(
        entries in prop::collection::vec((0..4usize, "[ab](/[ab]){0,2}", "(TEMP/|/)?(a|b|\\.\\.)(/(a|b|\\.\\.)){0,2}"), 1..12),
    ) {
        let (temp, root) = folder();
        let state = || {
            let [folder, file] = ["", "a"].map(|name| fs::symlink_metadata(temp.path().join(name)).unwrap());
            (temp.path().read_dir().unwrap().count(), folder.mode(), file.mode(), file.nlink(), file.len(), file.mtime())
        };
        let before = state();
        let kinds = [EntryType::Regular, EntryType::Directory, EntryType::Symlink, EntryType::Link];
        let headers: Vec<Vec<u8>> = entries
            .iter()
            .map(|(kind, path, target)| tar_header(kinds[*kind], path, &target.replace("TEMP", temp.path().to_str().unwrap()), 0))
            .collect();
        // Start from each entry in turn, since unpacking stops at the first bad one.
        for start in 0..headers.len() {
            if let Err(error) = root.unpack(&headers[start..].concat()[..]) {
                prop_assert_eq!(error.exit_code(), 2, "{}", error);
            }
        }
        prop_assert_eq!(state(), before);
    }
}
