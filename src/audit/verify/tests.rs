//! Verdicts on builds that a fake executor made.

use super::*;
use crate::audit::claims::{Claims, Dissent};
use crate::base::Blob;
use crate::build::tests::{COPY, RECEIPT, World};

fn release(world: &World) -> Release {
    world.build(&[]);
    Release::open(&world.path(RECEIPT)).unwrap()
}

fn headlines(problems: Vec<Problem>) -> Vec<String> {
    problems.iter().map(|problem| problem.to_string().lines().next().unwrap().to_owned()).collect()
}

#[test]
fn a_folder_behind_a_symlink_and_other_sums_are_problems() {
    let world = World::new(COPY);
    let release = release(&world);
    let problems = || headlines(check_files(&release, &[]).unwrap().problems);
    assert!(problems().is_empty());
    world.sh("mv hermetic-out/copy ../copy; ln -s ../../copy hermetic-out/copy");
    assert_eq!(problems(), ["missing: copy/out", "extra: copy"]);
    world.sh("rm hermetic-out/copy; mv ../copy hermetic-out; : > hermetic-out/SHA256SUMS");
    assert_eq!(problems(), ["changed: SHA256SUMS"]);
}

#[test]
fn one_file_is_found_by_content_unless_it_has_another_artifacts_name() {
    let receipt =
        release(&World::new(&format!("{COPY}[step.b]\nrun = 'count-runs'\noutputs = ['runs']"))).receipt;
    let find = |name: &str, bytes| match find_artifact(&receipt, name.as_ref(), Blob::of(bytes)) {
        Ok(path) => path.to_string(),
        Err(problem) => problem.to_string(),
    };
    assert_eq!(find("../renamed", b"one"), "copy/out");
    assert!(find("../runs", b"one").starts_with("changed: ../runs"));
    assert!(find("../other", b"3").contains("no artifact of the receipt"));
}

#[test]
fn a_checkout_that_is_not_the_receipts_is_named_by_what_differs() {
    let world = World::new(COPY);
    let release = release(&world);
    let problems = |strict| {
        let checkout = Checkout { root: world.path(""), strict, ..Checkout::default() };
        headlines(Inputs::recall(&world.cx, &release, checkout).unwrap().problems)
    };
    world.write("new", "");
    assert!(problems(false).is_empty());
    assert_eq!(problems(true), ["other source: new"]);
    world.write("in", "two");
    assert_eq!(problems(false), ["other source: in"]);
    world.write("in", "one").steps(&format!("{COPY}env.A = '1'"));
    assert_eq!(problems(false), ["other inputs: copy"]);
}

#[test]
fn a_statement_dissents_by_its_first_difference() {
    let world = World::new(COPY);
    let claims = || Claims::of(&release(&world).receipt).unwrap();
    let ours = claims();
    assert_eq!(ours.dissent(&claims()), None);
    world.steps(&format!("{COPY}lock = 'gcc7.lock'"));
    assert_eq!(ours.dissent(&claims()).unwrap(), Dissent::Differs("another toolchain in `copy`".into()));
    world.write("unused", "").steps(COPY);
    assert_eq!(ours.dissent(&claims()).unwrap(), Dissent::Differs("other source in `copy`".into()));
}
