//! A job makes the same bytes on a worker as here, and what jobs share is sent once.

use super::{build, client, cluster, configure};
use crate::casd::Casd;
use crate::fixture::{BINARY, Project};

const MATRIX: &str = r#"
lock = "shell.lock"

[step.core]
inputs = ["data"]
outputs = ["out"]
run = """
mkdir out; cp -R data/sub data/tool out; ln -s tool out/link; : >out/empty
(id; umask; pwd; cat /proc/sys/kernel/hostname; env | grep -v ^JOBS= | sort; ls -A /tmp ~; readlink data/away
 find data -printf '%p %y %m %T@ %U\\n') >out/seen
tar -czf out/normalized.tar.gz out/sub
"""

[step.wheel]
needs = ["core"]
matrix = { python = ["27", "36"], blas = ["mkl", "openblas"] }
inputs = ["data"]
outputs = ["made"]
run = "(/in/core/out/link; cat /in/core/out/sub/*; echo {{python}} $MATRIX_BLAS) | tee made"
"#;

/// Every job ran on a worker, and a build here gives the same receipt.
#[track_caller]
fn equals_a_local_build(project: &Project) {
    let observed: serde_json::Value =
        serde_json::from_str(&project.read("hermetic-out/observations.json")).unwrap();
    assert!(observed["jobs"].as_object().unwrap().values().all(|job| job["runtime"] == "remote"));
    project.hermetic(&["verify"]).succeeds();
    let remote = project.read("hermetic-out/receipt.json");
    project.hermetic(&["build", "--no-cache"]).succeeds();
    assert!(!project.read("hermetic-out/observations.json").contains("\"remote\""));
    assert_eq!(project.read("hermetic-out/receipt.json"), remote);
}

fn sent(casd: &Casd) -> u64 {
    casd.relay.take_bytes()[0]
}

/// With no cache there, the worker has only what was uploaded.
#[apply(test!)]
fn hello_has_the_same_receipt_from_a_bare_worker() {
    let casd = cluster(&[]);
    let project = Project::example("hello");
    configure(&project, &casd.url, "");
    build(&project, &casd, &[]).succeeds().says("hello | ");
    equals_a_local_build(&project);
}

#[apply(test!)]
fn a_matrix_has_the_same_receipt_and_its_inputs_go_up_once() {
    let casd = cluster(&[]);
    let project = client(&casd, MATRIX);
    project.write("data/sub/é and space", "one\n").write("data/tool", "#!/bin/sh\necho tool\n");
    project.write("data/large", vec![7; 3 << 20]).sh("chmod +x data/tool; ln -s /dev/null data/away");
    build(&project, &casd, &[]).succeeds().says("wheel/36-mkl | 36 mkl");
    assert_eq!(project.read("hermetic-out/wheel/27-openblas/made"), "tool\none\n27 openblas\n");
    project.hermetic(&["log", "wheel/27-mkl"]).succeeds().prints("27 mkl");
    equals_a_local_build(&project);

    let (first, stored) = (sent(&casd), casd.stored_bytes());
    assert!(
        first > std::fs::metadata(BINARY).unwrap().len() && first < stored + (1 << 20),
        "{first} {stored}"
    );
    build(&project, &casd, &[]).succeeds();
    assert_eq!(sent(&casd), 0, "a build with every result at hand contacts nothing");
    project.write("data/sub/é and space", "two\n");
    build(&project, &casd, &["wheel/27-mkl"]).succeeds().says("wheel/27-mkl | two");
    assert!(sent(&casd) < 1 << 20);
}
