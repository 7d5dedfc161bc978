//! A toolchain's nvcc finds its parts, and `lock` asks it whether it accepts the toolchain's gcc.

use super::{LOCK, from_shipped, probe, seen};

const REFUSAL: &str = "the toolchain's nvcc rejects its gcc";

#[apply(test!)]
fn an_nvcc_that_takes_its_gcc_for_a_later_one_is_refused() {
    let project = from_shipped("cuda12");
    let (definition, lock) = (project.read("t.toml"), project.read("t.lock"));
    let later = "[env]\nNVCC_APPEND_FLAGS = '-Xcompiler -U__GNUC__,-D__GNUC__=14'\n";
    project.write("t.toml", definition.replace("[env]\n", later));
    project.hermetic(LOCK).exits(1).says(REFUSAL).says("later than 13").says("an older gcc");
    assert_eq!(project.read("t.lock"), lock);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn nvcc_12_4_is_not_locked_with_gcc_14() {
    let project = from_shipped("cuda12");
    let host = "]\nhost = ['gcc_linux-64=14', 'gxx_linux-64=14', 'sysroot_linux-64=2.17']\n\n[env]\n";
    let host = format!("{host}NVCC_PREPEND_FLAGS = '-ccbin=/opt/host/bin/g++'\n");
    project.write("t.toml", project.read("t.toml").replace("]\n\n[env]\n", &host));
    project.hermetic(LOCK).exits(1).says(REFUSAL);
}

/// SCons and Bazel run their commands with such a PATH.
#[apply(test!)]
fn the_nvcc_in_usr_bin_compiles() {
    let project = from_shipped("cuda12");
    probe(
        &project,
        "echo '__global__ void k() {}' >k.cu; env -i PATH=/usr/bin nvcc -ptx k.cu; grep -c entry k.ptx",
    );
    assert_eq!(seen(&project, project.hermetic(&["build"])), "1\n");
}
