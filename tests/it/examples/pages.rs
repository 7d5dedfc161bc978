//! The examples' pages and the guide are followed as a reader would, and print what they show.

use std::path::Path;

use crate::fixture::{BINARY, Project, repository};
use crate::image::configure;

/// Runs the `$` lines of a page's `console` blocks; each other line must be printed.
/// Its `toml` blocks, so far, are the manifest.
pub fn follow(project: &Project, page: &str) {
    let text = std::fs::read_to_string(repository(page)).unwrap();
    let (mut manifest, mut commands) = (String::new(), 0);
    for block in text.split("```").skip(1).step_by(2) {
        if let Some(more) = block.strip_prefix("toml\n") {
            manifest += more;
            project.write("hermetic.toml", &manifest);
        }
        for exchange in block.strip_prefix("console").unwrap_or_default().split("\n$ ").skip(1) {
            let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
            let printed = type_in(project, command);
            assert!(shown.lines().all(|line| printed.contains(line)), "$ {command}\n{printed}");
            commands += 1;
        }
    }
    assert!(commands > 0, "{page} shows no command");
}

fn type_in(project: &Project, command: &str) -> String {
    let programs = Path::new(BINARY).parent().unwrap().display();
    let (cache, config) = (project.cache.display(), project.outside("config.toml"));
    let setup =
        format!("PATH='{programs}':$PATH HERMETIC_CACHE='{cache}' HERMETIC_CONFIG='{}'", config.display());
    project.sh(&format!("export {setup}; exec 2>&1\n{command}")).stdout
}

fn follow_examples(names: &[&str]) {
    for name in names {
        follow(&Project::example(name), &format!("examples/{name}/README.md"));
    }
}

#[apply(test!)]
fn the_small_examples_pages_are_true() {
    follow_examples(&["hello", "cuda10"]);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn the_large_examples_pages_are_true() {
    follow_examples(&["torch-libs", "paddle-matrix", "old-pythons", "caffe2-package", "cntk-configure"]);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn cntks_wheels_call_their_core() {
    let project = Project::example("cntk-wheels");
    follow(&project, "examples/cntk-wheels/README.md");
    let test = "test = \"python -c 'import tally; print(tally.sum_of_squares(10), tally.gpu_count())'\"\n";
    let manifest =
        project.read("hermetic.toml").replace(", \"win_amd64\"]", "]").replace("exclude", "# exclude");
    project.write("hermetic.toml", manifest + test).hermetic(&["lock"]).succeeds();
    project.hermetic(&["build", "--only", "python=3.12"]).succeeds().says("385 -1\n").says("385 0\n");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn the_torch_extension_is_tested_beside_each_torch() {
    let project = Project::example("torch-extension");
    // Its toolchains would double the lasting cache, and no other test uses them.
    project.sh("rm ../cache/v1/*; rmdir ../cache/v1");
    configure(&project, "cache.max-size = '40G'");
    follow(&project, "examples/torch-extension/README.md");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn the_guide_leads_from_a_script_to_a_verified_release() {
    let project = Project::example("old-pythons");
    project.sh("rm hermetic.toml ../lockfiles");
    follow(&project, "docs/getting-started.md");
}
