//! Wheels for aarch64 and Windows, tested under qemu and Wine.

use super::{PYTHON, collected, modern, with_setuptools};
use crate::fixture::{Project, lasting_cache};
use crate::harness::need;

/// It needs a compiled package of the other platform, and starts a second Python.
const TEST: &str = "import markupsafe._speedups, platform, subprocess, sys
def test_it():
    assert (sys.platform, platform.machine()) in [('linux', 'x86_64'), ('linux', 'aarch64'), ('win32', 'AMD64')]
    subprocess.check_call([sys.executable, 'try.py'])
";

pub fn in_rust(project: &Project) {
    let manifest = "[package]\nname = 'modern'\nversion = '1.0.0'\nedition = '2021'\n[lib]\ncrate-type = ['cdylib']\n\
        [dependencies]\npyo3 = { version = '0.23', features = ['extension-module'] }\n";
    let code = format!(
        "use pyo3::prelude::*;\n#[pyfunction]\nfn report() -> &'static str {{ \"{}\" }}\n#[pymodule]\n\
         fn modern(m: &Bound<'_, PyModule>) -> PyResult<()> {{ m.add_function(wrap_pyfunction!(report, m)?) }}\n",
        super::REPORT
    );
    project.write("Cargo.toml", manifest).write("src/lib.rs", code);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn setuptools_cmake_and_meson_build_for_every_platform() {
    need(&["mmdebstrap"]);
    let debian = lasting_cache().join("debian-13.tar");
    if !debian.exists() {
        let script =
            format!("mmdebstrap --quiet --variant=apt trixie new.tar; mv new.tar '{}'", debian.display());
        Project::new("").sh(&script);
    }
    let table = format!(
        "{PYTHON}platforms = ['manylinux_2_28_x86_64', 'manylinux_2_28_aarch64', 'win_amd64']\n\
         test = 'pytest test_it.py'\ntest-requires = ['markupsafe']\nwine-image = 'rootfs:{}'\n",
        debian.display()
    );
    let cmake = modern("scikit-build-core", "scikit_build_core.build", &table);
    let lists = "cmake_minimum_required(VERSION 3.26)\nproject(modern CXX)\n\
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)\n\
        python_add_library(modern MODULE WITH_SOABI modern.cc)\ninstall(TARGETS modern DESTINATION .)\n";
    let meson = modern("meson-python", "mesonpy", &table);
    let script = "project('modern', 'cpp')\n\
        import('python').find_installation(pure: false).extension_module('modern', 'modern.cc', install: true)\n";
    for project in
        [&with_setuptools(&table), cmake.write("CMakeLists.txt", lists), meson.write("meson.build", script)]
    {
        let wheels = ["manylinux_2_28_aarch64", "manylinux_2_28_x86_64", "win_amd64"];
        let wheels = String::from_iter(wheels.map(|tag| format!("modern-1.0-cp312-cp312-{tag}.whl ")));
        assert_eq!(collected(project.write("test_it.py", TEST)), wheels + "modern-1.0.tar.gz");
        project.hermetic(&["log", "wheel-test/3.12-win_amd64"]).prints("platform win32").prints("1 passed");
    }
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn maturin_builds_for_aarch64() {
    let table = format!("{PYTHON}platforms = ['manylinux_2_28_aarch64']\ntest = 'python try.py'\n");
    let project = modern("maturin", "maturin", &table);
    in_rust(&project);
    assert_eq!(collected(&project), "modern-1.0-cp312-cp312-manylinux_2_28_aarch64.whl modern-1.0.tar.gz");
}
