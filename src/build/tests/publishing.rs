//! What a build leaves in the output folder.

use super::scheduling::CHAIN;
use super::*;

#[test]
fn a_receipt_never_mixes_two_revisions() {
    let world =
        World::new(&format!("{CHAIN}[step.docs]\ninputs = []\nrun = 'count-runs'\noutputs = ['text']"));
    world.build(&[]);
    let whole = world.read(RECEIPT);
    assert_eq!((world.build(&["docs"]), world.read(RECEIPT)), ("docs:cached".into(), whole));

    world.write("in", "two").build(&["strip"]);
    assert!(world.notices.lock().contains("removed the outputs of `link`"));
    assert!(world.path("hermetic-out/docs/text").exists() && !world.path("hermetic-out/link").exists());
    assert!(!world.read(RECEIPT).contains("link/program"));
}

#[test]
fn outputs_in_place_are_not_written_again() {
    let world = World::new(COPY);
    let stamp = || world.sh(&format!("stat -c '%i %y' {COPIED} {RECEIPT}"));
    world.build(&[]);
    let first = stamp();
    world.build(&[]);
    assert_eq!(stamp(), first);
}

#[test]
fn only_hermetics_own_files_are_replaced_or_removed() {
    let world = World::new(COPY);
    world.build(&[]);
    world.write("hermetic-out/copy/notes", "mine").write("hermetic-out/other/out", "mine too");
    world.steps(&COPY.replace("step.copy", "step.renamed")).build(&[]);
    assert!(!world.path(COPIED).exists() && world.path("hermetic-out/renamed/out").exists());
    assert_eq!(world.read("hermetic-out/copy/notes"), "mine");

    let (_, errors) = world.steps(&COPY.replace("step.copy", "step.other")).build_with(&[], &settings());
    assert!(
        errors[0].exit_code() == 2 && errors[0].message.contains("hermetic did not write it"),
        "{errors:?}"
    );
    assert_eq!(world.read("hermetic-out/other/out"), "mine too");
}
