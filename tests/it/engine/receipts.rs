//! The examples give one receipt on every runtime.

use crate::conformance::Runtime;
use crate::fixture::Project;

fn one_receipt(example: &str) {
    let receipt = |runtime: Runtime| {
        let (runner, project) = (runtime.runner(), Project::example(example));
        runner.hermetic(&project, &["build"]).succeeds();
        project.read("hermetic-out/receipt.json")
    };
    let native = receipt(Runtime::Native);
    assert_eq!(receipt(Runtime::Docker), native);
    assert_eq!(receipt(Runtime::Podman), native);
}

#[apply(test!)]
fn hello() {
    one_receipt("hello");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn cuda10() {
    one_receipt("cuda10");
}
