//! Steps with a network, whose inputs and outputs are pinned.

use std::sync::{Arc, Mutex};

use crate::build::{build, project};
use crate::image::server::{Reply, Server};

#[apply(test!)]
fn a_step_with_a_network_is_held_to_its_pin() {
    let served = Arc::new(Mutex::new("one"));
    let shared = served.clone();
    let server = Server::start(move |_| Reply::new(200, *shared.lock().unwrap()));
    let project = project(&format!(
        r#"[step.vendor]
network = true
inputs = ["wanted"]
run = '''exec 3<>/dev/tcp/{}; printf 'GET / HTTP/1.0\r\n\r\n' >&3; tail -n1 <&3 > got'''
outputs = ["got"]
[step.use]
needs = ["vendor"]
run = "cp /in/vendor/got ."
outputs = ["got"]"#,
        server.host.replace(':', "/")
    ));
    project.write("wanted", "a");
    project.hermetic(&["build"]).exits(2).says("`vendor` uses the network, and is not pinned");
    assert!(server.requests("").is_empty());
    project.hermetic(&["lock"]).succeeds();
    assert_eq!(build(&project, &["--offline"]), "vendor:cached use:built");

    project.sh("rm -r ../cache/v1/results");
    project.hermetic(&["build", "--offline"]).exits(4).says("hermetic fetch");
    *served.lock().unwrap() = "two";
    project
        .hermetic(&["build"])
        .exits(3)
        .says("made other outputs than hermetic.lock pins")
        .says("differs: got");
    assert_eq!(project.read("hermetic-out/use/got"), "one");
    *served.lock().unwrap() = "one";
    project.hermetic(&["fetch"]).succeeds();
    assert_eq!(build(&project, &["--offline"]), "vendor:cached use:built");

    *served.lock().unwrap() = "two";
    project
        .write("wanted", "b")
        .hermetic(&["build"])
        .exits(2)
        .says("has other inputs than when it was pinned");
    project.hermetic(&["lock"]).succeeds();
    build(&project, &[]);
    assert_eq!(project.read("hermetic-out/use/got"), "two");

    *served.lock().unwrap() = "three";
    project.hermetic(&["lock", "--update"]).succeeds();
    build(&project, &[]);
    assert_eq!(project.read("hermetic-out/use/got"), "three");
}
