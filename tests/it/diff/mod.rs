//! `hermetic diff`.

mod archives;
mod folders;
mod hidden;
mod limits;
mod packages;
mod programs;
mod receipts;
mod report;
mod text;

use serde_json::Value;

use crate::fixture::Project;

/// The differences between two things that must differ.
#[track_caller]
fn differences(project: &Project, a: &str, b: &str) -> Vec<Value> {
    let report = project.hermetic(&["diff", a, b, "--json"]).exits(3).json();
    assert_eq!(report["same"], false);
    report["differences"].as_array().unwrap().clone()
}

/// Each difference that is not secondary, as "kind: place > what", without the file's own name.
#[track_caller]
fn causes(project: &Project, a: &str, b: &str) -> Vec<String> {
    let primary = differences(project, a, b).into_iter().filter(|found| found["secondary"] == false);
    let lines = primary.map(|found| {
        let at = found["at"].as_array().unwrap().iter().skip(1).chain([&found["what"]]);
        let at: Vec<&str> = at.map(|name| name.as_str().unwrap()).collect();
        format!("{}: {}", found["kind"].as_str().unwrap(), at.join(" > "))
    });
    lines.collect()
}
