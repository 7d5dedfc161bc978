//! nvcc and clang, and the compiles that CMake makes for itself.

use super::{build, build_as_if_clean, counts, project};
use crate::conformance::Runtime;
use crate::fixture::{Project, repository};

/// What torch's extension builder passes, and then separate compilation.
const NVCC: &str = r#"/usr/local/cuda/bin/nvcc --generate-dependencies-with-compile --dependency-output out/a.o.d \
  -c -c /src/a.cu -o /src/out/a.o -D__CUDA_NO_HALF_OPERATORS__ --expt-relaxed-constexpr \
  --compiler-options ''"'"'-fPIC'"'"'' '-DPYBIND11_STDLIB="_libstdcpp"' -gencode=arch=compute_70,code=compute_70 \
  -gencode=arch=compute_86,code=sm_86 -ccbin gcc -std=c++17 &
nvcc -lineinfo --threads 2 -dc b.cu -o out/b.o; wait $!
"#;

fn one_of_two_misses_after_an_edit(runtime: Runtime, project: &Project) {
    let runner = runtime.runner();
    project.write("n.h", "#define N 1\n");
    let first = build(&runner, project);
    assert_eq!(counts(&first), [0, 2, 0], "{}", first.stderr);
    project.write("n.h", "#define N 2\n");
    let second = build_as_if_clean(&runner, project);
    assert_eq!(counts(&second), [1, 1, 0], "{}", second.stderr);
    assert_eq!(counts(&build_as_if_clean(&runner, project)), [2, 0, 0]);
}

fn with_nvcc(runtime: Runtime, lock: &str) {
    let project = project(lock, NVCC);
    project.write(
        "a.cu",
        "#include \"n.h\"\nstatic __global__ void add(int *a) { *a += N; }\nvoid *a = (void *)add;\n",
    );
    one_of_two_misses_after_an_edit(
        runtime,
        project.write("b.cu", "__device__ int twice(int a) { return 2 * a; }\n"),
    );
}

#[apply(test!)]
fn nvcc_12() {
    with_nvcc(Runtime::Native, "cuda12.lock");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn nvcc_12_on_docker() {
    with_nvcc(Runtime::Docker, "cuda12.lock");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn clang() {
    let project = project("clang.lock", "clang -g -MD -c a.c -o out/a.o; clang++ -O2 -c b.cc -o out/b.o");
    project.write("clang.lock", std::fs::read(repository("tests/it/compiles/clang.lock")).unwrap());
    project
        .write("a.c", "#include \"n.h\"\nint n = N;\n")
        .write("b.cc", "#include <string>\nstd::string b = \"b\";\n");
    one_of_two_misses_after_an_edit(Runtime::Native, &project);
}

#[apply(test!)]
fn the_trial_compiles_of_cmake_are_hits_until_their_answer_changes() {
    let project =
        project("cmake.lock", "cmake -B build >/dev/null; grep HAS_ build/CMakeCache.txt >out/found");
    let lists = "cmake_minimum_required(VERSION 3.15)\nproject(p C)\ninclude(CheckSymbolExists)\n\
        set(CMAKE_REQUIRED_INCLUDES /src)\nforeach(name puts own absent)\n\
        check_symbol_exists(${name} \"stdio.h;own.h\" HAS_${name})\nendforeach()\n";
    let (native, found) = (Runtime::Native.runner(), || project.read("hermetic-out/c/out/found"));
    project.write("CMakeLists.txt", lists).write("own.h", "");
    let [_, misses, _] = counts(&build(&native, &project));
    let second = build(&native, &project);
    assert!(misses > 3 && counts(&second) == [misses, 0, 0], "{}", second.stderr);
    assert!(
        found().contains("HAS_puts:INTERNAL=1") && found().contains("HAS_own:INTERNAL=\n"),
        "{}",
        found()
    );
    project.write("own.h", "#define own\n");
    build_as_if_clean(&native, &project);
    assert!(found().contains("HAS_own:INTERNAL=1"), "{}", found());
}
