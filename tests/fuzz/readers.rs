//! A damaged file never fails the normalisers or `diff`, has a stable normal form, and is never
//! reported as equal to the original.

use std::ops::Range;

use super::capped::capped;
use super::mutate::{Dice, normalize_blob, pair};
use super::{MEBIBYTES, assert_balanced, packages, samples};
use crate::formats::diff;
use crate::store::Store;

fn fuzz(cases: Range<u64>) {
    capped(MEBIBYTES, cases.clone().count() as u32 / 5, |folder| {
        let mut samples = samples(folder);
        let sample = |name: &str| samples.iter().find(|sample| sample.0 == name).unwrap().1.clone();
        let (object, moved) = (sample("object.o"), sample("moved.so"));
        samples.extend([
            ("demo.rpm".to_owned(), packages::rpm()),
            ("demo.fatbin".to_owned(), packages::fatbin(&object)),
        ]);
        let (mut rewritten, mut left) = (0, 0);
        for case in cases.clone() {
            let dice = &mut Dice(case);
            let (name, sample) = dice.pick(&samples);
            eprintln!("case {case}: {name}");
            let cache = tempfile::tempdir_in(folder).unwrap();
            let store = &Store::quiet(cache.path());
            let [damaged, whole] = pair(dice, sample).map(|bytes| store.put_bytes(&bytes).unwrap());

            let (once, report) = normalize_blob(store, name, damaged);
            assert_eq!(normalize_blob(store, name, once).0, once);
            rewritten += report.rewrites.len();
            left += report.notices.len();

            let [a, b] = [damaged, whole].map(|blob| store.blob_path(blob.digest));
            assert_eq!(diff::causes(&diff::files(store, &a, &b, name).unwrap()).is_empty(), a == b);
            if name == "library.so" {
                let moved = store.blob_path(store.put_bytes(&moved).unwrap().digest);
                assert!(!diff::causes(&diff::files(store, &a, &moved, name).unwrap()).is_empty());
            }
            diff::walk(store, &a, name, &mut |_, _| Ok(())).unwrap();
        }
        println!("{rewritten} rewritten, {left} left");
        assert_balanced([rewritten, left], cases.count());
    });
}

#[test]
fn briefly() {
    fuzz(0..1000);
}

#[test]
#[ignore = "slow: ci/full runs it"]
fn at_length() {
    fuzz(1000..21_000);
}
