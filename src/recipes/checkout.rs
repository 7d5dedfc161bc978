//! The project's files, as a detector reads them. None of them is ever run.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use regex::Regex;

use super::packages::Name;
use crate::base::{Document, Result, printable, read_at_most};

/// A larger file is no build script, and is passed over.
const MAX_BYTES: u64 = 16 << 20;

/// Further ones are not looked for.
const MAX_EMPTY_FOLDERS: usize = 100;

/// Folders whose content is not the project's product.
const AUXILIARY: [&str; 21] = [
    "test",
    "tests",
    "testing",
    "testsuite",
    "testdata",
    "example",
    "examples",
    "sample",
    "samples",
    "demo",
    "demos",
    "bench",
    "benches",
    "benchmark",
    "benchmarks",
    "fuzz",
    "fuzzing",
    "doc",
    "docs",
    "contrib",
    "ci",
];
/// Folders that hold other people's projects.
const VENDORED: [&str; 9] = [
    "third_party",
    "third-party",
    "thirdparty",
    "3rdparty",
    "vendor",
    "extern",
    "external",
    "deps",
    "subprojects",
];

/// The folder that holds a build system's files: the project's own, or one below it.
pub struct Checkout {
    root: PathBuf,
    /// From `root`; empty, or with a slash at the end.
    folder: String,
    /// From `folder`, sorted.
    files: Vec<String>,
    /// Whether a step can be given the project's repository.
    pub has_commit: bool,
}

/// A text file of the project.
pub struct Script {
    /// From the project's root.
    name: String,
    pub text: String,
    line_ends: Vec<usize>,
}

impl Script {
    /// `FILE:LINE`, for the byte at `offset`.
    pub fn origin(&self, offset: usize) -> String {
        format!("{}:{}", self.name, self.line_ends.partition_point(|&end| end < offset) + 1)
    }

    /// The program that its first line names.
    pub fn interpreter(&self) -> Option<Name> {
        let words = self.text.lines().next()?.strip_prefix("#!")?.split([' ', '/']);
        words.map(|word| Name::Program(word.to_owned())).find(|name| name.package().is_some())
    }

    /// Each line that is not a `#` comment, with its offset. A line that ends in a backslash takes in the next.
    pub fn lines(&self) -> impl Iterator<Item = (usize, String)> {
        let (mut parts, mut offset) = (self.text.split_inclusive('\n'), 0);
        let lines = std::iter::from_fn(move || {
            let (start, mut line) = (offset, String::new());
            for part in parts.by_ref() {
                offset += part.len();
                match part.strip_suffix("\\\n") {
                    Some(continued) => line.extend([continued, " "]),
                    None => return Some((start, line + part.trim_end())),
                }
            }
            (!line.is_empty()).then_some((start, line))
        });
        lines.filter(|(_, line)| !line.trim_start().starts_with('#'))
    }
}

impl Checkout {
    /// `files` are those that a step would get, from `root`.
    pub fn new(root: &Path, mut files: Vec<String>, has_commit: bool) -> Self {
        files.sort();
        Self { root: root.to_owned(), folder: String::new(), files, has_commit }
    }

    pub fn enter(&self, folder: &str) -> Self {
        let start = format!("{folder}/");
        let files = self.under(&start).iter().map(|path| path[start.len()..].to_owned()).collect();
        Self { root: self.root.clone(), folder: self.path(&start), files, has_commit: self.has_commit }
    }

