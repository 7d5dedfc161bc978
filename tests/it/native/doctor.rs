//! `hermetic doctor`.

use serde_json::Value;

use super::denial::NO_NAMESPACES;
use super::{OWN_NAMESPACE, wrapped};
use crate::fixture::{Output, Project, run};
use crate::harness::need;

#[track_caller]
pub fn check(report: &Output, name: &str) -> Value {
    report.json()["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap().clone()
}

#[apply(test!)]
fn it_names_the_runtime_and_each_lack_with_its_remedy() {
    let project = Project::empty();
    project.hermetic(&["doctor"]).succeeds().prints("Builds use the native runtime");
    let mut bare = project.command(&["doctor", "--json"]);
    for name in ["PATH", "HERMETIC_CDI_DIRS", "HERMETIC_DRIVER_ROOT"] {
        bare.env(name, &project.dir);
    }
    let report = run(bare.env("HERMETIC_SOURCE_MODE", "copy")).succeeds();
    assert_eq!(report.json()["runtime"], "native");
    assert!(check(&report, "source")["detail"].as_str().unwrap().starts_with("/src is a copy"));
    for name in ["git", "gpu"] {
        let check = check(&report, name);
        assert!(check["status"] == "missing" && check["hints"][0].is_string(), "{check}");
    }
}

#[apply(test!)]
fn it_exits_4_where_no_runtime_works() {
    need(&["unshare"]);
    let project = Project::empty();
    let mut command = project.command(&["doctor", "--json"]);
    command.env("DOCKER_HOST", format!("unix://{}", project.outside("no.sock").display()));
    let report = wrapped(OWN_NAMESPACE, NO_NAMESPACES, &command).exits(4).prints("max_user_namespaces");
    assert_eq!(report.json()["runtime"], Value::Null);
    assert_eq!(check(&report, "engine")["status"], "missing");
}

#[apply(test!)]
fn it_exits_4_where_the_cache_cannot_be_made() {
    let project = Project::empty();
    project
        .write("file", "")
        .hermetic(&["doctor", "--cache-dir", "file/cache"])
        .exits(4)
        .prints("--cache-dir");
}
