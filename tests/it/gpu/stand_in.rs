//! A project on a machine whose GPUs are those of `stand-in.sh`.

use std::fs;
use std::process::Command;

use crate::fixture::{Output, Project, repository, run};
use crate::native::manifest;

/// Prints the GPU nodes, and has the toolchain's own loader find the driver's library by name.
pub const LOOK: &str = "echo /dev/nvidia*; LD_PRELOAD=libcuda.so.1 sh -c :";

pub struct Machine {
    pub project: Project,
}

impl Machine {
    /// Its one step has `gpu = true`, and its driver is 550.1.
    pub fn new(script: &str) -> Self {
        let machine = Self { project: Project::new(&(manifest(script) + "gpu = true\n")) };
        machine.install("550.1", "usr");
        machine
    }

    pub fn install(&self, version: &str, prefix: &str) {
        let script = repository("tests/it/gpu/stand-in.sh");
        run(Command::new("sh").arg(script).arg(self.project.outside("host")).args([version, prefix]))
            .succeeds();
    }

    /// Writes a CDI file, in which `HOST` stands for the stand-in's folder.
    pub fn describe(&self, file: &str, text: &str) {
        self.project.write(
            &format!("../{file}"),
            text.replace("HOST", self.project.outside("host").to_str().unwrap()),
        );
    }

    pub fn remove(&self, file: &str) {
        fs::remove_file(self.project.outside("host").join(file)).unwrap();
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let folders =
            std::env::join_paths(["cdi", "cdi-run"].map(|name| self.project.outside(name))).unwrap();
        let mut command = self.project.command(args);
        command.env("HERMETIC_CDI_DIRS", folders).env("HERMETIC_DRIVER_ROOT", self.project.outside("host"));
        command.env_remove("CUDA_VISIBLE_DEVICES");
        command
    }

    pub fn hermetic(&self, args: &[&str]) -> Output {
        run(&mut self.command(args))
    }

    pub fn build(&self, options: &[&str]) -> Output {
        self.hermetic(&[&["build", "--runtime", "native"], options].concat())
    }

    /// What the step printed, in a build that must succeed.
    #[track_caller]
    pub fn seen(&self, options: &[&str]) -> String {
        self.build(options).succeeds();
        self.project.read("hermetic-out/it/seen")
    }

    /// A build that must stop with exit 4 before the step starts.
    #[track_caller]
    pub fn refused(&self, options: &[&str]) -> Output {
        self.project.write("hermetic.toml", manifest("echo step$((6*7)) >&2") + "gpu = true\n");
        let output = self.build(options).exits(4);
        assert!(!output.stderr.contains("step42"), "{}", output.stderr);
        output
    }
}
