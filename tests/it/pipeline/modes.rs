//! Modes and empty folders on their way through pins, receipts and bundles.

use crate::build::{RECEIPT, build, manifest, project};
use crate::fixture::Project;
use crate::harness::need;

const LIST: &str = "run = 'find lib/* -printf \"%p %m\\n\" | sort > out'\noutputs = ['out']";
const WHOLE: &str =
    "lib/closed 700\nlib/closed/key 600\nlib/empty 755\nlib/helper 4755\nlib/shared 644\nlib/tmp 1777\n";
const PLAIN: &str = "lib/closed 755\nlib/closed/key 644\nlib/helper 755\nlib/shared 644\n";

/// Locks `../NAME`, which `pack` makes from the folder `top`.
fn pinning(project: &Project, name: &str, pack: &str) {
    project.sh(&format!(
        "cd ..; mkdir -p top/closed top/empty top/tmp; echo $PWD | tee top/closed/key top/helper > top/shared
        chmod 700 top/closed; chmod 600 top/closed/key; chmod 4755 top/helper; chmod 664 top/shared; chmod 1777 top/tmp
        {pack} {name} top; rm -r top"
    ));
    let source = format!("[source.lib]\nurl = '../{name}'\nstrip-components = 1\n[step.a]\n{LIST}");
    project.write("hermetic.toml", manifest(&source)).hermetic(&["lock"]).succeeds();
}

fn pinned_tree(project: &Project) -> String {
    project.read("hermetic.lock").lines().find(|line| line.starts_with("tree")).unwrap().to_owned()
}

#[apply(test!)]
fn they_come_out_of_a_pinned_archive_and_travel_in_a_bundle() {
    need(&["zip"]);
    let project = project("");
    for (name, pack) in [("lib.tar.gz", "tar -czf"), ("lib.zip", "zip -qr")] {
        pinning(&project, name, pack);
        build(&project, &["--no-cache"]);
        assert_eq!(project.read("hermetic-out/a/out"), WHOLE, "{name}");
    }
    // The kept copy of the source has a setuid file, which no other user may reach.
    assert_eq!(project.sh("stat -c %a ../cache/v1/local/sources/*/0/*/files").stdout, "700\n");
    project.hermetic(&["bundle", "--thin", "-o", "../bundle.tar"]).succeeds();
    project.sh("rm ../lib.zip");
    project.hermetic(&["verify", "--bundle", "../bundle.tar", "--rebuild"]).succeeds();
}

#[apply(test!)]
fn a_pin_that_has_no_modes_keeps_its_meaning_until_it_is_updated() {
    let project = project("");
    pinning(&project, "plain.tar", "rmdir top/empty top/tmp; chmod -R u-s,go=u,go-w top; tar -cf");
    let plain = pinned_tree(&project);
    pinning(&project, "lib.tar", "tar -cf");
    let earlier = project.read("hermetic.lock").replace(&pinned_tree(&project), &plain);
    project.write("hermetic.lock", &earlier).hermetic(&["lock"]).succeeds();
    build(&project, &[]);
    assert_eq!(
        (project.read("hermetic-out/a/out"), project.read("hermetic.lock")),
        (PLAIN.to_owned(), earlier)
    );
    project.hermetic(&["lock", "--update"]).succeeds();
    build(&project, &[]);
    assert_eq!(project.read("hermetic-out/a/out"), WHOLE);
}

/// Each step takes the mode of its output from the step before it.
const CHAIN: &str = "[step.first]\nrun = 'touch made; chmod $(cat mode) made'\noutputs = ['made']\n\
    [step.second]\nneeds = ['first']\ninputs = []\nrun = 'cp -p /in/first/made .'\noutputs = ['made']\nNETWORK\n\
    [step.third]\nneeds = ['second']\nrun = 'stat -c %a /in/second/made > out'\noutputs = ['out']";

#[apply(test!)]
fn a_step_with_a_network_hands_on_the_modes_that_were_pinned() {
    let project = project(&CHAIN.replace("NETWORK", "network = true"));
    project.write("mode", "644").hermetic(&["lock"]).succeeds();
    build(project.write("mode", "600"), &[]);
    assert_eq!(project.read("hermetic-out/third/out"), "644\n");
    project.hermetic(&["lock", "--update"]).succeeds();
    build(&project, &[]);
    assert_eq!(project.read("hermetic-out/third/out"), "600\n");
    project.hermetic(&["bundle", "--thin", "-o", "../bundle.tar"]).succeeds();
    project.hermetic(&["verify", "--bundle", "../bundle.tar", "--rebuild"]).succeeds();
    project
        .write("mode", "640")
        .hermetic(&["build"])
        .exits(3)
        .says("made changed its mode from 0600 to 0640");
}

#[apply(test!)]
fn a_mode_is_in_the_key_and_the_receipt() {
    let project = project(&CHAIN.replace("NETWORK", ""));
    build(project.write("mode", "644"), &[]);
    project.write("mode", "600").hermetic(&["build", "first"]).succeeds();
    project.hermetic(&["why", "second"]).prints("need `first/made` now has the mode 0600");
    assert_eq!(build(&project, &[]), "first:cached second:built third:built");
    project.hermetic(&["verify", "--rebuild"]).succeeds();

    project.sh("cp -r hermetic-out ../honest");
    let mut receipt: serde_json::Value = serde_json::from_str(&project.read(RECEIPT)).unwrap();
    receipt["jobs"][2]["modes"] = serde_json::json!({ "out": "0600" });
    project.write(RECEIPT, serde_json::to_string_pretty(&receipt).unwrap());
    project.hermetic(&["verify", "--rebuild"]).exits(3).says("third/out");
    project.hermetic(&["diff", "../honest/receipt.json", RECEIPT]).exits(3).prints("permissions");
}
