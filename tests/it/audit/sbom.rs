//! The bill of materials.

use super::{hermetic, sha256};
use crate::fixture::Project;
use crate::harness::need;

/// A built project with conda packages, a pinned archive and a pinned repository.
pub fn project() -> Project {
    need(&["git"]);
    let project = Project::new(
        r#"lock = "shell.lock"
        license = "MIT OR Apache-2.0"
        source.data = { url = "../data.tar", license = "see \"the\" <notice>" }
        source.lib = { git = "../lib", rev = "v1.0", license = "Zlib" }
        step.main = { run = "cat a.txt data/b.txt lib/c.txt > made", outputs = ["made"] }"#,
    );
    project.write("a.txt", "a").write("../b.txt", "b").write("../lib/c.txt", "c");
    project
        .sh("cd ..; tar cf data.tar b.txt; cd lib; git init -q; git add .; git commit -qm one; git tag v1.0");
    hermetic(&project, "lock").succeeds();
    hermetic(&project, "build").succeeds();
    project
}

#[apply(test!)]
fn it_names_every_pin_and_is_the_same_from_any_checkout() {
    let project = project();
    let output = hermetic(&project, "sbom --name demo").succeeds();
    let bom = output.json();
    let component = |name: &str| {
        let mut all = bom["components"].as_array().unwrap().iter();
        all.find(|found| found["name"] == name).unwrap_or_else(|| panic!("no {name}"))
    };
    let lock: toml::Table = project.read("../lockfiles/shell.lock").parse().unwrap();
    for pin in lock["conda"]["base"].as_array().unwrap() {
        let [name, version, hash] = ["name", "version", "sha256"].map(|key| pin[key].as_str().unwrap());
        let found = component(name);
        assert!(
            found["purl"].as_str().unwrap().starts_with(&format!("pkg:conda/{name}@{version}?")),
            "{found}"
        );
        assert!(hash.ends_with(found["hashes"][0]["content"].as_str().unwrap()), "{found}");
        assert_eq!(found["licenses"].is_array(), pin.get("license").is_some(), "{found}");
    }
    let archive = sha256(std::fs::read(project.outside("data.tar")).unwrap());
    assert_eq!(component("data")["hashes"][0]["content"], archive);
    assert_eq!(component("data")["licenses"][0]["license"]["name"], "see \"the\" <notice>");
    let commit = project.sh("git -C ../lib rev-parse HEAD").stdout;
    assert!(component("lib")["purl"].as_str().unwrap().ends_with(commit.trim()));
    assert_eq!(component("demo")["licenses"][0]["expression"], "MIT OR Apache-2.0");
    assert_eq!(bom["metadata"]["component"]["components"][0]["hashes"][0]["content"], sha256("abc"));

    project.sh("cp -R . ../elsewhere");
    hermetic(&project, "-C ../elsewhere sbom --name demo -o ../bom.json").succeeds();
    assert_eq!(project.read("../bom.json"), output.stdout);
    project.write("a.txt", "other");
    hermetic(&project, "sbom").exits(3).says("other source: a.txt");
    project.sh("rm -r hermetic-out");
    assert_ne!(hermetic(&project, "sbom --name demo").succeeds().json()["serialNumber"], bom["serialNumber"]);
}
