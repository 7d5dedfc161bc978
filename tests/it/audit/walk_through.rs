//! The two-of-three walk-through, run as the manual prints it.

use std::path::Path;

use crate::fixture::{BINARY, Project, repository};
use crate::harness::need;

/// The first fenced block in `language` under a heading of a page in `docs`.
pub fn block(page: &str, heading: &str, language: &str) -> String {
    let text = std::fs::read_to_string(repository("docs").join(page)).unwrap();
    let section = text.split_once(heading).unwrap().1;
    section.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0.to_owned()
}

#[apply(test!)]
fn two_of_three_rebuild_cuda12() {
    need(&["ssh-keygen"]);
    let project = Project::example("cuda12");
    project.sh("mkdir ../examples; cp -R . ../examples/cuda12");
    let [script, table] = ["sh", "text"].map(|language| block("auditing.md", "## Two of three", language));
    let (programs, cache) = (Path::new(BINARY).parent().unwrap().display(), project.cache.display());
    let output = project.sh(&format!(
        "cd ..; export PATH='{programs}':$PATH HERMETIC_CACHE='{cache}' HERMETIC_CONFIG=$PWD/config.toml\n{script}"
    ));
    assert_eq!(output.stdout, table);
}
