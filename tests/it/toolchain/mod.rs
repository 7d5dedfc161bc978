//! Locking and assembling toolchains.

mod apt;
mod apt_sources;
mod assembly;
mod channel;
mod compilers;
mod distributions;
mod integrity;
mod locking;
mod machine;
mod mirrors;
mod mistakes;
mod network;
mod nvcc;
pub mod pypi;
mod requirements;
mod rootfs;
pub mod scripts;
mod scripts_shared;
mod self_hosting;
mod shipped;
mod stale;

use std::fs;

use crate::fixture::{Output, Project, repository};

/// Locks `t.toml` into `t.lock`.
const LOCK: &[&str] = &["lock", "t.toml"];

/// Writes a manifest whose one step runs `script` on `t.lock`, and keeps what that prints.
fn probe(project: &Project, script: &str) {
    let step = format!("[step.it]\ninputs = []\noutputs = ['seen']\nrun = '''\nexec >seen\n{script}\n'''\n");
    project.write("hermetic.toml", format!("lock = 't.lock'\n{step}"));
}

/// What the step of `probe` printed, in a build that must have succeeded.
#[track_caller]
fn seen(project: &Project, build: Output) -> String {
    build.succeeds();
    project.read("hermetic-out/it/seen")
}

/// Each pin of `t.lock` under `path`, such as `conda.base`, as `NAME VERSION`.
#[track_caller]
fn pins(project: &Project, path: &str) -> Vec<String> {
    let lock = toml::Value::Table(project.read("t.lock").parse().unwrap());
    let list = path.split('.').fold(&lock, |table, key| &table[key]).as_array().unwrap();
    list.iter().map(|pin| ["name", "version"].map(|key| pin[key].as_str().unwrap()).join(" ")).collect()
}

/// A project with a shipped definition as `t.toml` and its lock as `t.lock`, so locking solves nothing.
fn from_shipped(name: &str) -> Project {
    let project = Project::new("");
    project.write("t.toml", fs::read(repository(&format!("images/{name}.toml"))).unwrap());
    project.write("t.lock", fs::read(repository(&format!("lockfiles/{name}.lock"))).unwrap());
    project
}

/// Gives a project made by `Project::new` these areas of its cache to itself, empty.
fn unshare(project: &Project, areas: &[&str]) {
    for area in areas {
        project.sh(&format!("rm -rf ../cache/v1/{area}"));
    }
}
