//! Files past the stated limits, and the machine's own faults.

use std::collections::BTreeMap;

use super::{Kind, NOISE, normalize};
use crate::base::capped::capped;
use crate::base::{Fault, RelPath};
use crate::store::{Area, Store};

#[test]
fn what_lies_too_deep_is_left_and_the_rest_is_normalised() {
    let nest =
        |levels| (0..levels).fold(Vec::new(), |inner, _| NOISE.pack(Kind::Ar, &vec![("n".into(), inner)]));
    assert_eq!(normalize("out", &nest(16)).1.notices, [""; 0]);
    let (_, report) = normalize("out", &nest(17));
    assert_eq!(report.rewrites.len(), 1);
    let deepest =
        format!("`out{}` was left as it is, because it lies more than 16 archives deep", "!/n".repeat(16));
    assert_eq!(report.notices, [deepest]);
}

#[test]
fn a_file_that_expands_too_far_is_left_whole() {
    capped(200, 600, |_| {
        let gzipped_zeros = NOISE.gzip(&vec![0; 16 << 20]).repeat(4);
        let packed = zstd::encode_all(&gzipped_zeros[..], 19).unwrap();
        let bomb = NOISE.pack(Kind::Gzip, &(0..20).map(|n| (n.to_string(), packed.clone())).collect());
        let (after, report) = normalize("out", &bomb);
        assert!(after == bomb);
        assert!(report.notices.concat().contains("`out` was left as it is, because it expands to more than"));
    });
}

#[test]
fn a_zip_with_more_members_than_its_count_field_holds_is_rewritten() {
    let files = (0..66_000).map(|n| (format!("{n:05}"), Vec::new())).collect();
    let (after, report) = normalize("out", &NOISE.pack(Kind::Zip, &files));
    assert_eq!(report.rewrites.len(), 1);
    assert_eq!(zip::ZipArchive::new(std::io::Cursor::new(after)).unwrap().len(), 66_000);
}

#[test]
fn a_fault_of_the_cache_is_not_taken_for_a_damaged_archive() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::quiet(dir.path());
    let bytes = NOISE.pack(Kind::Gzip, &vec![("big".into(), vec![0; 2 << 20])]);
    let blob = store.put_bytes(&bytes).unwrap();
    let mut files = BTreeMap::from([(RelPath::new("out").unwrap(), blob)]);
    let mut fault = |store: &Store| crate::formats::normalize::outputs(store, &mut files).unwrap_err().fault;

    let mut altered = bytes.clone();
    altered[4] ^= 1;
    std::fs::write(store.blob_path(blob.digest), altered).unwrap();
    assert_eq!(fault(&store), Fault::Mismatch);

    store.put_bytes(&bytes).unwrap();
    std::fs::remove_dir_all(store.area(Area::Temporary)).unwrap();
    assert_eq!(fault(&store), Fault::Machine);
}
