//! paddle-matrix: every wheel is imported, and a program is linked to every inference library.

use super::{append, build, listing};
use crate::fixture::Project;

const USERS: &str = r#"
[step.import]
needs = ["wheel"]
matrix = { python = ["27", "36"], device = ["cpu", "cuda10", "cuda12"], blas = ["mkl", "openblas"] }
exclude = [{ python = "27", device = "cuda12" }]
lock = "{{blas}}.lock"
run = "python -m zipfile -e /in/wheel/*.whl . && /opt/py{{python}}/bin/python use.py >said"
inputs = ["use.py"]
outputs = ["said"]

[step.link]
needs = ["inference"]
matrix = { device = ["cpu", "cuda10", "cuda12"], blas = ["mkl", "openblas"] }
lock = "{{blas}}.lock"
run = """
python -m zipfile -e /in/inference/canoe_inference.zip .
cd canoe_inference
$CC -Iinclude ../use.c -Llib -lcanoe
LD_LIBRARY_PATH=lib ./a.out | cat version.txt - >../said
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

/// Each device's version, and the compiler that its PTX names.
const DEVICES: [(&str, &str, Option<&str>); 3] = [
    ("cpu", "1.5.0", None),
    ("cuda10", "1.5.0.post100", Some("release 10.0")),
    ("cuda12", "1.5.0.post124", Some("release 12.4")),
];

/// Builds and uses all the variants with one BLAS, which calls itself `banner`.
fn uses_every_variant(blas: &str, banner: &str) -> Project {
    let project = Project::example("paddle-matrix");
    append(&project, "hermetic.toml", USERS);
    project.write("use.py", USE_PY).write("use.c", USE_C);
    build(&project, &["--only", &format!("blas={blas}")]);

    assert_eq!(listing(&project, "hermetic-out/wheel").lines().count(), 5);
    for (device, version, compiler) in DEVICES {
        let check = |job: String, start: &str| {
            let said = project.read(&format!("hermetic-out/{job}/said"));
            assert!(said.starts_with(start) && said.contains(banner), "{job}: {said}");
            assert_eq!(said.contains(".entry relu("), compiler.is_some(), "{job}: {said}");
            assert!(compiler.is_none_or(|compiler| said.contains(compiler)), "{job}: {said}");
        };
        check(format!("link/{device}-{blas}"), &format!("{version}\navx 32\n"));
        for (python, abi) in [("27", "cp27-cp27mu"), ("36", "cp36-cp36m")] {
            if (python, device) != ("27", "cuda12") {
                let variant = format!("{python}-{device}-{blas}");
                let wheel = listing(&project, &format!("hermetic-out/wheel/{variant}"));
                assert_eq!(wheel, format!("canoe-{version}-{abi}-linux_x86_64.whl\n"));
                check(format!("import/{variant}"), "avx 32\nnoavx 32\n");
            }
        }
    }
    project
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn the_openblas_variants_work_and_an_edit_rebuilds_only_what_it_reaches() {
    let project = uses_every_variant("openblas", "OpenBLAS 0.3.7");
    append(&project, "kernels/to_ptx.py", "# A comment leaves every kernel as it was.\n");
    let mut built = build(&project, &["--only", "blas=openblas"]);
    built.sort();
    assert_eq!(built, ["kernels/cpu", "kernels/cuda10", "kernels/cuda12"]);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn the_mkl_variants_work() {
    uses_every_variant("mkl", "Math Kernel Library Version 2023.2");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_failing_wheel_gets_three_clean_tries() {
    let project = Project::example("paddle-matrix");
    project.write("python/setup.py", "import os\nos.mkdir('left-over')\nraise SystemExit(7)\n");
    let failed = project.hermetic(&["build", "--json", "wheel/36-cpu-openblas"]).exits(1).says("exit code 7");
    let report = failed.json();
    let wheel = report["jobs"].as_array().unwrap().iter().find(|job| job["step"] == "wheel").unwrap();
    assert_eq!(wheel["tries"], 3);
}
