//! A damaged image layer is unpacked or refused as bad input, and touches nothing outside its folder.

use std::fs;
use std::ops::Range;
use std::path::Path;

use super::capped::capped;
use super::mutate::{Dice, pair};
use super::{MEBIBYTES, assert_balanced, samples, unpack};
use crate::base::remove_tree;
use crate::store::Store;

fn names(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

fn fuzz(cases: Range<u64>) {
    capped(MEBIBYTES, cases.clone().count() as u32 / 5, |folder| {
        let mut tars = samples(folder);
        tars.retain(|(name, _)| name.ends_with(".tar"));
        // The samples' links lead to /outside, and the damage can make any other path.
        fs::create_dir_all(folder.join("world/outside")).unwrap();
        rustix::process::chroot(folder.join("world")).unwrap();
        std::env::set_current_dir("/").unwrap();
        fs::write("/outside/gone", "kept").unwrap();

        let mut refused = 0;
        for case in cases.clone() {
            let dice = &mut Dice(case);
            let (lower, (name, upper)) = (&dice.pick(&tars).1, dice.pick(&tars));
            eprintln!("case {case}: {name}");
            fs::create_dir("/root").unwrap();
            let store = Store::quiet(Path::new("/cache"));
            if let Err(error) = unpack(&store, &[lower, &pair(dice, upper)[0]], Path::new("/root")) {
                assert_eq!(error.exit_code(), 2, "{error}");
                refused += 1;
            }
            drop(store);
            ["/root", "/cache"].map(Path::new).map(remove_tree).into_iter().for_each(Result::unwrap);
            assert_eq!([names("/"), names("/outside")], [["outside"], ["gone"]]);
            assert_eq!(fs::read("/outside/gone").unwrap(), b"kept");
        }
        let all = cases.count();
        println!("{refused} of {all} refused");
        assert_balanced([refused, all - refused], all);
    });
}

#[test]
fn briefly() {
    fuzz(0..400);
}

#[test]
#[ignore = "slow: ci/full runs it"]
fn at_length() {
    fuzz(400..8400);
}
