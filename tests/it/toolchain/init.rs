//! From `hermetic init` to a verified artifact.

use crate::fixture::{Output, Project};

const MAIN: &str = "#include <stdio.h>\nint main(void) { puts(\"it runs\"); return 0; }\n";
const KERNEL: &str = "__global__ void add(int *a) { *a += 1; }\nint main() { add<<<1, 1>>>(0); }\n";

/// A folder of `files`, with no manifest and no lock within reach.
fn folder(files: &[(&str, &str)]) -> Project {
    let project = Project::new("");
    project.sh("rm hermetic.toml ../lockfiles");
    for (name, text) in files {
        project.write(name, text);
    }
    project
}

/// Builds and verifies, and gives the artifacts' names.
#[track_caller]
fn artifacts(project: &Project) -> String {
    project.hermetic(&["build"]).succeeds();
    project.hermetic(&["verify"]).succeeds();
    project.sh("cd hermetic-out/build; find * -type f | LC_ALL=C sort | xargs").stdout.trim().to_owned()
}

#[track_caller]
fn init(project: &Project, lock: &str) -> Output {
    project.hermetic(&["init"]).succeeds().says(&format!("wrote lockfiles/{lock}.lock"))
}

#[apply(test!)]
fn an_empty_folder_gets_a_step_to_edit() {
    let project = folder(&[]);
    init(&project, "shell").says("next: hermetic build");
    assert_eq!(artifacts(&project), "hello.txt");
    project.hermetic(&["verify", "--rebuild"]).succeeds();
}

#[apply(test!)]
fn a_make_project_is_built_even_if_an_earlier_build_lies_in_it() {
    let project = folder(&[("Makefile", "app: app.o\n"), ("app.c", MAIN), ("app.o", "old"), ("app", "old")]);
    init(&project, "gcc7").says("a Make project");
    assert_eq!(artifacts(&project), "made/app");
    project.sh("hermetic-out/build/made/app").prints("it runs");
}

#[apply(test!)]
fn cuda_sources_get_nvcc() {
    let project = folder(&[("add.cu", KERNEL), ("more/a b.cu", "")]);
    init(&project, "cuda12");
    assert_eq!(artifacts(&project), "add.cu.o more/a b.cu.o");
}

#[apply(test!)]
fn each_kind_of_project_gets_its_lock() {
    for (files, lock) in [
        (&["GNUmakefile", "src/a.cu"][..], "cuda12"),
        (&["CMakeLists.txt", "Makefile"], "cmake"),
        (&["CMakeLists.txt", "src/a.cu"], "cuda12-cmake"),
        (&["setup.py", "Makefile"], "py312"),
        (&["pyproject.toml"], "py312"),
        (&["pyproject.toml", "Makefile"], "gcc7"),
    ] {
        let project = folder(&files.iter().map(|name| (*name, "")).collect::<Vec<_>>());
        init(&project, lock);
        project.hermetic(&["plan"]).succeeds().prints("build");
    }
}

#[apply(test!)]
fn a_lock_can_be_named_and_nothing_is_overwritten() {
    let project = folder(&[("CMakeLists.txt", ""), ("lockfiles/gcc7.lock", "mine")]);
    project.hermetic(&["init", "--lock", "gc7"]).exits(2).says("did you mean `gcc7`?");
    assert!(!project.path("hermetic.toml").exists());
    let named = project.hermetic(&["init", "--lock", "gcc7.lock"]).succeeds();
    named.says("`gcc7` has no cmake").says("kept the existing lockfiles/gcc7.lock");
    let manifest = project.read("hermetic.toml");
    project.hermetic(&["init"]).exits(2).says("exists already");
    assert_eq!(
        (project.read("hermetic.toml"), project.read("lockfiles/gcc7.lock")),
        (manifest, "mine".into())
    );
}

#[apply(test!)]
fn a_project_can_take_more_of_the_shipped_locks() {
    let project = folder(&[]);
    init(&project, "shell");
    let manifest = project.read("hermetic.toml");
    project.hermetic(&["plan", "--lock", "py27.lock"]).exits(2).says("hermetic init --lock py27");
    project.hermetic(&["init", "--lock", "py27"]).succeeds().says("wrote lockfiles/py27.lock");
    project.hermetic(&["plan", "--lock", "py27.lock"]).succeeds().prints("py27.lock");
    assert_eq!(project.read("hermetic.toml"), manifest);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn cmake_projects_build_with_and_without_cuda() {
    let head = "cmake_minimum_required(VERSION 3.18)\nproject(app C)\nadd_executable(app app.c)\n";
    let lists = format!("{head}add_library(one STATIC app.c)\n");
    let project = folder(&[("CMakeLists.txt", &lists), ("app.c", MAIN)]);
    init(&project, "cmake");
    assert_eq!(artifacts(&project), "made/bin/app made/lib/libone.a");

    let lists = format!("{head}enable_language(CUDA)\nadd_executable(add src/add.cu)\n");
    let project = folder(&[("CMakeLists.txt", &lists), ("app.c", MAIN), ("src/add.cu", KERNEL)]);
    init(&project, "cuda12-cmake");
    assert_eq!(artifacts(&project), "made/bin/add made/bin/app");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn setuptools_projects_build_on_every_python() {
    let setup = "from setuptools import setup\nsetup(name='demo', version='1', py_modules=['demo'])\n";
    for lock in ["py27", "py34", "py35", "py36", "py312"] {
        let project = folder(&[("setup.py", setup), ("demo.py", "")]);
        project.hermetic(&["init", "--lock", lock]).succeeds();
        assert_eq!(artifacts(&project), format!("dist/demo-1-{}-none-any.whl", &lock[..3]));
    }
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn another_build_back_end_is_added_to_the_toolchain() {
    let settings = "[build-system]\nrequires = ['flit_core>=3,<4']\nbuild-backend = 'flit_core.buildapi'\n\
        [project]\nname = 'demo'\nversion = '1'\ndescription = 'A demo'\nrequires-python = '>=3'\n";
    let project = folder(&[("pyproject.toml", settings), ("demo.py", "")]);
    init(&project, "py312").says("next: hermetic lock images/py312.toml && hermetic build");
    project.hermetic(&["lock", "images/py312.toml"]).succeeds().says("+ pypi flit-core 3.");
    assert_eq!(artifacts(&project), "dist/demo-1-py3-none-any.whl");
}
