//! old-pythons: each wheel is imported by its Python, and the DLL is linked to.

use super::{append, build, listing};
use crate::fixture::Project;

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn each_python_imports_its_wheel() {
    let project = Project::example("old-pythons");
    build(&project, &["import"]);
    assert!(project.read("hermetic-out/swig/bindings.py").contains("Version 3.0.10"));
    for (python, abi) in [("27", "cp27mu"), ("34", "cp34m"), ("35", "cp35m"), ("36", "cp36m")] {
        let wheel = listing(&project, &format!("hermetic-out/wheel/{python}"));
        assert_eq!(wheel, format!("tally-2.7-cp{python}-{abi}-linux_x86_64.whl\n"));
        let (major, minor) = python.split_at(1);
        assert_eq!(
            project.read(&format!("hermetic-out/import/{python}/result.txt")),
            format!(
                "Python {major}.{minor}\nsum_of_squares(10) = 385\ngpu_count() = -1\n\
                 bundled: libgomp.so.1 libtally.so\n"
            )
        );
    }
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn the_gpu_variant_has_its_own_name_and_the_optional_library() {
    let project = Project::example("old-pythons");
    build(&project, &["import/36", "--set", "variant=gpu"]);
    assert_eq!(listing(&project, "hermetic-out/wheel"), "36/tally_gpu-2.7-cp36-cp36m-linux_x86_64.whl\n");
    assert_eq!(
        project.read("hermetic-out/import/36/result.txt"),
        "Python 3.6\nsum_of_squares(10) = 385\ngpu_count() = 0\n\
         bundled: libcudart.so.10.0 libgomp.so.1 libtally.so\n"
    );
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn only_a_required_library_must_be_there() {
    let project = Project::example("old-pythons");
    build(&project, &["core"]);
    assert_eq!(listing(&project, "hermetic-out/core"), "libs/libgomp.so.1\nlibs/libtally.so\n");

    project.write("core/Makefile", project.read("core/Makefile").replace(" libs/libgomp.so.1", ""));
    project.hermetic(&["build", "core"]).exits(1).says("no file that matches `libs/libgomp.so.1`");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_windows_program_links_to_the_dll() {
    let project = Project::example("old-pythons");
    append(&project, "hermetic.toml", "[step.use]\nneeds = ['dll']\nlock = 'mingw.lock'\nrun = ''\n");
    project.write("use.c", "#include \"core/tally.h\"\nint main(void) { return sum_of_squares(3); }\n");
    let shell = |script| project.hermetic(&["shell", "use", "--", "sh", "-ec", script]).succeeds();
    shell("$OBJDUMP -p /in/dll/tally.dll")
        .prints("pei-x86-64")
        .prints(" gpu_count\n")
        .prints(" sum_of_squares\n");
    shell("$CC use.c -L/in/dll -ltally -o use.exe; $OBJDUMP -p use.exe").prints("DLL Name: tally.dll");
}
