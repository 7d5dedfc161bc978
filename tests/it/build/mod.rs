//! The main job: one step, from source to published artifacts, and the local cache.

mod cache;
mod checkout;
mod concurrency;
mod epoch;
mod failure;
pub mod gate;
pub mod mistakes;
mod model;
mod output;
mod portability;
mod repository;
mod snapshot;
mod stalls;

use crate::fixture::Project;

/// A project on the shell toolchain. `steps` is the rest of its manifest.
pub fn project(steps: &str) -> Project {
    Project::new(&manifest(steps))
}

pub fn manifest(steps: &str) -> String {
    format!("lock = 'shell.lock'\n{steps}")
}

/// A step that copies the file `in` to its output, `COPIED`.
pub const COPY: &str = "[step.copy]\nrun = 'cp in out'\noutputs = ['out']\n";
pub const COPIED: &str = "hermetic-out/copy/out";
pub const RECEIPT: &str = "hermetic-out/receipt.json";

pub fn copying(content: &str) -> Project {
    let project = project(COPY);
    project.write("in", content);
    project
}

/// Each job of a `build --json` as `NAME:STATUS`.
pub fn statuses(summary: &serde_json::Value) -> String {
    let jobs = summary["jobs"].as_array().unwrap().iter();
    let words =
        jobs.map(|job| format!("{}:{}", job["name"].as_str().unwrap(), job["status"].as_str().unwrap()));
    words.collect::<Vec<_>>().join(" ")
}

/// Runs a build that must succeed, and gives its `statuses`.
#[track_caller]
pub fn build(project: &Project, args: &[&str]) -> String {
    statuses(&project.hermetic(&[&["build", "--json"], args].concat()).succeeds().json())
}
