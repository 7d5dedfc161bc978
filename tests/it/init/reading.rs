//! What `init` reads out of each build system's files. Nothing is locked or built here.

use super::{KERNEL, MAIN, folder};

/// All that `init` says and writes, but for a lock.
fn written(files: &[(&str, &str)]) -> String {
    let project = folder(files);
    let said = project.hermetic(&["init"]).succeeds().stderr;
    said + &project.sh("cat hermetic.toml; [ ! -d lockfiles ] || cat lockfiles/*.toml").stdout
}

/// Also with CRLF and a byte order mark, as Windows saves the files.
#[track_caller]
fn check(files: &[(&str, &str)], present: &[&str], absent: &[&str]) {
    let text = written(files);
    let lacking = Vec::from_iter(present.iter().filter(|part| !text.contains(*part)));
    let extra = Vec::from_iter(absent.iter().filter(|part| text.contains(*part)));
    assert!(lacking.is_empty() && extra.is_empty(), "lacks {lacking:?}, has {extra:?}:\n{text}");

    let saved =
        Vec::from_iter(files.iter().map(|(_, text)| format!("\u{feff}{}", text.replace('\n', "\r\n"))));
    let saved = Vec::from_iter(files.iter().zip(&saved).map(|((name, _), text)| (*name, &text[..])));
    let undated =
        |text: &str| Vec::from_iter(text.lines().filter(|line| !line.starts_with("epoch"))).join("\n");
    assert_eq!(undated(&written(&saved)), undated(&text));
}

