//! The three examples of one step: hello, cuda10 and cuda12.

use super::{append, build, gpu_code};
use crate::fixture::Project;

#[apply(test!)]
fn hello_greets() {
    let project = Project::example("hello");
    assert_eq!(build(&project, &[]), ["hello"]);
    let greeting = project.sh("hermetic-out/hello/hello you").stdout;
    assert_eq!(greeting, "Hello, you! Built by gcc 7.5.0 on Jan  1 2000.\n");
    assert!(build(&project, &[]).is_empty());
}

#[apply(test!)]
fn cuda10_makes_a_program_that_compiles_other_kernels() {
    let project = Project::example("cuda10");
    build(&project, &["--lock", "cuda10.lock"]);
    let ptx = project.read("hermetic-out/kernels/saxpy.ptx");
    assert!(ptx.contains("release 10.0") && ptx.contains(".entry saxpy("), "{ptx}");

    project.write("other/clear.cu", "extern \"C\" __global__ void clear(int *x) { *x = 0; }\n");
    append(&project, "hermetic.toml", "[step.use]\nneeds = ['kernels']\nrun = ''\n");
    project
        .hermetic(&["shell", "use", "--", "/in/kernels/to-ptx", "other/clear.cu", "compute_35"])
        .succeeds()
        .prints(".target sm_35")
        .prints(".entry clear(");
}

#[apply(test!)]
fn cuda12_makes_a_program_that_holds_its_kernel_and_asks_for_a_gpu() {
    let project = Project::example("cuda12");
    assert_eq!(build(&project, &[]), ["saxpy"]);
    assert_eq!(gpu_code(&project, "hermetic-out/saxpy/saxpy"), [70, 80, 90]);

    // This step asks for no GPU, so the answer is the same on a machine that has one.
    append(&project, "hermetic.toml", "[step.use]\nneeds = ['saxpy']\nrun = ''\n");
    project.hermetic(&["shell", "use", "--", "/in/saxpy/saxpy"]).exits(1).says("saxpy: CUDA driver version");
}
