//! `hermetic init`, and the way from there to an artifact.

mod building;
mod files;
mod reading;

use crate::fixture::Project;

const MAIN: &str = "#include <stdio.h>\nint main(void) { puts(\"it runs\"); return 0; }\n";
const KERNEL: &str = "__global__ void add(int *a) { *a += 1; }\nint main() { add<<<1, 1>>>(0); }\n";

/// A folder of `files`, with no manifest and no lock within reach.
fn folder(files: &[(&str, &str)]) -> Project {
    let project = Project::new("");
    project.sh("rm hermetic.toml ../lockfiles");
    for (name, text) in files {
        project.write(name, text);
    }
    project
}
