//! The manifest's `dependencies`, with each real tool.

mod cargo;
pub mod cmake;
mod go;
mod meson;
mod python;

use std::fs;

use crate::fixture::{Project, repository};
use crate::image::server::{Reply, Server};

/// A project whose one step runs `script`, which writes the file `out`. The lock is shipped, or beside this file.
fn project(lock: &str, entry: &str, script: &str) -> Project {
    let step = format!("lock = '{lock}'\n[step.a]\nrun = '''\n{script}\n'''\noutputs = ['out']\n");
    let project = Project::new(&step);
    if let Ok(text) = fs::read(repository("tests/it/dependencies").join(lock)) {
        project.write(lock, text);
    }
    // The builds are offline, and `lock` fetches only the dependencies.
    project.hermetic(&["fetch"]).succeeds();
    project.write("hermetic.toml", format!("dependencies = ['{entry}']\n{step}"));
    project
}

/// Serves the files of `../served`.
fn serve(project: &Project) -> Server {
    let folder = project.outside("served");
    fs::create_dir_all(&folder).unwrap();
    Server::start(move |request| {
        fs::read(folder.join(&request.target[1..]))
            .map_or_else(|_| Reply::new(404, ""), |bytes| Reply::new(200, bytes))
    })
}

/// Builds with no download allowed, and gives what the step wrote.
#[track_caller]
fn built(project: &Project) -> String {
    project.hermetic(&["build", "--offline"]).succeeds();
    project.read("hermetic-out/a/out").trim().to_owned()
}

fn sha256(project: &Project, path: &str) -> String {
    project.sh(&format!("sha256sum {path}")).stdout[..64].to_owned()
}

/// Commits all of `folder` under `tag`, and gives the commit.
fn commit(project: &Project, folder: &str, tag: &str) -> String {
    let script = format!(
        "cd {folder}; git init -q -b main; git add .; git commit -qm {tag}; git tag {tag}; git rev-parse HEAD"
    );
    project.sh(&script).stdout.trim().to_owned()
}

fn edit(project: &Project, path: &str, old: &str, new: &str) {
    let text = project.read(path);
    assert!(text.contains(old), "no {old:?} in {text}");
    project.write(path, text.replace(old, new));
}

/// The package URLs of the dependencies in the bill of materials.
fn purls(project: &Project) -> Vec<String> {
    let bom = project.hermetic(&["sbom"]).succeeds().json();
    let all = bom["components"].as_array().unwrap().iter();
    let own = all.filter(|component| component["properties"].to_string().contains("\"dependency\""));
    own.map(|component| component["purl"].as_str().unwrap().to_owned()).collect()
}
