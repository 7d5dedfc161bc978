//! go.sum.

use super::{built, edit, project, purls, serve};
use crate::fixture::{Output, Project, run};
use crate::harness::need;
use crate::image::server::Server;

const MODULE: &str = "example.org/Word";

/// Puts a version of `MODULE` on the proxy, and makes the project ask for it. The real go checks these hashes.
fn require(project: &Project, version: &str) {
    let (top, served) = (format!("{MODULE}@{version}"), format!("served/example.org/!word/@v/{version}"));
    let code = format!("// {}\npackage word\nconst Word = \"{version}\"", project.dir.display());
    project
        .write(&format!("../{top}/go.mod"), format!("module {MODULE}\n"))
        .write(&format!("../{top}/word.go"), code);
    project.write("go.mod", format!("module app\ngo 1.20\nrequire {MODULE} {version}\n"));
    project.sh(&format!(
        r#"h1() {{ sha256sum "$@" | openssl dgst -sha256 -binary | base64; }}
        cd ..; mkdir -p "$(dirname {served})"; zip -qrD {served}.zip {top}; cp {top}/go.mod {served}.mod
        echo "{MODULE} {version} h1:$(h1 {top}/*)" >project/go.sum
        echo "{MODULE} {version}/go.mod h1:$(cd {top}; h1 go.mod)" >>project/go.sum"#
    ));
}

fn app() -> (Project, Server) {
    need(&["zip", "openssl"]);
    let project =
        project("go.lock", "go.sum", "go run . 2>out || { cat out; false; }; sed -i /downloading/d out");
    project
        .write("main.go", format!("package main\nimport \"{MODULE}\"\nfunc main() {{ println(word.Word) }}"));
    let server = serve(&project);
    require(&project, "v1.0.0");
    (project, server)
}

fn hermetic(project: &Project, server: &Server, args: &[&str]) -> Output {
    run(project.command(args).env("GOPROXY", format!("http://{0}/empty,http://{0}", server.host)))
}

#[apply(test!)]
fn modules_build_offline_and_a_change_makes_the_pins_stale() {
    let (project, server) = app();
    hermetic(&project, &server, &["lock"]).succeeds();
    assert_eq!(built(&project), "v1.0.0");
    assert!(!project.read("hermetic.lock").contains(&server.host));
    assert_eq!(purls(&project), ["pkg:golang/example.org/Word@v1.0.0"]);

    require(&project, "v1.1.0");
    project.hermetic(&["build"]).exits(2).says("stale").says("v1.1.0");
    hermetic(&project, &server, &["lock", "--cache-dir", "../other"]).succeeds();
    project.hermetic(&["build", "--offline"]).exits(4).says("hermetic fetch");
    hermetic(&project, &server, &["fetch"]).succeeds();
    assert_eq!(built(&project), "v1.1.0");
}

#[apply(test!)]
fn other_files_than_go_sum_names_and_a_bad_line_are_refused() {
    let (project, server) = app();
    project
        .sh("cd ..; echo >>example.org/Word@v1.0.0/word.go; zip -qrD served/*/*/@v/v1.0.0.zip example.org");
    hermetic(&project, &server, &["lock"]).exits(3).says("go.sum has h1:");
    edit(&project, "go.sum", "/go.mod h1:", "/go.mod ");
    hermetic(&project, &server, &["lock"]).exits(2).says("go.sum:2");
    assert!(!project.path("hermetic.lock").exists());
}
