//! A manifest and a `hermetic.lock` of version 1, with the receipt that they gave. Never edit these.

use std::fs;

use crate::fixture::{Project, repository};
use crate::harness::need;

const UPSTREAM: &str = r#"
    export GIT_AUTHOR_DATE='2000-01-01T00:00:00Z' GIT_COMMITTER_DATE='2000-01-01T00:00:00Z'
    git init -q ../library; echo library > ../library/file
    git -C ../library add file; git -C ../library commit -qm one; git -C ../library tag v1
    cd ..; mkdir top; echo data > top/file; touch top/left-out
    tar -cf data.tar --format=ustar --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=644 top/file top/left-out"#;

#[apply(test!)]
fn a_project_of_version_1_builds_to_its_receipt() {
    need(&["git"]);
    let project = Project::new("");
    let stored = |name: &str| fs::read_to_string(repository("tests/it").join(name)).unwrap();
    project.write("toolchain.lock", stored("toolchain/version-1.lock")).sh(UPSTREAM);
    for name in ["hermetic.toml", "hermetic.lock"] {
        project.write(name, stored(&format!("house/version-1/{name}")));
    }
    project.hermetic(&["build"]).succeeds();
    let unlabelled = |receipt: String| {
        let is_label = |line: &&str| {
            ["sandbox", "root", "normalize", "nvcc", "action_id"]
                .iter()
                .any(|key| line.contains(&format!("\"{key}\": ")))
        };
        Vec::from_iter(receipt.lines().filter(|line| !is_label(line))).join("\n")
    };
    assert_eq!(
        unlabelled(project.read("hermetic-out/receipt.json")),
        unlabelled(stored("house/version-1/receipt.json"))
    );
    assert_eq!(
        project.read("hermetic-out/part/large-a/part"),
        "1\n2\n3\nhello plain false a v1\ndata\nlibrary\nvendored\n"
    );
    project.hermetic(&["lock"]).succeeds().says("up to date");
}
