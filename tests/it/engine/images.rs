//! A toolchain is loaded once, and what is under its tag is checked.

use std::process::Stdio;

use super::{on_own_engines, tiny};
use crate::conformance::{Runner, Service};
use crate::fixture::Output;

on_own_engines!(loaded_once_and_never_trusted_by_tag);

const LOADING: &str = "loading the toolchain";

fn tags(engine: &Service) -> String {
    engine.docker(&["images", "--format", "{{.Repository}}:{{.Tag}}"]).replace("<none>:<none>\n", "")
}

fn loaded_once_and_never_trusted_by_tag(engine: &Service) {
    let project = tiny::project("run = 'test ! -e /planted; echo made > made'");
    let runner = Runner::on(engine);
    let mut shell = runner.command(&project, &["shell", "--", "true"]);
    let together: Vec<_> = (0..4).map(|_| shell.stderr(Stdio::piped()).spawn().unwrap()).collect();
    let logs =
        together.into_iter().map(|shell| Output::from(shell.wait_with_output().unwrap()).succeeds().stderr);
    assert_eq!(logs.filter(|log| log.contains(LOADING)).count(), 1);
    let tag = tags(engine);
    assert!(tag.starts_with("localhost/hermetic-toolchain:") && tag.lines().count() == 1, "{tag}");

    // Another cache recognises the image too.
    std::fs::remove_dir_all(project.cache.join("v1/local")).unwrap();
    assert!(!runner.hermetic(&project, &["build"]).succeeds().stderr.contains(LOADING));

    project.sh("cd ../image; touch root/planted; tar -C root -cf planted.tar .");
    let planted = engine.docker(&["import", project.outside("image/planted.tar").to_str().unwrap()]);
    engine.docker(&["tag", planted.trim().rsplit(':').next().unwrap(), tag.trim()]);
    runner.hermetic(&project, &["build", "--no-cache"]).succeeds().says(LOADING);

    // An audit takes nothing that was loaded before, and leaves nothing.
    runner.hermetic(&project, &["verify", "--rebuild"]).succeeds().says(LOADING);
    assert_eq!(tags(engine), tag);
    assert_eq!(engine.leftovers(), "");
}
