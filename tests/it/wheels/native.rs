//! Wheels for this machine.

use std::os::unix::fs::MetadataExt;

use super::{PYTHON, REPORT, collected, edit, modern, with_setuptools};
use crate::fixture::Project;
use crate::harness::need;
use crate::toolchain::pypi::{publish, serve};

const TAG: &str = "manylinux_2_28_x86_64";

/// Fails unless auditwheel and twine accept each file in `dist`, and no wheel names a toolchain's folder.
#[track_caller]
fn audit(project: &Project) {
    need(&["auditwheel", "twine", "unzip"]);
    project.sh(r#"twine check --strict dist/*
        for wheel in dist/*.whl; do
            auditwheel show $wheel | xargs | grep -E 'following platform tag: manylinux_2_([0-9]|1[0-9]|2[0-8])_'
            if unzip -p $wheel | grep -aE '/opt/(base|python)|/tmp/wheel'; then false; fi
        done"#);
}

#[apply(test!)]
fn a_cpp17_wheel_earns_its_tag_and_is_tested_as_installed() {
    need(&["ci-python", "readelf"]);
    // The machine's own Python must be able to import it.
    let series = Project::empty().sh("ci-python -c 'import sys; print(sys.version_info[1])'").stdout;
    let series = series.trim();
    let project = with_setuptools(&format!(
        "python = ['3.{series}']\nexclude-libs = ['libgomp*']\ntest = 'python try.py; cc --version 2>&1 | grep \"not found\"'\n"
    ));
    let script = "from setuptools import *\nsetup(py_modules=['helper'], install_requires=['six'], ext_modules=[Extension(\
        'modern', ['modern.cc'], libraries=['yaml', 'gomp'], runtime_library_dirs=['/opt/base/lib'])])\n";
    project.write("setup.py", script).write("helper.py", "import six\n");
    project.write("pyproject.toml", project.read("pyproject.toml") + "dynamic = ['dependencies']\n");
    project.write(
        "try.py",
        project.read("try.py") + "import helper\nassert 'site-packages' in helper.__file__\n",
    );
    assert_eq!(
        collected(&project),
        format!("modern-1.0-cp3{series}-cp3{series}-{TAG}.whl modern-1.0.tar.gz")
    );

    project.sh("ci-python -m pip install -q --no-index --no-deps --target ../site dist/*.whl");
    project.sh("cd ../site; ci-python -c 'import modern; print(modern.report())'").prints(REPORT);
    let libraries = project.sh("ls ../site/modern.libs").stdout;
    assert!(libraries.starts_with("libyaml-0-") && libraries.lines().count() == 1, "{libraries}");
    let dynamic =
        project.sh("readelf -dV ../site/modern*.so").prints("[libgomp.so.1]").prints("[libstdc++.so.6]");
    assert!(!dynamic.prints("[$ORIGIN/modern.libs]").stdout.contains("GLIBCXX_3.4.26"));
    project.sh("twine check --strict dist/*; ! grep -r /opt/ ../site/modern*.so");

    let rebuilt = |project: &Project| {
        let report = project.hermetic(&["build", "--json"]).succeeds().json();
        let built = report["jobs"].as_array().unwrap().iter().filter(|job| job["status"] == "built");
        Vec::from_iter(built.map(|job| job["step"].as_str().unwrap().to_owned()))
    };
    edit(&project, "hermetic.toml", "python try.py", "python -B try.py");
    assert_eq!(rebuilt(&project), ["wheel-test"]);
    project.hermetic(&["lock", "--offline"]).succeeds().says("hermetic.lock is up to date");
    edit(&project, "hermetic.toml", "-B try.py", "-c \"import yaml\"");
    project.hermetic(&["build"]).exits(1).says("add `\"pyyaml\"` to `test-requires` under [wheels]");
    edit(&project, "pyproject.toml", "'setuptools'", "'setuptools>70'");
    project.hermetic(&["build"]).exits(2).says("the project's build requirements have changed");
}

/// A back end of the project's own, which asks for `helper` only when it is run.
const BACK_END: &str = "import axis, setuptools.build_meta as base
from setuptools.build_meta import *
def get_requires_for_build_wheel(settings=None): return ['helper']
def build_wheel(*arguments, **named):
    import helper
    axis.main(); helper.main()
    return base.build_wheel(*arguments, **named)
";

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_requirement_is_an_axis_with_its_own_index_and_a_back_end_may_ask_for_more() {
    let project = modern("setuptools", "back_end", "");
    edit(&project, "pyproject.toml", "[project]", "backend-path = ['.']\n[project]");
    project.write("back_end.py", BACK_END).write("setup.cfg", "[options]\npy_modules = back_end\n");
    for (name, version) in [("axis", "1.0"), ("axis", "1.1"), ("axis", "2.0"), ("helper", "1")] {
        publish(&project, name, version, "");
    }
    let server = serve(&project);
    let address = format!("'http://{}/'", server.host);
    let table = format!("python = ['3.11', '3.12']\nindex = {{ axis = {address}, helper = {address} }}\n");
    project.write("hermetic.toml", format!("[wheels]\n{table}requires.axis = ['1', '3']\n"));
    project.hermetic(&["lock"]).exits(2).says("has no wheel of axis 3 for Python 3.11");
    assert_eq!(project.sh("ls lockfiles/wheels").stdout, "repair.lock\n");

    edit(&project, "hermetic.toml", "'3']", "'2.0']");
    let names = "modern-1.0+axis1-py3-none-any.whl modern-1.0+axis2.0-py3-none-any.whl modern-1.0.tar.gz";
    assert_eq!(collected(&project), names);
    project.hermetic(&["log", &format!("wheel-build/3.12-{TAG}-1")]).prints("axis 1.1\nhelper 1\n");
    project.sh("unzip -p dist/*axis1* '*/METADATA'").prints("Version: 1.0+axis1\n");
    project.hermetic(&["lock", "--offline"]).succeeds().says("up to date");
    project.hermetic(&["verify", "--rebuild", "--cache-dir", "../other"]).succeeds();

    edit(&project, "hermetic.toml", "'1', ", "");
    project.hermetic(&["lock"]).succeeds();
    assert_eq!(project.sh("ls lockfiles/wheels").stdout.lines().count(), 3);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_wheel_passes_check_rebuilds_from_a_bundle_and_runs_on_the_oldest_libstdcxx() {
    let project = with_setuptools(PYTHON);
    let old = "[conda]\nbase = ['sysroot_linux-64=2.28', 'bash', 'coreutils', 'python=3.12']\nold = ['libstdcxx-ng=7.5']\n";
    let step = "[step.old]\nneeds = ['wheel-repair']\nlock = 'old.lock'\nrun = '''\npython -m zipfile -e /in/*/*.whl .\n\
        echo 'assert \"6.0.24\" in open(\"/proc/self/maps\").read()' >>try.py\nLD_LIBRARY_PATH=/opt/old/lib python try.py'''\n";
    project.write("old.toml", old).write("hermetic.toml", project.read("hermetic.toml") + step);
    collected(&project);
    audit(&project);
    project.hermetic(&["check", "wheel-repair", "sdist"]).succeeds();
    project.hermetic(&["bundle", "-o", "../all.tar"]).succeeds();
    project
        .hermetic(&["verify", "--rebuild", "--offline", "--bundle", "../all.tar", "--cache-dir", "../new"])
        .succeeds();
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_library_that_needs_a_newer_libstdcxx_is_refused_by_name() {
    let project = with_setuptools(&format!("{PYTHON}libraries = ['yaml-cpp=0.8']\n"));
    edit(&project, "setup.py", "['modern.cc']", "['modern.cc'], libraries=['yaml-cpp']");
    edit(&project, "modern.cc", "<< 1.5;", "<< YAML::Load(\"a: 1.5\")[\"a\"];");
    edit(&project, "modern.cc", "#include <regex>", "#include <regex>\n#include <yaml-cpp/yaml.h>");
    project.hermetic(&["lock"]).succeeds();
    project.hermetic(&["build"]).exits(1).says("libyaml-cpp.so.0.8 needs GLIBCXX_3.4.");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn an_abi3_wheel_runs_on_a_later_python_and_one_that_is_not_stable_is_refused() {
    let project = with_setuptools(
        "python = ['3.10-abi3']\n[step.later]\nneeds = ['wheel-repair']\nlock = 'py312.lock'\n",
    );
    let run = "run = 'python -m zipfile -e /in/*/*.whl .; ls modern.abi3.so'\n";
    project.write("hermetic.toml", project.read("hermetic.toml") + run);
    assert_eq!(collected(&project), format!("modern-1.0-cp310-abi3-{TAG}.whl modern-1.0.tar.gz"));
    audit(&project);
    project.sh("ci-python -m pip install -q --no-index --target ../site dist/*.whl; cp try.py ../site; ci-python ../site/try.py");

    project.write("modern.cc", format!("#undef Py_LIMITED_API\n{}", project.read("modern.cc")));
    edit(
        &project,
        "modern.cc",
        "return PyUnicode_FromString(",
        "PyUnicode_New(0, 0);\nreturn PyUnicode_FromString(",
    );
    project.hermetic(&["build"]).exits(1).says("step `wheel-repair/").says("PyUnicode_New");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn rust_wheels_are_built_from_pinned_crates_with_and_without_abi3() {
    let project = modern("maturin", "maturin", "python = ['3.11-abi3', '3.12']\ntest = 'python try.py'\n");
    super::others::in_rust(&project);
    let names = format!("modern-1.0-cp311-abi3-{TAG}.whl modern-1.0-cp312-cp312-{TAG}.whl modern-1.0.tar.gz");
    assert_eq!(collected(&project), names);
    audit(&project);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn nvcc_gets_the_architectures_and_two_pythons_share_a_large_file() {
    let table = "python = ['3.11', '3.12']\ncuda = ['12.4']\ncuda-archs = ['7.0', '8.6+PTX']\npypi = ['numpy==2.2.6']\n";
    let project = with_setuptools(table);
    let script = "import os\nfrom setuptools import *\nassert not os.system('nvcc -Xcompiler -fPIC -c k.cu')\n\
        setup(ext_modules=[Extension('modern', ['modern.cc'], extra_objects=['k.o'], libraries=['cudart'])])\n";
    project.write("setup.py", script).write("k.cu", "__global__ void add(int *a) { *a += 1; }\n");
    // Other tests run steps, and beside those a file is copied.
    project.sh("cd ../cache/v1; rm roots locks packages layers");
    collected(&project);
    audit(&project);
    project.sh("unzip -q dist/*cp312*.whl -d ../site; mv ../site/modern*.so ../site/modern.so; ls ../site/modern.libs/libcudart-*");
    assert_eq!(crate::examples::gpu_code(&project, "../site/modern.so"), [70, 86]);

    let copies = project.sh("find ../cache/v1/roots -name 'libscipy_openblas*'").stdout;
    let inodes = Vec::from_iter(copies.lines().map(|path| project.path(path).metadata().unwrap().ino()));
    assert!(inodes.len() == 2 && inodes[0] == inodes[1], "{copies}");
}
