//! `hermetic check`.

mod clock;
mod corpus;
mod examples;
mod file_system;
mod fix;
mod stabilize;
mod stale;
mod verdict;

use serde_json::Value;

use crate::fixture::Project;

/// A project with one step, `one`, that writes `out` in the given toolchain.
fn one_step(lock: &str, run: &str) -> Project {
    step_with(lock, run, "")
}

/// The same, with more `lines` after it.
fn step_with(lock: &str, run: &str, lines: &str) -> Project {
    Project::new(&format!(
        "lock = '{lock}.lock'\n[step.one]\noutputs = ['out']\nrun = '''\n{run}\n'''\n{lines}\n"
    ))
}

/// The values of `field` in the objects of a list.
fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

fn took_effect(job: &Value, variation: &str) -> bool {
    job["variations"]
        .as_array()
        .unwrap()
        .iter()
        .any(|found| found["variation"] == variation && found["took_effect"] == true)
}
