//! The shipped definitions whose images cannot be pulled here.

use super::registry::Registry;
use super::samples::nvcc;
use super::{command, configure, empty_cache, locked_digest};
use crate::fixture::{Project, repository, run};

#[apply(test!)]
fn the_gcc5_lock_is_what_its_definition_gives_offline() {
    let project = Project::empty();
    project.write("gcc5.toml", std::fs::read(repository("images/gcc5.toml")).unwrap());
    project.hermetic(&["lock", "--offline", "gcc5.toml", "-o", "gcc5.lock"]).succeeds();
    let shipped = std::fs::read_to_string(repository("lockfiles/gcc5.lock")).unwrap();
    assert!(shipped.contains("checked = false"));
    if cfg!(target_arch = "x86_64") {
        assert_eq!(project.read("gcc5.lock"), shipped);
    }
}

/// The steps of docs/gpu.md.
#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_private_copy_of_a_cuda_image_locks_builds_and_outlives_its_registry() {
    let (private, spare, image) = (Registry::start(), Registry::start(), nvcc());
    let (name, digest) = (private.name("cuda:10.0-devel"), private.push(&image, "cuda:10.0-devel"));
    let project = Project::empty();
    let definition = std::fs::read_to_string(repository("images/cuda10-nvcc.toml")).unwrap();
    let definition = definition.replace("docker.io/nvidia/cuda:10.0-devel-ubuntu16.04", &name);
    assert!(definition.contains(&name));
    project.write("t.toml", definition);
    let hermetic = |args: &[&str]| run(&mut command(&project, args)).succeeds();
    hermetic(&["lock", "t.toml", "-o", "t.lock"]);
    assert_eq!(locked_digest(&project), digest);

    project.write("add.cu", "__global__ void add(int *a) { *a += 1; }\nint main() { add<<<1, 1>>>(0); }\n");
    let step = "nvcc -arch=sm_60 -o add add.cu && cuobjdump --list-elf add > kernels";
    project.write(
        "hermetic.toml",
        format!("lock = 't.lock'\n[step.add]\nrun = '{step}'\noutputs = ['add', 'kernels']"),
    );
    hermetic(&["build"]);
    assert!(project.read("hermetic-out/add/kernels").contains("sm_60"));
    let receipt = project.read("hermetic-out/receipt.json");

    hermetic(&["image", "push", "--base", "t.lock", &spare.name("kept/cuda:10.0-devel")]);
    configure(
        &project,
        &format!("[registry.mirrors]\n{:?} = [{:?}]", private.name("cuda"), spare.name("kept/cuda")),
    );
    drop(private);
    empty_cache(&project);
    hermetic(&["build"]);
    assert_eq!(project.read("hermetic-out/receipt.json"), receipt);
}
