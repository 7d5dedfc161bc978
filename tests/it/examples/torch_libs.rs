//! torch-libs: the collected program runs, under each option.

use super::{append, build, gpu_code, listing};
use crate::fixture::Project;

const DESCEND: &str = "hermetic-out/collect/bin/descend";

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn the_libraries_are_built_in_order_and_collected() {
    let project = Project::example("torch-libs");
    assert_eq!(build(&project, &[]), ["tensor", "nn", "optim", "collect"]);
    assert_eq!(project.sh(DESCEND).stdout, "0 1 4 (Release, CUDA off)\n");
    assert_eq!(
        listing(&project, "hermetic-out/collect"),
        "bin/descend\ninclude/nn.h\ninclude/optim.h\ninclude/tensor.h\nlib/libnn.so\nlib/libnn.so.1\n\
         lib/liboptim.so\nlib/liboptim.so.1\nlib/libtensor.so\nlib/libtensor.so.1\n"
    );

    append(&project, "optim/optim.h", "/* An edit. */\n");
    assert_eq!(build(&project, &[]), ["optim", "collect"]);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn the_options_reach_the_build_and_the_receipt() {
    let project = Project::example("torch-libs");
    let options = ["--set", "cuda=true", "--set", "build-type=Debug", "--set", "jobs=3"];
    build(&project, &options);
    assert_eq!(project.sh(DESCEND).stdout, "0 1 4 (Debug, CUDA on)\n");
    assert_eq!(gpu_code(&project, "hermetic-out/collect/lib/libnn.so.1"), [70]);
    project.hermetic(&[&["log", "nn"], &options[..]].concat()).succeeds().prints("building nn with 3 jobs");

    let receipt: serde_json::Value = project.read("hermetic-out/receipt.json").parse().unwrap();
    assert_eq!(receipt["options"], serde_json::json!({ "cuda": "true", "build-type": "Debug", "jobs": "3" }));
}
