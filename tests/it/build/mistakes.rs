//! Mistakes in a manifest, and the ways in which people save one.

use super::{RECEIPT, build, copying, manifest};
use crate::fixture::{Project, repository};

/// `place` is `LINE:COLUMN`, where line 1 names the lock.
#[track_caller]
pub fn refused(steps: &str, place: &str, message: &str) {
    let project = Project::new(&manifest(steps));
    project.hermetic(&["build"]).exits(2).says(message).says(&format!("hermetic.toml:{place}"));
    assert!(!project.path("hermetic-out").exists());
}

#[apply(test!)]
fn a_manifest_past_the_limits_is_refused() {
    let project = Project::empty();
    project.write("hermetic.toml", "#".repeat(17 << 20)).hermetic(&["plan"]).exits(2).says("16 MiB");
    project.write("hermetic.toml", format!("a = {}", "[".repeat(100_000))).hermetic(&["plan"]).exits(2);
    project.write("hermetic.toml", format!("[step.a]\nrun = '{}'", "x".repeat(130 << 10)));
    project.hermetic(&["plan"]).exits(2).says("120 KiB");
}

#[apply(test!)]
fn crlf_and_a_bom_give_the_same_receipt() {
    let project = copying("one");
    let text = manifest(
        "[step.copy]\nrun = '''\ncp in \\\n  out\ntrue\n'''\nenv.A = \"\"\"x\ny\"\"\"\noutputs = ['out']\n",
    );
    project.write("hermetic.toml", &text);
    build(&project, &[]);
    let receipt = project.read(RECEIPT);

    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let lock = std::fs::read_to_string(repository("lockfiles/shell.lock")).unwrap();
    project.write("hermetic.toml", saved(&text)).write("shell.lock", saved(&lock));
    assert_eq!(build(&project, &[]), "copy:cached");
    assert_eq!(project.read(RECEIPT), receipt);
}

#[apply(test!)]
fn a_chosen_lock_replaces_the_default_but_not_a_step_s_own() {
    let step = |name, keys| {
        format!("[step.{name}]\nrun = 'command -v gcc > has || true'\noutputs = ['has']\n{keys}\n")
    };
    let project = Project::new(&manifest(&(step("default", "") + &step("own", "lock = 'shell.lock'"))));
    build(&project, &["--lock", "gcc7.lock"]);
    assert!(project.read("hermetic-out/default/has").ends_with("/gcc\n"));
    assert_eq!(project.read("hermetic-out/own/has"), "");
}
