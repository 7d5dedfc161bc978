//! paddle-matrix: every wheel is imported, and a program is linked to every inference library.

use super::{append, build, listing};
use crate::fixture::Project;

const LINK: &str = r#"
[step.link]
needs = ["inference"]
matrix = { cuda = ["cpu", "10.0", "12.4"], blas = ["mkl", "openblas"] }
lock = "{{blas}}.lock"
run = """
python -m zipfile -e /in/inference/*.zip .
cd canoe_inference
$CC -Iinclude ../use.c -Llib -lcanoe
LD_LIBRARY_PATH=lib ./a.out >../said
"""
inputs = ["use.c"]
outputs = ["said"]
"#;

const USE_PY: &str = r#"
import canoe
from canoe import core_noavx
for core in canoe, core_noavx:
    print("%s %g" % (core.about()["simd"], core.neuron((1, 2, 3), (4, 5, 6))))
print(canoe.about()["blas"])
print(canoe.about()["kernels"])
"#;

const USE_C: &str = r#"
#include <canoe.h>
#include <stdio.h>
int main(void) {
    float weights[] = {1, 2, 3}, inputs[] = {4, 5, 6};
    printf("%s %g\n%s\n%s\n", canoe_simd(), canoe_neuron(weights, inputs, 3), canoe_blas(), canoe_kernels);
}
"#;

#[track_caller]
fn check_kernels(said: &str, cuda: &str) {
    assert_eq!(said.contains(".entry relu("), cuda != "cpu", "{said}");
    assert!(cuda == "cpu" || said.contains(&format!("release {cuda}")), "{said}");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn the_libraries_work_and_an_edit_rebuilds_only_what_it_reaches() {
    let project = Project::example("paddle-matrix");
    append(&project, "hermetic.toml", LINK);
    build(project.write("use.c", USE_C), &["link"]);
    for (blas, banner) in [("openblas", "OpenBLAS 0.3.7"), ("mkl", "Math Kernel Library Version 2023.2")] {
        for cuda in ["cpu", "10.0", "12.4"] {
            let said = project.read(&format!("hermetic-out/link/{cuda}-{blas}/said"));
            assert!(said.starts_with("avx 32\n") && said.contains(banner), "{said}");
            check_kernels(&said, cuda);
        }
    }
    append(&project, "kernels/to_ptx.py", "# A comment leaves every kernel as it was.\n");
    let mut built = build(&project, &["link"]);
    built.sort();
    assert_eq!(built, ["kernels/10.0", "kernels/12.4", "kernels/cpu"]);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn each_wheel_has_both_cores_its_blas_and_its_kernels() {
    let project = Project::example("paddle-matrix");
    let manifest = project.read("hermetic.toml").replace("test = \"", "test = \"python use.py; ");
    project.write("hermetic.toml", manifest).write("python/use.py", USE_PY).hermetic(&["lock"]).succeeds();
    build(&project, &["wheel-test"]);
    assert_eq!(listing(&project, "hermetic-out/wheel-repair").lines().count(), 3);
    for (python, cuda) in [("3.11", "cpu"), ("3.12", "cpu"), ("3.12", "12.4")] {
        let job = format!("wheel-test/{python}-manylinux_2_28_x86_64-{cuda}");
        check_kernels(&project.hermetic(&["log", &job]).prints("avx 32\nnoavx 32\nOpenBLAS").stdout, cuda);
    }
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_failing_library_gets_three_clean_tries() {
    let project = Project::example("paddle-matrix");
    let manifest = project.read("hermetic.toml").replace("install -D", "mkdir left-over; exit 7\ninstall -D");
    project.write("hermetic.toml", manifest);
    let failed =
        project.hermetic(&["build", "--json", "inference/cpu-openblas"]).exits(1).says("exit code 7");
    let report = failed.json();
    let job = report["jobs"].as_array().unwrap().iter().find(|job| job["step"] == "inference").unwrap();
    assert_eq!(job["tries"], 3);
}
