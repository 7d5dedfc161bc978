//! What is a hit, and what is a miss.

use std::fs;

use super::*;
use crate::base::Digest;

#[test]
fn every_change_to_the_source_is_a_miss() {
    let world = World::new(COPY);
    world.sh("mkdir lib; echo a > lib/a; ln -s a lib/link");
    assert_eq!([world.build(&[]), world.build(&[])], ["copy:built", "copy:cached"]);
    for change in [
        "echo two > in",
        "chmod +x in",
        "touch empty",
        "mv lib/a lib/b",
        "ln -sf b lib/link",
        "rm lib/link; printf b > lib/link",
        "rm lib/b; mkdir lib/b; echo a > lib/b/b",
        "rm -r lib",
    ] {
        world.sh(change);
        assert_eq!(world.build(&[]), "copy:built", "{change}");
    }
}

#[test]
fn every_change_to_the_step_or_its_toolchain_is_a_miss() {
    let world = World::new(COPY);
    world.build(&[]);
    for changed in [
        COPY.replace("copy in", "copy  in"),
        COPY.replace("['out']", "['out', 'in']"),
        format!("{COPY}env.A = '1'"),
        format!("{COPY}env.A = '2'"),
        format!("[env]\nB = ''\n{COPY}"),
        format!("{COPY}optional-outputs = ['map']"),
        format!("{COPY}normalize = false"),
        format!("{COPY}host-specific = true"),
        format!("{COPY}lock = 'gcc7.lock'"),
    ] {
        assert_eq!(world.steps(&changed).build(&[]), "copy:built", "{changed}");
    }
}

#[test]
fn what_cannot_shape_the_outputs_is_no_miss() {
    let mut world = World::new(&format!("{COPY}inputs = ['in']"));
    world.cx.offline = false;
    world.build(&[]);
    world.cx.offline = true;
    world.write("notes", "not an input");
    world.steps(&format!("# A comment.\n{COPY}inputs = ['i*']\ntimeout = 600\nretries = 1"));
    assert_eq!(world.build_with(&[], &Settings { parallel: 7, ..settings() }).0, "copy:cached");
}

#[test]
fn an_audit_neither_takes_nor_leaves_a_result() {
    let world = World::new("[step.a]\nrun = 'count-runs'\noutputs = ['out']");
    world.build(&[]);
    assert_eq!(world.build_with(&[], &Settings::new(Reuse::Nothing, None)).0, "a:built");
    assert_eq!((world.build(&[]), world.read("hermetic-out/a/out")), ("a:cached".into(), "1".into()));
}

#[test]
fn a_job_that_depends_on_its_host_is_not_cached_from_an_executor() {
    let world = World::new(&format!("{COPY}host-specific = true"));
    for _ in 0..2 {
        assert_eq!(world.build_with(&[], &Settings { remote: true, ..settings() }).0, "copy:built");
    }
}

#[test]
fn a_damaged_result_is_made_again() {
    let world = World::new(COPY);
    world.build(&[]);
    let blob = world.cx.store.blob_path(Digest::of("one"));
    let flip = || fs::write(&blob, "ONE").unwrap();
    let lose = || fs::remove_file(&blob).unwrap();
    let garble = || drop(world.sh("for record in ../cache/v1/results/*; do echo '{' > $record; done"));
    for damage in [&flip as &dyn Fn(), &lose, &garble] {
        damage();
        world.sh("rm -r hermetic-out");
        assert_eq!((world.build(&[]), world.read(COPIED)), ("copy:built".into(), "one".into()));
    }
    assert!(world.notices.lock().contains("a file in the cache was damaged"));
}

#[test]
fn one_keys_record_is_not_taken_for_anothers() {
    let world = World::new(COPY);
    world.build(&[]);
    world.sh("mv ../cache/v1/results/* ../one; printf two > in");
    world.build(&[]);
    world.sh("cp ../one ../cache/v1/results/*");
    assert_eq!((world.build(&[]), world.read(COPIED)), ("copy:built".into(), "two".into()));
}
