//! Each example is built, and what it made is used.

mod caffe2_package;
mod cntk_configure;
mod old_pythons;
mod paddle_matrix;
mod pages;
mod starters;
mod torch_libs;

use std::collections::BTreeSet;

pub use pages::follow;

use crate::fixture::Project;

/// Runs `hermetic build`, and returns the jobs that were not cached.
#[track_caller]
fn build(project: &Project, args: &[&str]) -> Vec<String> {
    let report = project.hermetic(&[&["build", "--json"], args].concat()).succeeds().json();
    let built = report["jobs"].as_array().unwrap().iter().filter(|job| job["status"] == "built");
    built.map(|job| job["name"].as_str().unwrap().to_owned()).collect()
}

/// The paths of the files and links under `folder`, sorted, one a line.
#[track_caller]
fn listing(project: &Project, folder: &str) -> String {
    project.sh(&format!("find {folder} ! -type d -printf '%P\\n' | LC_ALL=C sort")).stdout
}

/// Adds text to the end of one of the example's files.
fn append(project: &Project, file: &str, text: &str) {
    project.write(file, project.read(file) + text);
}

/// The compute capabilities of the GPU code that nvcc 12 put in a file, such as 70.
pub fn gpu_code(project: &Project, file: &str) -> Vec<u8> {
    const EM_CUDA: u8 = 190;
    let bytes = std::fs::read(project.path(file)).unwrap();
    let headers = memchr::memmem::find_iter(&bytes, b"\x7fELF").map(|start| &bytes[start..]);
    let found = headers.filter(|header| header[18] == EM_CUDA).map(|header| header[48]);
    found.collect::<BTreeSet<_>>().into_iter().collect()
}
