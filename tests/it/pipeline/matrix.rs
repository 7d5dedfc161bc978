//! Matrices, their variables, and options.

use crate::build::{RECEIPT, build, project};

const RELEASE: &str = r#"
[variables.cuda]
9 = { suffix = ".post97" }
cpu = { suffix = "" }

[step.core]
matrix = { cuda = ["9", "cpu"] }
run = "echo core $MATRIX_CUDA > core"
outputs = ["core"]

[step.wheel]
needs = ["core"]
matrix = { python = ["27", "36"], cuda = ["9", "cpu"] }
exclude = [{ python = "27", cuda = "9" }]
env.VERSION = "1.0{{cuda.suffix}}"
run = "cp /in/core/core x-$VERSION-cp{{ python }}"
outputs = ["x-*-cp{{python}}"]

[step.index]
needs = ["wheel"]
run = "cd /in; grep -r . . | sort > /src/index"
outputs = ["index"]
"#;

#[apply(test!)]
fn a_job_gets_the_jobs_that_agree_with_it() {
    let project = project(RELEASE);
    assert_eq!(
        build(&project, &[]),
        "core/9:built core/cpu:built wheel/27-cpu:built wheel/36-9:built wheel/36-cpu:built index:built"
    );
    assert_eq!(
        project.read("hermetic-out/index/index"),
        "./wheel/27-cpu/x-1.0-cp27:core cpu\n./wheel/36-9/x-1.0.post97-cp36:core 9\n./wheel/36-cpu/x-1.0-cp36:core cpu\n"
    );
}

#[apply(test!)]
fn only_and_job_names_select_and_add_up_to_the_whole() {
    let project = project(RELEASE);
    assert_eq!(build(&project, &["--only", "cuda=9"]), "core/9:built wheel/36-9:built");
    assert_eq!(build(&project, &["wheel/27-cpu"]), "core/cpu:built wheel/27-cpu:built");
    assert_eq!(
        build(&project, &["wheel", "--only", "python=36", "--only", "cuda=cpu"]),
        "core/cpu:cached wheel/36-cpu:built"
    );
    build(&project, &["wheel", "--out", "../at-once"]);
    assert_eq!(project.read(RECEIPT), project.read("../at-once/receipt.json"));

    project.hermetic(&["build", "--only", "cuda=8"]).exits(2).says("its values are 9, cpu");
    project.hermetic(&["build", "--only", "pyton=27"]).exits(2).says("did you mean `python`");
}

#[apply(test!)]
fn each_value_can_have_its_lock() {
    let project = project(
        "[step.a]\nmatrix.tools = ['shell', 'gcc7']\nlock = '{{tools}}.lock'\nrun = 'command -v gcc > has || true'\noutputs = ['has']",
    );
    build(&project, &[]);
    assert_eq!(project.read("hermetic-out/a/shell/has"), "");
    assert_ne!(project.read("hermetic-out/a/gcc7/has"), "");
}

#[apply(test!)]
fn options_are_recorded_and_stay_text() {
    let project = project(
        r#"[options]
type = { default = "Release", values = ["Release", "Debug"] }
note = ""
level = 2
[step.a]
env.NOTE = "{{note}}"
run = 'echo {{type}} -O{{level}} "$NOTE" > out'
outputs = ["out"]"#,
    );
    build(&project, &["--set", "type=Debug", "--set", "note=$(touch x); 'é'"]);
    assert_eq!(project.read("hermetic-out/a/out"), "Debug -O2 $(touch x); 'é'\n");
    let receipt: serde_json::Value = serde_json::from_str(&project.read(RECEIPT)).unwrap();
    assert_eq!(
        receipt["options"],
        serde_json::json!({ "type": "Debug", "level": "2", "note": "$(touch x); 'é'" })
    );
    project.hermetic(&["verify", "--rebuild"]).succeeds();

    project.hermetic(&["build", "--set", "level=2; rm x"]).exits(2).says("one plain word");
    project.hermetic(&["build", "--set", "type=Fast"]).exits(2).says("its values are Release, Debug");
    project.hermetic(&["build", "--set", "typ=Debug"]).exits(2).says("did you mean `type`");
}

fn cube(side: usize) -> String {
    let axis = format!("{:?}", (0..side).collect::<Vec<_>>());
    format!(
        "[step.a]\nmatrix = {{ x = {axis}, y = {axis}, z = {axis} }}\nrun = 'echo {{{{x}}}} > out'\noutputs = ['out']"
    )
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_thousand_jobs_build_and_then_hit_the_cache() {
    let project = project(&cube(10));
    assert_eq!(build(&project, &[]).matches(":built").count(), 1000);
    assert_eq!(build(&project, &[]).matches(":cached").count(), 1000);
    project.sh("cd hermetic-out; sha256sum --quiet -c SHA256SUMS");
}
