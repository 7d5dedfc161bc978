//! Which files `init` writes, and that it overwrites none.

use super::{MAIN, folder};

#[apply(test!)]
fn a_project_that_a_shipped_lock_suits_needs_no_locking() {
    for (files, lock) in [
        (&[][..], "shell"),
        (&["Makefile", "a.c"], "gcc12"),
        (&["GNUmakefile", "src/a.cu"], "cuda12"),
        (&["CMakeLists.txt", "Makefile"], "cmake"),
        (&["CMakeLists.txt", "src/a.cu"], "cuda12-cmake"),
        (&["pyproject.toml", "Makefile"], "gcc12"),
    ] {
        let project = folder(&files.iter().map(|name| (*name, "")).collect::<Vec<_>>());
        let init = project.hermetic(&["init"]).succeeds();
        init.says(&format!("wrote lockfiles/{lock}.lock")).says("next: hermetic build");
        project.hermetic(&["lock", "--offline"]).succeeds().says("up to date");
        project.hermetic(&["plan"]).succeeds().prints("build");
    }
}

#[apply(test!)]
fn a_build_before_lock_says_to_lock() {
    let project = folder(&[("Makefile", "app: app.c\n\t$(CC) -o app app.c -lz\n"), ("app.c", MAIN)]);
    project.hermetic(&["init"]).succeeds().says("zlib").says("next: hermetic lock && hermetic build");
    project.hermetic(&["build"]).exits(2).says("lockfiles/toolchain.toml is not locked yet");
}

#[apply(test!)]
fn nothing_is_overwritten() {
    let mine =
        ["lockfiles/gcc12.lock", "lockfiles/gcc12.toml", "lockfiles/toolchain.toml", "toolchain-2.lock"];
    for (makefile, lock) in [("app:\n", "gcc12-2.lock"), ("LDLIBS = -lz\napp:\n", "toolchain-3.lock")] {
        let project = folder(&mine.map(|name| (name, "mine")));
        project.write("Makefile", makefile).hermetic(&["init"]).succeeds();
        let manifest = project.read("hermetic.toml");
        assert!(manifest.contains(lock), "{manifest}");
        project.hermetic(&["init"]).exits(2).says("exists already");
        assert_eq!(project.read("hermetic.toml"), manifest);
        assert_eq!(mine.map(|name| project.read(name)), ["mine"; 4]);
    }
}

#[apply(test!)]
fn a_named_lock_keeps_its_versions_and_gets_what_it_lacks() {
    let project = folder(&[("CMakeLists.txt", "")]);
    project.hermetic(&["init", "--lock", "gc7"]).exits(2).says("did you mean `gcc7`?");
    assert!(!project.path("hermetic.toml").exists());
    project.hermetic(&["init", "--lock", "gcc7.lock"]).succeeds().says("adds to `gcc7`: cmake=3, ninja");
    let definition = project.read("lockfiles/toolchain.toml");
    assert!(definition.contains("gcc_linux-64=7.5") && definition.contains("=2.17"), "{definition}");
}

#[apply(test!)]
fn a_project_can_take_more_of_the_shipped_locks() {
    let project = folder(&[]);
    project.hermetic(&["init"]).succeeds();
    let manifest = project.read("hermetic.toml");
    project.hermetic(&["plan", "--lock", "py27.lock"]).exits(2).says("hermetic init --lock py27");
    project.hermetic(&["init", "--lock", "py27"]).succeeds().says("wrote lockfiles/py27.lock");
    project.hermetic(&["plan", "--lock", "py27.lock"]).succeeds().prints("py27.lock");
    assert_eq!(project.read("hermetic.toml"), manifest);
}

#[apply(test!)]
fn a_broken_file_is_named_with_its_line_and_nothing_is_written() {
    for (file, text, place) in [
        ("CMakeLists.txt", "project(a)\nadd_library(a a.c\n", "CMakeLists.txt:2"),
        ("meson.build", "\nproject('a', 'c'\n", "meson.build:2"),
        ("Cargo.toml", "[package]\nname = \n", "Cargo.toml:2"),
        ("pyproject.toml", "[build-system]\nrequires = ['--pre']\n", "pyproject.toml:2"),
    ] {
        let project = folder(&[(file, text)]);
        project.hermetic(&["init"]).exits(2).says(place);
        assert_eq!(project.sh("ls -A").stdout.trim(), file);
    }
}

#[apply(test!)]
fn none_of_the_projects_code_is_run() {
    for (file, text) in [
        ("setup.py", "open('ran', 'w')"),
        ("Makefile", "X := $(shell touch ran)\nall:\n"),
        ("configure", "#!/bin/sh\ntouch ran\n"),
        ("CMakeLists.txt", "execute_process(COMMAND touch ${CMAKE_SOURCE_DIR}/ran)"),
        ("meson.build", "run_command('touch', 'ran')"),
    ] {
        let project = folder(&[(file, text)]);
        project.sh(&format!("chmod +x {file}"));
        project.hermetic(&["init"]).succeeds();
        assert!(!project.path("ran").exists(), "{file}");
    }
}
