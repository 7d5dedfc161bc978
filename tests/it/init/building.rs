//! `init`, `lock` and `build` on a project of each kind.

use regex::Regex;

use super::{KERNEL, MAIN, folder};
use crate::fixture::Project;

const WITH_ZLIB: &str = "#include <stdio.h>\n#include <zlib.h>\nint main(void) { puts(zlibVersion()); }\n";

/// Runs the three commands, and gives the artifacts' names.
#[track_caller]
fn artifacts(project: &Project) -> String {
    project.hermetic(&["init"]).succeeds();
    built(project)
}

#[track_caller]
fn built(project: &Project) -> String {
    for command in ["lock", "build", "verify"] {
        project.hermetic(&[command]).succeeds();
    }
    project.sh("cd hermetic-out/build; find * ! -type d | LC_ALL=C sort | xargs").stdout.trim().to_owned()
}

#[apply(test!)]
fn an_empty_folder_gets_a_step_to_edit() {
    let project = folder(&[]);
    assert_eq!(artifacts(&project), "hello.txt");
    project.hermetic(&["verify", "--rebuild"]).succeeds();
}

#[apply(test!)]
fn a_make_project_is_built_even_if_an_earlier_build_lies_in_it() {
    let project = folder(&[("Makefile", "app: app.o\n"), ("app.c", MAIN), ("app.o", "old"), ("app", "old")]);
    project.sh("chmod +x app");
    assert_eq!(artifacts(&project), "made/app");
    project.sh("hermetic-out/build/made/app").prints("it runs");
}

#[apply(test!)]
fn a_makefile_with_no_destdir_is_installed_without_the_sandboxs_paths() {
    let makefile = "PREFIX = /usr/local\napp: app.c\ninstall: app\n\tmkdir -p $(PREFIX)/bin\n\tcp app $(PREFIX)/bin\n\
        \tln -s $(PREFIX)/bin/app $(PREFIX)/bin/alias\n\techo prefix=$(PREFIX) >$(PREFIX)/app.pc\n";
    let project = folder(&[("Makefile", makefile), ("app.c", MAIN)]);
    assert_eq!(artifacts(&project), "root/usr/local/app.pc root/usr/local/bin/alias root/usr/local/bin/app");
    assert_eq!(project.read("hermetic-out/build/root/usr/local/app.pc"), "prefix=/usr/local\n");
    project.sh("hermetic-out/build/root/usr/local/bin/alias").prints("it runs");
}

#[apply(test!)]
fn a_build_has_the_empty_folders_that_came_with_the_project() {
    let project = folder(&[("Makefile", "obj/deep/app:\n\techo >$@\n")]);
    project.sh("mkdir -p obj/deep");
    assert_eq!(artifacts(&project), "made/obj/deep/app");
}

#[apply(test!)]
fn cuda_sources_get_nvcc() {
    let project = folder(&[("add.cu", KERNEL), ("more/a b.cu", "")]);
    assert_eq!(artifacts(&project), "add.cu.o more/a b.cu.o");
}