    fn under(&self, start: &str) -> &[String] {
        let rest = &self.files[self.files.partition_point(|path| path.as_str() < start)..];
        &rest[..rest.partition_point(|path| path.starts_with(start))]
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// `file` from the project's root.
    pub fn path(&self, file: &str) -> String {
        format!("{}{file}", self.folder)
    }

    pub fn has(&self, file: &str) -> bool {
        self.files.binary_search_by(|path| path.as_str().cmp(file)).is_ok()
    }

    pub fn first_of<'a>(&self, files: &[&'a str]) -> Option<&'a str> {
        files.iter().copied().find(|file| self.has(file))
    }

    pub fn is_executable(&self, file: &str) -> bool {
        self.root.join(self.path(file)).metadata().is_ok_and(|found| found.permissions().mode() & 0o100 != 0)
    }

    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(String::as_str)
    }

    /// The files that are not hidden, tests, examples or documents.
    pub fn product_files(&self) -> impl Iterator<Item = &str> {
        self.files().filter(|path| !is_in(path, &AUXILIARY))
    }

    /// Those of `product_files` that are not another project's.
    pub fn own_files(&self) -> impl Iterator<Item = &str> {
        self.product_files().filter(|path| !is_in(path, &VENDORED))
    }

    /// The folders right inside `folder` that have a `file` and belong to the product.
    pub fn folders_with(&self, folder: &str, file: &str) -> Vec<String> {
        let start = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let files =
            self.under(&start).iter().filter(|path| file_name(path) == file && !is_in(path, &AUXILIARY));
        let folders =
            files.map(|path| parent(path)).filter(|inner| *inner != folder && parent(inner) == folder);
        folders.map(str::to_owned).collect()
    }

    pub fn has_ending(&self, endings: &[&str]) -> bool {
        self.own_files().any(|path| endings.iter().any(|ending| path.ends_with(ending)))
    }

    /// The folders that hold nothing, beside the product's files or their folders. An archive can have them, and a build may count on them.
    pub fn empty_folders(&self) -> Vec<String> {
        let folders = self.product_files().flat_map(|path| {
            std::iter::successors(Some(parent(path)), |folder| (!folder.is_empty()).then(|| parent(folder)))
        });
        let mut waiting = Vec::from_iter(BTreeSet::from_iter(folders).into_iter().map(str::to_owned));
        let mut empty = BTreeSet::new();
        // A folder with no source in it is entered only while it holds nothing but folders.
        while let Some(folder) = waiting.pop().filter(|_| empty.len() < MAX_EMPTY_FOLDERS) {
            let entries =
                Vec::from_iter(self.root.join(self.path(&folder)).read_dir().into_iter().flatten().flatten());
            let inner = entries.iter().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            let names = inner.filter_map(|entry| entry.file_name().into_string().ok());
            let paths = Vec::from_iter(
                names.filter(|name| !name.starts_with('.')).filter_map(|name| join(&folder, &name)),
            );
            let has_source =
                |folder: &str| folder.is_empty() || !self.under(&format!("{folder}/")).is_empty();
            if entries.is_empty() {
                empty.insert(folder);
            } else if has_source(&folder) || paths.len() == entries.len() {
                waiting.extend(paths.into_iter().filter(|path| !has_source(path)));
            }
        }
        Vec::from_iter(empty)
    }

    /// A folder for outputs in the project's root, where the project has nothing.
    pub fn free_folder(&self, name: &str) -> String {
        free_name(name, |name| self.root.join(name).symlink_metadata().is_ok())
    }

    /// Bytes that are not UTF-8, as in an old comment, are replaced.
    pub fn read(&self, file: &str) -> Option<Script> {
        let path = self.has(file).then(|| self.path(file))?;
        let bytes = read_at_most(&self.root.join(&path), MAX_BYTES).ok()?;
        let text = Document::new(&path, &String::from_utf8_lossy(&bytes)).text().to_owned();
        let line_ends = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        Some(Script { name: printable(&path), text, line_ends })
    }

    /// The file's text; empty if it is not there.
    pub fn text(&self, file: &str) -> String {
        self.read(file).map(|script| script.text).unwrap_or_default()
    }

    pub fn document(&self, file: &str) -> Result<Document> {
        Document::read(&self.root.join(self.path(file)))
    }
}

/// One of our own expressions, for searching a project's scripts.
pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is valid")
}

/// `name`, or else the first of `name-2`, `name-3` and so on that is not taken.
pub fn free_name(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}-{number}")));
    names.find(|name| !is_taken(name)).expect("there is no last number")
}

/// `path` as it is reached from `folder`, if that is inside the checkout. `/src` stands for the checkout.
pub fn join(folder: &str, path: &str) -> Option<String> {
    let whole = if path.starts_with('/') {
        path.strip_prefix("/src")?.to_owned()
    } else {
        format!("{folder}/{path}")
    };
    let mut names = Vec::new();
    for name in whole.split('/').filter(|name| !["", "."].contains(name)) {
        match name {
            ".." => drop(names.pop()?),
            _ => names.push(name),
        }
    }
    Some(names.join("/"))
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn is_in(path: &str, folders: &[&str]) -> bool {
    let is_listed = |name: &str| folders.iter().any(|folder| name.eq_ignore_ascii_case(folder));
    parent(path).split('/').any(|name| name.starts_with('.') || is_listed(name))
}
