//! What people see of the compile cache, and what does without it.

use super::{build, counts, project};
use crate::conformance::Runtime;
use crate::fixture::Project;

fn three_files() -> Project {
    let project = project("gcc12.lock", "for name in a b slow; do g++ -c $name.cc -o out/$name.o; done");
    project.write("a.cc", "#include \"n.h\"\n").write("b.cc", "#include \"n.h\"\n").write("n.h", "int n;\n");
    project.write("slow.cc", "#include <regex>\nstd::regex any(\".\");\n");
    project
}

#[apply(test!)]
fn the_counts_the_slowest_compile_and_the_header_behind_the_misses_are_named() {
    let project = three_files();
    project
        .hermetic(&["build"])
        .succeeds()
        .says("3 compiles: 0 hits, 3 misses")
        .says("slowest compiles: slow.cc (");
    project.write("n.h", "int m;\n");
    let built = project.hermetic(&["build", "--json"]).succeeds();
    assert_eq!((counts(&built), &built.json()["jobs"][0]["incremental"]), ([1, 2, 0], &false.into()));
    project.hermetic(&["why", "c"]).succeeds().prints("n.h").prints("made 2 compiles miss the cache");
}

#[apply(test!)]
fn audits_and_steps_that_opt_out_ask_the_cache_nothing() {
    let project = project("gcc12.lock", "gcc -c a.c -o out/a.o");
    project.write("a.c", "int a;\n");
    build(&Runtime::Native.runner(), &project).says("a.c is a miss");
    let assert_unused = |args: &[&str]| {
        let output = project.hermetic(&[&["-v"], args].concat()).succeeds();
        assert!(
            output.stderr.contains("building c") && !output.stderr.contains("a.c is"),
            "{}",
            output.stderr
        );
    };
    [&["build", "--no-cache"][..], &["check"], &["verify", "--rebuild"]].into_iter().for_each(assert_unused);
    project
        .write("hermetic.toml", project.read("hermetic.toml") + "compile-cache = false\n")
        .write("new", "");
    assert_unused(&["build"]);
}

#[apply(test!)]
fn gc_counts_compiles_and_removes_them() {
    let project = project("gcc12.lock", "gcc -c a.c; exit 1");
    project.write("a.c", "char large[3000000] = {1};\n").hermetic(&["build"]).exits(1);
    project.sh("cd ../cache/v1; rm blobs; mkdir blobs");
    project.hermetic(&["build"]).exits(1);
    project.sh("cd ../cache/v1; rm roots locks packages layers");
    let gc = |size: &str| project.hermetic(&["cache", "gc", "--json", "--max-size", size]).succeeds().json();
    assert!(gc("1G")["bytes"].as_u64().unwrap() > 3_000_000);
    project.sh("find ../cache/v1/compiles -type f | grep .");
    assert_eq!(gc("0")["bytes"], 0);
    assert_eq!(project.sh("find ../cache/v1/compiles -type f").stdout, "");
}
