//! Programs that are not NVIDIA's must not notice the library.

use super::stand_in::{project, report};
use crate::fixture::repository;
use crate::harness::{need, skip};

const UNTOUCHED: &str = "id real, time real, signals 2\n";

#[apply(test!)]
fn static_and_sanitized_programs_run() {
    let script = "export ASAN_OPTIONS=detect_leaks=0
for flags in -static -fsanitize=address '-fsanitize=address -static-libasan' -fsanitize=undefined; do gcc $flags stand-in.c -o other; ./other; done";
    assert_eq!(report(&project("cuda12.lock", script)), UNTOUCHED.repeat(4));
}

#[apply(test!)]
fn the_users_own_preloaded_library_works() {
    let project = project("gcc7.lock", "cp other nvcc; id -u; ./nvcc");
    project.write("mine.c", "int geteuid(void) { return 4242; }");
    project.sh("cc -shared -nostdlib -fPIC mine.c -o mine.so");
    let manifest =
        project.read("hermetic.toml").replace("outputs", "env.LD_PRELOAD = '/src/mine.so'\noutputs");
    let report = report(project.write("hermetic.toml", manifest));
    assert!(report.starts_with("4242\nid 1"), "{report}");
}

#[apply(test!)]
fn switching_it_off_leaves_the_other_cures() {
    let project =
        project("gcc7.lock", r#"cp other nvcc; ./nvcc; echo __DATE__ | env -i PATH="$PATH" gcc -E -P -"#);
    let manifest = project.read("hermetic.toml").replace("outputs", "deterministic-nvcc = false\noutputs");
    assert_eq!(report(project.write("hermetic.toml", manifest)), format!("{UNTOUCHED}\"Jan  1 2000\"\n"));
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
