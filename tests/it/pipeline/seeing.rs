//! `plan`, `why`, `log`, `shell --failed` and the closing table.

use serde_json::json;

use crate::build::{build, manifest, project};

const STEPS: &str = r#"
[step.core]
inputs = ["src"]
env.LEVEL = "1"
run = "echo compiling; cat src/* > core"
outputs = ["core"]
[step.pack]
matrix.kind = ["a", "b"]
needs = ["core"]
inputs = []
run = "cp /in/core/core packed"
outputs = ["packed"]
"#;

#[apply(test!)]
fn plan_lists_jobs_without_a_cache() {
    let project = project(STEPS);
    let table = project.hermetic(&["plan", "--cache-dir", "/proc/none"]).succeeds().stdout;
    assert_eq!(
        table.split_whitespace().collect::<Vec<_>>().join(" "),
        "job lock needs core shell.lock pack/a shell.lock core pack/b shell.lock core"
    );
    let plan = project.hermetic(&["plan", "--json", "--only", "kind=b"]).succeeds().json();
    let job = &plan["jobs"][1];
    assert_eq!(
        (&job["name"], &job["matrix"], &job["needs"]),
        (&json!("pack/b"), &json!({ "kind": "b" }), &json!(["core"]))
    );
}

#[apply(test!)]
fn the_closing_table_has_a_row_for_each_job() {
    let project = project(STEPS);
    project.write("src/a", "abc");
    build(&project, &["core"]);
    let output = project.hermetic(&["build"]).succeeds().says("outputs are in hermetic-out\n");
    let row = |name: &str| {
        output
            .stderr
            .lines()
            .rfind(|line| line.starts_with(name))
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
    };
    assert_eq!(row("core"), ["core", "cached", "-", "core/core", "(3", "B)"]);
    assert_eq!(row("pack/b")[1], "built");
    assert_eq!(output.stdout, "");
}

#[apply(test!)]
fn why_names_the_file_the_variable_and_the_package() {
    let project = project(STEPS);
    project.write("src/a", "one").write("src/gone", "");
    let why = |args: &[&str]| project.hermetic(&[&["why"], args].concat()).succeeds();
    why(&["core"]).prints("for the first time");
    build(&project, &[]);
    why(&["core"]).prints("core is up to date\n");

    project.write("src/a", "two").write("src/new", "").sh("rm src/gone");
    project.write("hermetic.toml", manifest(&STEPS.replace("\"1\"", "\"2\"")));
    why(&[])
        .prints("core will be rebuilt because\n  file `src/a`")
        .prints("file `src/gone` was removed")
        .prints("file `src/new` was added")
        .prints("variable `LEVEL` changed from \"1\" to \"2\"")
        .prints("pack/a will be rebuilt only if");
    build(&project, &[]);
    why(&["pack/a"]).prints("it was last rebuilt because\n  need `core/core`");
    why(&["core", "--lock", "gcc7.lock"]).prints("gcc_linux-64` was added");
    assert_eq!(why(&["core", "--json"]).json()["jobs"][0]["status"], "up-to-date");
}

#[apply(test!)]
fn log_serves_a_cached_job_in_any_checkout() {
    let project = project(STEPS);
    project.write("src/a", "");
    project.hermetic(&["log", "core"]).exits(2).says("has not run yet");
    project.hermetic(&["build"]).succeeds().says("compiling");
    project.sh("mkdir ../other; cp -r src hermetic.toml ../other");
    for folder in [".", "../other"] {
        assert_eq!(project.hermetic(&["-C", folder, "log", "core"]).succeeds().stdout, "compiling\n");
    }
    project.hermetic(&["log", "pack"]).exits(2).says("such as `pack/a`");
}

#[apply(test!)]
fn a_failed_job_keeps_its_log_and_its_files_until_it_succeeds() {
    let project = project("[step.a]\nrun = 'echo half > config.log; rm old; echo checking; grep -q good in'");
    project.write("in", "bad").write("old", "");
    project.hermetic(&["build"]).exits(1).says("hermetic shell --failed a");
    assert_eq!(project.hermetic(&["log", "a"]).succeeds().stdout, "checking\n");

    project.write("in", "good");
    let seen = project.hermetic(&["shell", "--failed", "--", "sh", "-c", "ls; cat config.log in"]).succeeds();
    assert_eq!(seen.stdout, "config.log\nin\nhalf\nbad");
    build(&project, &[]);
    project.hermetic(&["shell", "--failed"]).exits(2).says("no such job failed");
}

#[apply(test!)]
fn shell_builds_and_mounts_what_the_job_needs() {
    let project = project(STEPS);
    project.write("src/a", "one");
    let seen = project.hermetic(&[
        "shell",
        "pack/b",
        "--",
        "sh",
        "-c",
        "echo $MATRIX_KIND; cat /in/core/core; exit 7",
    ]);
    assert_eq!(seen.exits(7).stdout, "b\none");
    assert!(!project.path("hermetic-out").exists());
}
