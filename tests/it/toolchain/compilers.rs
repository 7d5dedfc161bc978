//! conda's compilers add no flags, and find what the prefixes hold.

use std::fs;

use super::channel::{Bench, Package};
use super::{LOCK, from_shipped, probe, seen};
use crate::fixture::{Project, repository};

#[track_caller]
fn run_on(project: &Project, script: &str) -> String {
    probe(project, script);
    seen(project, project.hermetic(&["build"]))
}

#[apply(test!)]
fn a_debug_build_is_one_and_a_library_is_found_with_no_run_path() {
    let script = r#"env | grep -e FLAGS -e BUILD_TYPE -e buildtype || echo no flags
cat >a.cc <<'END'
#include <iostream>
#include <gmpxx.h>
#include <curses.h>
#if defined __OPTIMIZE__ || defined NDEBUG
#error optimised
#endif
int main() { std::cout << mpz_class(6) * 7 << ' ' << (curses_version() != nullptr) << '\n'; }
END
cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.20)
project(a CXX)
find_library(GMP gmp REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(CURSES REQUIRED IMPORTED_TARGET ncurses)
add_executable(by-cmake a.cc)
target_link_libraries(by-cmake gmpxx ${GMP} PkgConfig::CURSES)
END
cmake $CMAKE_ARGS -DCMAKE_BUILD_TYPE=Debug . >&2; make >&2
env -i PATH=/usr/bin c++ a.cc -lgmpxx -lgmp $(pkg-config --libs ncurses) -o by-hand
env -i ./by-cmake; env -i ./by-hand
readelf -d by-cmake by-hand | grep PATH || echo no run path"#;
    assert_eq!(run_on(&from_shipped("cmake"), script), "no flags\n42 1\n42 1\nno run path\n");
}

#[apply(test!)]
fn python_passes_no_flags_on_and_its_prefix_is_searched() {
    let script = r#"printf '#include <Python.h>\n#include <sqlite3.h>\nint v(void) { return sqlite3_libversion_number(); }' >m.c
echo 'from setuptools import *; setup(name="m", ext_modules=[Extension("m", ["m.c"], libraries=["sqlite3"])])' >setup.py
python setup.py build_ext -i >log 2>&1 || { cat log >&2; exit 1; }
python3-config --cflags --ldflags >>log
grep -c 'gnu-cc ' log
grep -e -march -e rpath -e -flto -e compiler_compat log || echo no flags
readelf -d m.*so | grep PATH || echo no run path
python -c 'import ctypes, glob; print(ctypes.CDLL("./" + glob.glob("m.*so")[0]).v() // 1000000)'"#;
    for lock in ["py312", "py36"] {
        let seen = run_on(&from_shipped(lock), script);
        assert!(!seen.starts_with('0') && seen.ends_with("\nno flags\nno run path\n3\n"), "{lock}: {seen}");
    }
}

#[apply(test!)]
fn a_lock_of_the_first_release_keeps_its_flags() {
    let project = Project::new("");
    let released = fs::read_to_string(repository("tests/it/incremental/gcc.lock")).unwrap();
    assert!(!released.contains("[compilers]"));
    project.write("t.lock", &released).hermetic(&["lock", "t.lock"]).succeeds().says("up to date");
    let script = "echo $CFLAGS | grep -o -e -O2
        echo 'int main() {}' | gcc -xc -; readelf -d a.out | grep -o '/opt/[a-z/]*'";
    assert_eq!(run_on(&project, script), "-O2\n/opt/base/lib\n");
}

#[apply(test!)]
fn wrappers_lose_their_flags_and_the_packages_own_files_do_not() {
    let flags = "-Wl,-rpath,/opt/base/lib -Wl,-z,now -Wl,-rpath,/opt/base/lib/own -lmpi";
    let package = Package::new("mpi", "1.0", &[]).program("mpicc", &format!("echo {flags}")).with(|files| {
        let script = "export CC=cc CFLAGS=-O2 MESON_ARGS=-Dbuildtype=release";
        files.file("share/doc/flags", flags).file("etc/conda/activate.d/mpi.sh", script)
    });
    let bench = Bench::new(&[package]);
    bench.define("[conda]\nbase = ['mpi']").hermetic(LOCK).succeeds();
    let seen = bench.sees("echo $CC $CFLAGS $MESON_ARGS; mpicc; cat /opt/base/share/doc/flags");
    assert_eq!(seen, format!("cc\n-Wl,-rpath,/opt/base/lib/own -lmpi\n{flags}"));
    bench.project.sh("grep -q z,now ../cache/v1/packages/*/files/bin/mpicc");

    bench.define("[conda]\nbase = ['mpi']\n[env]\nCFLAGS = '${CFLAGS} -g'");
    bench.hermetic(LOCK).exits(2).says("leave out `${CFLAGS}`");
}
