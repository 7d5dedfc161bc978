//! Programs that are not NVIDIA's must not notice the library.

use super::stand_in::{project, report};
use crate::fixture::{Project, repository};
use crate::harness::{need, skip};

const UNTOUCHED: &str = "id real, time real, signals 2\n";

#[apply(test!)]
fn it_is_there_only_where_an_nvcc_may_be() {
    let step = |name, keys| {
        format!("[step.{name}]\nrun = 'echo ${{LD_PRELOAD:+on}} > seen'\noutputs = ['seen']\n{keys}\n")
    };
    let cases = [
        ("plain", "inputs = ['run_nvcc.cmake']", ""),
        ("vendored", "inputs = ['odd']", "on"),
        ("wheel", "inputs = ['*.whl']", "on"),
        ("needed", "inputs = ['run_nvcc.cmake']\nneeds = ['made']", "on"),
        ("told", "inputs = ['run_nvcc.cmake']\nenv = { CUDA_HOME = '/src' }", "on"),
        ("online", "inputs = ['run_nvcc.cmake']\nnetwork = true", "on"),
        ("off", "deterministic-nvcc = false", ""),
    ];
    let steps: String = cases.iter().map(|(name, keys, _)| step(name, keys)).collect();
    let project = Project::new(&format!(
        "lock = 'shell.lock'\n{steps}[step.made]\nrun = 'touch nvcc'\noutputs = ['nvcc']"
    ));
    for file in ["run_nvcc.cmake", "odd/place/nvcc", "nvidia_cuda_nvcc-13.0-py3-none-any.whl"] {
        project.write(file, "");
    }
    project.hermetic(&["lock"]).succeeds();
    project.hermetic(&["build"]).succeeds();
    for (name, _, expected) in cases {
        assert_eq!(project.read(&format!("hermetic-out/{name}/seen")).trim(), expected, "{name}");
    }
}

#[apply(test!)]
fn static_and_sanitized_programs_run() {
    let script = "export ASAN_OPTIONS=detect_leaks=0
for flags in -static -fsanitize=address -fsanitize=undefined; do gcc $flags stand-in.c -o other; ./other; done";
    assert_eq!(report(&project("cuda12.lock", script)), UNTOUCHED.repeat(3));
}

#[apply(test!)]
fn the_users_own_preloaded_library_works() {
    let project = project("gcc7.lock", "cp other nvcc; id -u; ./nvcc");
    project.write("mine.c", "int geteuid(void) { return 4242; }");
    project.sh("cc -shared -nostdlib -fPIC mine.c -o mine.so");
    let manifest = project.read("hermetic.toml").replace("env = {", "env = { LD_PRELOAD = '/src/mine.so',");
    let report = report(project.write("hermetic.toml", manifest));
    assert!(report.starts_with("4242\nid 1"), "{report}");
}

#[apply(test!)]
fn musl_and_32_bit_programs_run_without_a_warning() {
    need(&["musl-gcc"]);
    if !std::path::Path::new("/lib32/ld-linux.so.2").exists() {
        skip("the 32-bit glibc is not installed");
    }
    let project = project("gcc7.lock", "./musl; ./ld-linux.so.2 --library-path . ./libc.so.6 > /dev/null");
    project.sh("cp /lib32/ld-linux.so.2 /lib32/libc.so.6 /lib/ld-musl-x86_64.so.1 .
        musl-gcc stand-in.c -o musl -Wl,--dynamic-linker=/src/ld-musl-x86_64.so.1");
    assert_eq!(report(&project), UNTOUCHED);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn it_loads_and_works_under_glibc_2_12() {
    let lock = repository("tests/it/nvcc/toolchains/glibc2.12.lock");
    let script = r#"old=$(echo /opt/old/*/sysroot)
gcc --sysroot=$old -static-libgcc stand-in.c -o other -Wl,--dynamic-linker=$old/lib64/ld-linux-x86-64.so.2
cp other cicc; under() { LD_LIBRARY_PATH=$old/lib64 "$@"; }
LD_TRACE_LOADED_OBJECTS=1 under ./other | grep -c /opt/old/.*/libc.so.6; under ./other; under ./cicc"#;
    let report = report(&project(lock.to_str().unwrap(), script));
    assert!(
        report.starts_with(&format!("1\n{UNTOUCHED}id ")) && report.ends_with("fixed, signals 2\n"),
        "{report}"
    );
}
