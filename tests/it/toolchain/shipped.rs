//! The locks in `lockfiles`.

use std::fs;

use super::{from_shipped, probe, seen};
use crate::fixture::repository;

fn names(folder: &str) -> Vec<String> {
    let files = repository(folder).read_dir().unwrap().map(|file| file.unwrap().path());
    let mut names: Vec<_> =
        files.map(|path| path.file_stem().unwrap().to_str().unwrap().to_owned()).collect();
    names.sort();
    names
}

#[apply(test!)]
fn every_lock_is_what_its_definition_gives() {
    let mut defined = names("images");
    defined.retain(|name| name != "cuda10-nvcc");
    assert_eq!(names("lockfiles"), defined);
    for name in defined {
        let project = from_shipped(&name);
        super::unshare(&project, &["blobs", "packages", "layers", "roots"]);
        // With nothing cached and no network, this passes only if no pin or check has to be renewed.
        let locked = project.hermetic(&["lock", "--offline", "t.toml"]);
        assert!(locked.stderr.contains("t.lock is up to date"), "{name}: {}", locked.stderr);
    }
}

/// Runs the lock's check again, and then `script` in a step.
#[track_caller]
fn run_on(name: &str, script: &str) -> String {
    let project = from_shipped(name);
    project.hermetic(&["lock", "t.lock"]).succeeds().says("up to date");
    probe(&project, script);
    seen(&project, project.hermetic(&["build"]))
}

#[apply(test!)]
fn the_shell_has_the_usual_tools_and_sorts_utf_8_by_bytes() {
    let script = "printf 'é\\nb\\nZ\\nè\\n' | sort -u | sed 's/^.$/<&>/' | awk '{ printf $0 }'; echo; id -un";
    assert_eq!(run_on("shell", script), "<Z><b><è><é>\nhermetic\n");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn each_python_builds_a_wheel_with_an_extension_and_calls_it() {
    let script = r#"cat >answer.c <<'END'
#include <Python.h>
#if PY_MAJOR_VERSION < 3
PyMODINIT_FUNC initanswer(void) { PyModule_AddIntConstant(Py_InitModule("answer", NULL), "value", 42); }
#else
static struct PyModuleDef module = { PyModuleDef_HEAD_INIT, "answer" };
PyMODINIT_FUNC PyInit_answer(void) {
    PyObject *made = PyModule_Create(&module);
    PyModule_AddIntConstant(made, "value", 42);
    return made;
}
#endif
END
echo 'from setuptools import *; setup(name="answer", ext_modules=[Extension("answer", ["answer.c"])])' >setup.py
python setup.py bdist_wheel >&2
readelf -d build/lib*/answer*.so | grep PATH || :
python -m pip install --no-index --target /tmp/site dist/*.whl >&2
PYTHONPATH=/tmp/site python -c 'import answer, ssl, sys; print("%d%d %d" % (sys.version_info[:2] + (answer.value,)))'"#;
    for series in ["27", "34", "35", "36", "312"] {
        assert_eq!(run_on(&format!("py{series}"), script), format!("{series} 42\n"));
    }
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn mingw_makes_a_windows_library() {
    let script = r#"echo '#include <string>
        __declspec(dllexport) int length(const char *text) { return std::string(text).size(); }' >a.cc
        $CXX -shared a.cc -o a.dll; x86_64-w64-mingw32-objdump -f a.dll | grep -o 'pei-.*'"#;
    assert_eq!(run_on("mingw", script), "pei-x86-64\n");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn every_checked_lock_passes_its_check() {
    let is_checked = |name: &String| {
        fs::read_to_string(repository(&format!("lockfiles/{name}.lock"))).unwrap().contains("checked = true")
    };
    for name in names("lockfiles").into_iter().filter(is_checked) {
        from_shipped(&name).hermetic(&["lock", "t.lock"]).succeeds().says("up to date");
    }
}
