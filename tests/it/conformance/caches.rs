//! A step's `caches` persist between its runs, and nowhere else.

use std::process::Stdio;

use super::{REPORT, Runner, eventually, is_running, on_every_runtime, probe, report, unique_sleep};
use crate::fixture::{Output, Project};

on_every_runtime!(kept_for_ordinary_builds_alone, kept_after_a_failure);

const COUNT: &str = "cat run >> /ccache/runs; cat /ccache/runs";

fn kept_for_ordinary_builds_alone(runner: &Runner) {
    let project = probe(
        r#"for folder in /ccache /opt/new/kept $HOME/.cache/tool '/a, é'; do
            cat run >> "$folder/runs"; echo $(stat -c '%a %u' "$folder") $(cat "$folder/runs")
        done
        touch $HOME/.cache/beside; refused touch /new; refused touch /opt/new/beside"#,
        "caches = ['/ccache', '/opt/new/kept/', '/home/hermetic/.cache/tool', '/a, é']",
    );
    let seen = |run: &str, args: &[&str]| {
        runner.hermetic(project.write("run", run), args).succeeds();
        project.read(REPORT)
    };
    let each = |runs: &str| format!("755 1000 {runs}\n").repeat(4);
    assert_eq!(seen("a", &["build"]), each("a"));
    assert_eq!(seen("b", &["build"]), each("ab"));
    assert_eq!(seen("c", &["build", "--no-cache"]), each("c"));
    assert_eq!(seen("d", &["build"]), each("abd"));
}

fn kept_after_a_failure(runner: &Runner) {
    let project = probe(&format!("{COUNT}; grep -q b run"), "caches = ['/ccache']");
    runner.hermetic(project.write("run", "a"), &["build"]).exits(1);
    assert_eq!(report(runner, project.write("run", "b")), "ab\n");
}

#[apply(test!)]
fn a_result_from_a_full_folder_is_marked_and_checks_and_audits_run_with_an_empty_one() {
    let project = probe(COUNT, "caches = ['/ccache']");
    for (run, marked) in [("a", false), ("b", true)] {
        let built = project.write("run", run).hermetic(&["build", "--json"]).succeeds().json();
        assert_eq!(built["jobs"][0]["incremental"] == true, marked);
    }
    // Only a run with an empty folder can disagree with what the last one wrote.
    project.hermetic(&["verify", "--rebuild"]).exits(3);
    project.hermetic(&["check"]).succeeds();
}

#[apply(test!)]
fn jobs_and_checkouts_have_folders_of_their_own() {
    let keys = "caches = ['/ccache']\nmatrix.way = ['x', 'y']";
    let (first, mut second) = (probe(COUNT, keys), probe(COUNT, keys));
    second.cache = first.cache.clone();
    for (project, run, seen) in [(&first, "a", "a\n"), (&second, "b", "b\n"), (&first, "c", "ac\n")] {
        project.write("run", run).hermetic(&["build", "-j2"]).succeeds();
        for way in ["x", "y"] {
            assert_eq!(project.read(&format!("hermetic-out/probe/{way}/report")), seen);
        }
    }
}

#[apply(test!)]
fn a_second_build_waits_for_the_folder_and_a_kill_frees_it() {
    let sleep = unique_sleep();
    let project = probe(&format!("{COUNT}; grep -q b run || {sleep}"), "caches = ['/ccache']");
    let mut first = project.write("run", "a").command(&["build"]).stderr(Stdio::null()).spawn().unwrap();
    eventually("the step runs", || is_running(&sleep) || first.try_wait().unwrap().is_some());
    let log = std::fs::File::create(project.outside("log")).unwrap();
    let second = project.write("run", "b").command(&["build"]).stderr(log).spawn().unwrap();
    eventually("the second waits", || project.read("../log").contains("waiting for the cache folders"));
    first.kill().and_then(|()| first.wait()).unwrap();
    Output::from(second.wait_with_output().unwrap()).succeeds();
    assert_eq!(project.read(REPORT), "ab\n");
}

#[apply(test!)]
fn only_the_set_of_paths_is_in_the_action() {
    let id = |keys: &str| {
        probe("", keys).hermetic(&["build", "--json"]).succeeds().json()["jobs"][0]["action_id"].clone()
    };
    let (none, two) = (id(""), id("caches = ['/a', '/b']"));
    assert_ne!(none, two);
    assert_eq!((id("caches = []"), id("caches = ['/b/', '/./a']")), (none, two));
}

#[apply(test!)]
fn a_path_that_cannot_serve_is_refused_with_the_reason() {
    for (paths, cause) in [
        ("'ccache'", "needs an absolute path"),
        ("'/a/../src'", "contains `..`"),
        ("'/src/build'", "would hide edits"),
        ("'/home'", "the sandbox's own"),
        ("'/proc/x'", "the sandbox's own"),
        ("'/a:b'", "no `:`"),
        ("'/a', '/a/b'", "overlap"),
        ("'/opt/base'", "the toolchain has /opt/base"),
        ("'/lib64/kept'", "the toolchain has /lib64"),
    ] {
        let project = Project::new(&format!("lock = 'shell.lock'\n[step.s]\nrun = ':'\ncaches = [{paths}]"));
        project.hermetic(&["build"]).exits(2).says(cause);
    }
}