#[apply(test!)]
fn the_line_that_a_failure_names_cures_it() {
    let project = folder(&[("Makefile", "app: app.c\n"), ("app.c", MAIN)]);
    artifacts(&project);
    let before = project.read("lockfiles/gcc12.lock");
    project.write("app.c", "#include <yaml.h>\nint main(void) { return YAML_NO_ERROR; }\n");
    let failed = project.hermetic(&["build"]).exits(1).says("the header `yaml.h` is in the package `yaml`");
    let hint = Regex::new(r"add `(.*)` to `base` under \[conda\] in (\S+),").unwrap();
    let (_, [line, file]) = hint.captures(&failed.stderr).unwrap().extract();
    project.write(file, project.read(file).replace("base = [", &format!("base = [{line}")));
    assert_eq!(built(&project), "made/app");
    let after = project.read("lockfiles/gcc12.lock");
    let mut pins = before.lines().filter(|line| line.starts_with("sha256"));
    assert!(pins.clone().count() > 20 && pins.all(|pin| after.contains(pin)), "{after}");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn cmake_publishes_what_is_installed_or_else_what_is_linked() {
    let head = "cmake_minimum_required(VERSION 3.18)\nproject(app C)\nadd_executable(app app.c)\n";
    let lists = format!("{head}add_library(one STATIC app.c)\n");
    let project = folder(&[("CMakeLists.txt", &lists), ("app.c", MAIN)]);
    assert_eq!(artifacts(&project), "made/app made/libone.a");

    let project = folder(&[("CMakeLists.txt", &format!("{lists}install(TARGETS app)\n")), ("app.c", MAIN)]);
    assert_eq!(artifacts(&project), "root/usr/local/bin/app");

    let lists = format!("{head}enable_language(CUDA)\nadd_executable(add src/add.cu)\n");
    let project = folder(&[("CMakeLists.txt", &lists), ("app.c", MAIN), ("src/add.cu", KERNEL)]);
    assert_eq!(artifacts(&project), "made/add made/app");

    let lists =
        format!("{head}enable_language(CXX)\nfind_package(CUDA REQUIRED)\ncuda_add_executable(add add.cu)\n");
    let project = folder(&[("CMakeLists.txt", &lists), ("app.c", MAIN), ("add.cu", KERNEL)]);
    assert_eq!(artifacts(&project), "made/add made/app");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn meson_and_autotools_get_the_library_that_they_ask_for() {
    let script =
        "project('app', 'c')\nexecutable('app', 'app.c', dependencies: dependency('zlib'), install: true)\n";
    let input = "AC_INIT([app], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CC\nPKG_CHECK_MODULES([Z], [zlib])\n\
        AC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n";
    let automake = "bin_PROGRAMS = app\napp_LDADD = $(Z_LIBS)\n";
    for files in [&[("meson.build", script)][..], &[("configure.ac", input), ("Makefile.am", automake)]] {
        let project = folder(&[files, &[("app.c", WITH_ZLIB)]].concat());
        assert_eq!(artifacts(&project), "root/usr/local/bin/app");
        let dynamic = project.sh("readelf -d hermetic-out/build/root/usr/local/bin/app").prints("libz.so");
        assert!(!dynamic.stdout.contains("PATH"), "{}", dynamic.stdout);
    }
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn cargo_and_go_publish_their_programs() {
    let manifest =
        "[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'\n[dependencies]\nitoa = '1'\n";
    let rust = "fn main() { println!(\"it runs {}\", itoa::Buffer::new().format(1)); }\n";
    let go = "package main\nimport \"fmt\"\nfunc main() { fmt.Println(\"it runs\") }\n";
    for files in [
        [("Cargo.toml", manifest), ("src/main.rs", rust)],
        [("go.mod", "module example.org/tool\ngo 1.21\n"), ("cmd/app/main.go", go)],
    ] {
        let project = folder(&files);
        assert_eq!(artifacts(&project), "made/app");
        project.sh("hermetic-out/build/made/app").prints("it runs");
    }
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn setuptools_projects_build_on_every_python() {
    let setup = "from setuptools import setup\nsetup(name='demo', version='1', py_modules=['demo'])\n";
    for lock in ["py27", "py34", "py35", "py36", "py312"] {
        let project = folder(&[("setup.py", setup), ("demo.py", "")]);
        project.hermetic(&["init", "--lock", lock]).succeeds();
        assert_eq!(built(&project), format!("dist/demo-1-{}-none-any.whl", &lock[..3]));
    }
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn another_build_back_end_is_added_to_the_toolchain() {
    let settings = "[build-system]\nrequires = ['hatchling']\nbuild-backend = 'hatchling.build'\n\
        [project]\nname = 'demo'\nversion = '1'\nrequires-python = '>=3'\n";
    let project = folder(&[("pyproject.toml", settings), ("demo.py", "")]);
    for command in [&["init"][..], &["lock"], &["build", "--collect", "dist"]] {
        project.hermetic(command).succeeds();
    }
    assert_eq!(project.sh("ls dist").stdout, "demo-1-py3-none-any.whl\ndemo-1.tar.gz\n");
}
