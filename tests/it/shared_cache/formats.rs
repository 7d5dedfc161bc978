//! What version 1 wrote is still read. Its results are under an earlier contract's keys, so they are no hits.

use super::runner::Runner;
use crate::fixture::repository;

/// Of the one result in each fixture.
const KEY: &str = "a60542f0cdbc61ed2e5dceee4044eb957ad2c2900d4acd2aea91d700d76ce688";

fn open(runner: Runner, fixture: &str) -> Runner {
    let folder = repository("tests/it/shared_cache/v1");
    runner.sh(&format!("cp -RT '{0}/project' .; cp -R '{0}/{fixture}' ..", folder.display()));
    runner
}

#[apply(test!)]
fn a_shared_cache() {
    let runner = open(Runner::new(""), "shared");
    let url = format!("file://{}", runner.outside("shared").display());
    let runner = runner.using(&url);
    runner.build(&["--push"]).all("pushed").quietly();
    // The new result has the old one's files, so only its record is new.
    let outputs =
        runner.sh("cat ../shared/cas/* | grep -ao '\"outputs\":\"sha256:[0-9a-f]*' | uniq -c").stdout;
    assert!(outputs.trim_start().starts_with("2 ") && outputs.lines().count() == 1, "{outputs}");
    runner.hermetic(&["cache", "evict", KEY, "--shared"]).succeeds().prints("evicted from the shared cache");
}

#[apply(test!)]
fn a_cache_folder() {
    let runner = open(Runner::bare(""), "cache");
    runner.hermetic(&["cache", "verify"]).succeeds().prints("1 results");
    runner.hermetic(&["cache", "evict", KEY]).succeeds().prints("evicted here");
    let left = runner.hermetic(&["cache", "gc", "--json", "--max-size", "0"]).succeeds().json();
    assert_eq!(left["bytes"], 0);
}
