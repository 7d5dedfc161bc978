//! The repository itself: its modules, its docs, its test harness, and the formats that it has promised to keep.

mod docs;
mod formats;
mod harness;
mod modules;

use std::path::PathBuf;

use crate::fixture::repository;

/// The files in `folder` of the repository that end in `extension`, with their text.
fn files(folder: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let entries =
        walkdir::WalkDir::new(repository(folder)).into_iter().map(|entry| entry.unwrap().into_path());
    let paths = entries.filter(|path| path.extension().is_some_and(|found| found == extension));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}
