//! Definitions and locks that are wrong, or only saved differently.

use super::channel::{Bench, Package};
use super::{LOCK, from_shipped, probe};
use crate::fixture::Project;

#[apply(test!)]
fn a_mistake_in_a_definition_is_pointed_at_with_its_near_miss() {
    let packages = ["3.6", "3.12"].map(|version| Package::new("python", version, &[]));
    let bench = Bench::new(&packages);
    for (rest, place, said) in [
        ("chekc = 'true'", "2:1", "did you mean `check`?"),
        ("[cnoda]\nbase = ['python']", "2:2", "did you mean `conda`?"),
        ("[conda]\nbase = 'python'", "3:8", "expected a sequence"),
        ("[conda]\nbase = ['python'", "3:", "expected"),
        ("[conda]\nbase = ['pyhton']", "3:9", "did you mean `python`?"),
        ("[conda]\nbase = ['python=3.7']", "3:9", "the channels have 3.6, 3.12"),
        ("[virtual]\ncude = '12'", "3:1", "did you mean `cuda`?"),
        ("[env]\nA = '${FROM_IMAG}'", "3:5", "did you mean `FROM_IMAGE`?"),
        ("apt = ['make']", "2:8", "needs an image of Debian or Ubuntu"),
        ("pypi = ['six']", "2:9", "need a Python with pip"),
    ] {
        bench.define(rest).hermetic(LOCK).exits(2).says(&format!("t.toml:{place}")).says(said);
        assert!(!bench.project.path("t.lock").exists());
    }
}

#[apply(test!)]
fn without_an_image_the_packages_must_make_a_system() {
    let bench = Bench::new(&[Package::new("make", "4.4", &[])]);
    bench.project.write("t.toml", "[conda]\nbase = ['make']");
    bench.hermetic(LOCK).exits(2).says("needs the conda package `bash`").says("sysroot_linux-64=2.17");
}

#[apply(test!)]
fn a_mistake_in_a_lock_is_pointed_at() {
    let project = from_shipped("shell");
    let good = project.read("t.lock");
    probe(&project, "true");
    for (from, to, said) in [
        ("checked = ", "cheked = ", "did you mean `checked`?"),
        ("sha256 = ", "sha265 = ", "did you mean `sha256`?"),
        ("sha256 = \"", "sha256 = \"0", "SHA-256"),
        ("version = 1\n", "version = 2\n", "upgrade hermetic"),
        ("file = \"linux-64/", "file = \"../", "`..`"),
        ("file = \"linux-64/", "file = \"x?y/", "is not the name of a .conda"),
        ("\"gawk\",", "\"gawk=1\",", "no pin satisfies `gawk=1`"),
        ("[[conda.base]]", "<<<<<<< HEAD\n[[conda.base]]", "error"),
    ] {
        let line = good[..good.find(from).unwrap()].matches('\n').count() + 1;
        project.write("t.lock", good.replacen(from, to, 1));
        project.hermetic(&["build", "--offline"]).exits(2).says(&format!("t.lock:{line}:")).says(said);
    }
    project.hermetic(&["build", "--lock", "t.toml"]).exits(2).says("this is not a toolchain lock");
}

#[apply(test!)]
fn locking_never_replaces_a_file_that_is_no_lock() {
    let project = Project::empty();
    project.write("t.toml", "[conda]\nbase = ['bash']").write("notes.txt", "mine");
    for output in ["notes.txt", "t.toml"] {
        let before = project.read(output);
        project.hermetic(&["lock", "--offline", "--update", "t.toml", "-o", output]).exits(2);
        assert_eq!(project.read(output), before);
    }
}

#[apply(test!)]
fn crlf_and_a_bom_change_neither_the_lock_nor_the_receipt() {
    let bench = Bench::new(&[Package::new("tool", "1.0", &[])]);
    let project = &bench.project;
    let resave =
        |name: &str| project.write(name, format!("\u{feff}{}", project.read(name).replace('\n', "\r\n")));
    bench.define("check = '''\ntool\ntrue\n'''\n[conda]\nbase = ['tool']\n[env]\nTEXT = '''\né\n b'''");
    bench.hermetic(LOCK).succeeds();
    assert_eq!(bench.sees("echo \"$TEXT\""), "é\n b\n");
    let (lock, receipt) = (project.read("t.lock"), project.read("hermetic-out/receipt.json"));

    resave("t.toml").sh("rm -r t.lock hermetic-out");
    bench.hermetic(LOCK).succeeds();
    assert_eq!(project.read("t.lock"), lock);
    resave("t.lock");
    bench.hermetic(LOCK).succeeds().says("up to date");
    bench.hermetic(&["build", "--no-cache"]).succeeds();
    assert_eq!(project.read("hermetic-out/receipt.json"), receipt);
}
