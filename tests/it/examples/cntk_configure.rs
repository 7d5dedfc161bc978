//! cntk-configure: a script that hunts for libraries finds the lock's, and never the host's.

use std::process::Command;

use crate::fixture::{Output, Project, run};

const CONFIG: &str = "hermetic-out/configure/Config.make";

/// The example, with a home folder in which the script finds things when it runs on the host.
fn tempted() -> Project {
    let project = Project::example("cntk-configure");
    project.sh("mkdir ../home && cd ../home
        for file in cuda/lib/libcudart.so mkl/include/mkl.h swig/bin/swig py34/bin/python3.4; do
            install -D /dev/null $file
        done");
    let home = project.outside("home");
    let mut configure = Command::new("bash");
    configure.arg(project.path("configure")).current_dir(&home).env("HOME", &home);
    let found = run(&mut configure).succeeds().stdout;
    assert_eq!(found.matches(home.to_str().unwrap()).count(), 4, "{found}");
    project
}

#[track_caller]
fn at_home(project: &Project, args: &[&str]) -> Output {
    run(project.command(args).env("HOME", project.outside("home"))).succeeds()
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn it_finds_what_the_lock_has() {
    let project = tempted();
    at_home(&project, &["build"]);
    assert_eq!(
        project.read(CONFIG),
        "CUDA_PATH = /usr/local/cuda-10.0\n# MKL_PATH: not found\nOPENBLAS_PATH = /opt/openblas\n\
         SWIG_PATH = /usr/local/swig-3.0.10\nPYTHON27_PATH = /opt/py27\n# PYTHON34_PATH: not found\n\
         # PYTHON35_PATH: not found\nPYTHON36_PATH = /opt/py36\n"
    );
    assert_eq!(
        project.read("hermetic-out/versions/versions.txt"),
        "CUDA 10.0\nOpenBLAS 0.3.7\nSWIG Version 3.0.10\nPython 2.7.15\nPython 3.6.15\n"
    );
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn it_finds_nothing_in_a_lock_that_has_nothing() {
    let project = tempted();
    at_home(&project, &["build", "configure", "--lock", "shell.lock"]);
    let config = project.read(CONFIG);
    assert!(config.lines().count() == 8 && config.matches("not found").count() == 8, "{config}");

    let list = "for path in $HOME/* /usr/local/* /opt/*; do if [ -e $path ]; then echo $path; fi; done";
    let seen = at_home(&project, &["shell", "configure", "--lock", "shell.lock", "--", "sh", "-c", list]);
    assert_eq!(seen.stdout, "/usr/local/bin\n/opt/base\n");
}
