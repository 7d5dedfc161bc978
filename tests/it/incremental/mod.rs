//! ccache in a step's cache folder compiles only what changed, into the bytes of a clean build.

use std::fs;

use crate::conformance::{Runner, Runtime};
use crate::fixture::{Project, repository};

const MAKEFILE: &str = "program: $(patsubst %,%.o,main one two)
\t$(COMPILER) -o $@ $^
%.o: %.$(ENDING)
\tccache $(COMPILER) -g -O2 -c -o $@ $<
";

fn same_bytes_as_a_clean_build(runner: &Runner, lock: &str, compiler: &str, ending: &str, kernel: &str) {
    let project = Project::new(&format!(
        r#"lock = '{}'
[step.s]
caches = ["/ccache"]
env = {{ CCACHE_DIR = "/ccache", COMPILER = "{compiler}", ENDING = "{ending}" }}
outputs = ["program", "*.o", "printed"]
run = '''
ccache --zero-stats
make -j$JOBS
./program > printed
echo compiled $(ccache --print-stats | sed -n 's/^cache_miss\t//p') of 3
'''"#,
        repository("tests/it/incremental").join(lock).display()
    ));
    let part = |name: &str, value: &str| {
        let kernel = kernel.replace("NAME", name).replace("VALUE", value);
        project.write(
            &format!("{name}.{ending}"),
            format!("#include \"base.h\"\n{kernel}\nint {name}() {{ return {value}; }}\n"),
        );
    };
    let main = "#include <stdio.h>\nint one(), two();\nint main() { printf(\"%d %d\", one(), two()); }\n";
    project
        .write("Makefile", MAKEFILE)
        .write("base.h", "#define BASE 10\n")
        .write(&format!("main.{ending}"), main);
    let build = |options: &[&str], compiled: u32, printed: &str| {
        runner
            .hermetic(&project, &[&["build"], options].concat())
            .succeeds()
            .says(&format!("compiled {compiled} of 3"));
        assert_eq!(project.read("hermetic-out/s/printed"), printed);
        fs::read(project.path("hermetic-out/receipt.json")).unwrap()
    };

    part("one", "1");
    part("two", "BASE + 2");
    build(&[], 3, "1 12");
    // Each edit keeps the file's size, and in a step its mtime.
    part("one", "7");
    build(&[], 1, "7 12");
    project.write("base.h", "#define BASE 20\n");
    let incremental = build(&[], 1, "7 22");
    assert_eq!(build(&["--no-cache"], 3, "7 22"), incremental);
}

fn with_gcc(runtime: Runtime) {
    same_bytes_as_a_clean_build(&runtime.runner(), "gcc.lock", "g++", "cc", "");
}

#[apply(test!)]
fn gcc() {
    with_gcc(Runtime::Native);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn gcc_on_docker() {
    with_gcc(Runtime::Docker);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn nvcc() {
    let kernel = "__global__ void NAME_kernel(int *out) { *out = VALUE; }";
    same_bytes_as_a_clean_build(&Runtime::Native.runner(), "nvcc.lock", "nvcc", "cu", kernel);
}