#[apply(test!)]
fn cmake() {
    let top = "project(app C)
option(APP_BUILD_TESTS \"Tests\" ON)
find_package(ZLIB REQUIRED)
find_package(Unheard REQUIRED)
if(WIN32)
  find_package(OpenSSL REQUIRED)
endif()
if(APP_BUILD_TESTS)
  find_package(GTest REQUIRED)
endif()
# find_package(CURL REQUIRED)
find_package(MPI)
find_package(Boost)
if(NOT Boost_FOUND)
  message(FATAL_ERROR no)
endif()
add_subdirectory(src)
";
    let inner =
        "pkg_check_modules(Y REQUIRED yaml-0.1>=0.2)\nadd_executable(app app.c)\ninstall(TARGETS app)\n";
    check(
        &[("CMakeLists.txt", top), ("src/CMakeLists.txt", inner)],
        &[
            "\"zlib\",  # CMakeLists.txt:3",
            "\"yaml\",  # src/CMakeLists.txt:1",
            "-DAPP_BUILD_TESTS=OFF",
            "guessed: these options are turned off",
            "`Unheard` (CMakeLists.txt:4)",
            "\"libboost-devel\"",
            "which it names: openmpi\n",
            "cmake --install",
        ],
        &["openssl", "gtest", "libcurl"],
    );
}

#[apply(test!)]
fn a_switch_for_cuda_is_turned_on_only_beside_kernels() {
    let lists =
        "project(app CXX)\noption(USE_CUDA \"\" OFF)\nif(USE_CUDA)\n  enable_language(CUDA)\nendif()\n";
    let kernel = format!("#include <cublas_v2.h>\n{KERNEL}");
    check(
        &[("CMakeLists.txt", lists), ("k.cu", &kernel)],
        &["-DUSE_CUDA=ON", "cuda-nvcc", "libcublas-dev"],
        &[],
    );
    check(
        &[("CMakeLists.txt", lists), ("examples/k.cu", KERNEL)],
        &["USE_CUDA keeps its default"],
        &["nvcc"],
    );
}

#[apply(test!)]
fn meson() {
    let script = "project('app', 'c')
glib = dependency('glib-2.0')
if host_machine.system() == 'windows'
  dependency('openssl')
endif
dependency('libpng', required: get_option('png'))
find_program('bison')
client = dependency('wayland-client', required: false)
if not client.found()
  error('no')
endif
executable('app', 'app.c', install: true)
";
    let options = "option('png', type: 'feature', value: 'disabled')\noption('tests', type: 'boolean')\n";
    check(
        &[("meson.build", script), ("meson_options.txt", options), ("subprojects/z.wrap", "")],
        &[
            "\"glib\",  # meson.build:2",
            "\"bison\"",
            "\"wayland\"",
            "-Dtests=false",
            "meson install",
            "subprojects/*.wrap",
        ],
        &["openssl", "libpng"],
    );
}

#[apply(test!)]
fn a_loop_over_folders_is_followed() {
    let cmake = "foreach(part lib)\n  add_subdirectory(${part})\nendforeach()\n";
    let meson = "foreach part : ['lib']\n  subdir(part)\nendforeach\n";
    for (top, inner) in [
        (("CMakeLists.txt", cmake), ("lib/CMakeLists.txt", "find_package(ZLIB)\ninstall(TARGETS a)\n")),
        (("meson.build", meson), ("lib/meson.build", "dependency('zlib')\nlibrary('a', install: true)\n")),
    ] {
        check(&[top, inner], &["\"zlib\"", "outputs = [\"root\"]"], &[]);
    }
}

#[apply(test!)]
fn a_script_that_make_runs_gets_its_programs() {
    let makefile = "app:\n\t./tools/table\n\t$(srcdir)/mend\n";
    let scripts = [("tools/table", "#!/usr/bin/env perl\n"), ("mend", "ed a\n"), ("unused", "bc\n")];
    let project = folder(&[&[("Makefile", makefile)], &scripts[..]].concat());
    project.sh("chmod +x tools/table mend unused");
    project.hermetic(&["init"]).succeeds().says("adds to `gcc12`: ed, perl\n");
}

#[apply(test!)]
fn autotools() {
    let input = "AC_INIT([app], [1])\nAM_INIT_AUTOMAKE\nLT_INIT\nPKG_CHECK_MODULES([E], [expat >= 2])\n\
        dnl AC_CHECK_LIB([ssl], [SSL_new])\nAC_CHECK_LIB([gmp], [f], [], [AC_MSG_ERROR([no gmp])])\n";
    let files = [("configure.ac", input), ("Makefile.am", "")];
    let asked = ["\"expat\",  # configure.ac:4", "\"gmp\"", "make install DESTDIR=/src/root"];
    check(&files, &[&asked[..], &["autoreconf", "\"automake\"", "\"libtool\""]].concat(), &["openssl"]);
    let release =
        [files[0], files[1], ("configure", "# Generated by GNU Autoconf\n"), ("CMakeLists.txt", "")];
    check(
        &release,
        &[&asked[..], &["not by CMakeLists.txt"]].concat(),
        &["autoreconf", "automake", "libtool"],
    );
}

#[apply(test!)]
fn make() {
    let makefile =
        "LDLIBS = -lm -lbz2 -lown\napp: libown.a\ninstall:\n\tinstall -D app $(DESTDIR)/usr/bin/app\n";
    let source = "#include <zlib.h>\n#ifdef _WIN32\n#include <png.h>\n#endif\n";
    check(
        &[("Makefile", makefile), ("app.c", source), ("parse.y", "")],
        &["\"bzip2\",  # Makefile:1", "\"zlib\",  # app.c:1", "\"bison\"", "make install DESTDIR=/src/root"],
        &["libpng", "guessed"],
    );
    check(&[("Makefile", "app:\n"), ("app.c", MAIN)], &["guessed: the makefile installs nothing"], &[]);
    check(&[("Makefile", makefile), ("app.c", source), ("zlib.pc.in", "")], &["\"bzip2\""], &["\"zlib\""]);
    check(
        &[("Makefile", "all:\n\t@echo Say which\ngeneric: app\n"), ("dos/Makefile", "all: app\n")],
        &["`make generic`"],
        &[],
    );
    let configured = [("configure", "#!/bin/sh\n"), ("Makefile.in", "app:\n"), ("CMakeLists.txt", "")];
    check(&configured, &["guessed: configure is not autoconf's", "not by CMakeLists.txt"], &[]);
    check(&[("my src/Makefile", "app:\n")], &["cd './my src'", "only my src is built"], &[]);
}

#[apply(test!)]
fn cargo_and_go() {
    let manifest = "[package]\nname = 'app'\n[dependencies]\nopenssl-sys = '0.9'\n";
    let lock = "[[package]]\nname = 'openssl-sys'\nversion = '0.9.0'\nsource = 'registry+x'\n";
    let files = [("Cargo.toml", manifest), ("src/main.rs", ""), ("Cargo.lock", lock)];
    check(
        &files,
        &["dependencies = [\"Cargo.lock\"]", "\"openssl=3\"", "cargo build --release"],
        &["guessed"],
    );
    check(&files[..2], &["dependencies = [\"Cargo.toml\"]", "guessed: there is no Cargo.lock"], &[]);

    let main = "package main\n";
    check(
        &[
            ("go.mod", "module app\n\ngo 1.22\n"),
            ("go.sum", ""),
            ("cmd/app/main.go", main),
            ("examples/one/main.go", main),
            ("tools/gen.go", "//go:build ignore\n\npackage main\n"),
        ],
        &["dependencies = [\"go.sum\"]", "go-nocgo>=1.22", "/src/made/ ./cmd/app\n"],
        &["gcc_linux"],
    );
}

#[apply(test!)]
fn python_back_ends() {
    let settings = |requires: &str| format!("[build-system]\nrequires = ['{requires}']\n");
    let old = settings("scikit-build-core") + "[tool.scikit-build]\ncmake.verbose = true\n";
    check(&[("pyproject.toml", &old)], &["is kept below 0.10", "renamed `cmake.verbose`"], &[]);
    check(&[("pyproject.toml", &(old + "minimum-version = '0.9'\n"))], &[], &["is kept below"]);
    check(&[("setup.py", "import numpy\n")], &["guessed: setup.py imports", "needs numpy"], &[]);
}

#[apply(test!)]
fn a_projects_text_stays_text_in_the_command() {
    let project = folder(&[("a'$(touch ran){{b}}/Makefile", "app:\n\techo >app\n")]);
    project.hermetic(&["init"]).succeeds();
    project.hermetic(&["build"]).succeeds();
    assert_eq!(project.sh("cd hermetic-out/build/made; find * -type f").stdout, "a'$(touch ran){{b}}/app\n");
}

#[apply(test!)]
fn autoconf_with_no_install_target() {
    let files = |makefile| [("configure", "# Generated by GNU Autoconf 2.69\n"), ("Makefile.in", makefile)];
    check(
        &files("app: main.c\n\t$(CC) -o app main.c\n"),
        &["the makefile installs nothing"],
        &["make install"],
    );
    check(&files("app:\n\t:\nall install: app\n\tcp app $(DESTDIR)/bin\n"), &["make install DESTDIR"], &[]);
}
