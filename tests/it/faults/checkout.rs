//! A project whose outputs the test can work out by itself.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::fixture::run;

pub const STEPS: &str = r#"
[step.parts]
inputs = ["parts", "extra"]
run = 'mkdir made; for part in parts/*; do cat $part extra > made/${part#parts/}; done'
outputs = ["made"]

[step.whole]
needs = ["parts"]
inputs = []
run = 'cat /in/parts/made/* > all'
outputs = ["all"]
"#;

/// The pinned source.
pub fn extra() -> String {
    "extra\n".repeat(2000)
}

/// Each file's content, by its path.
pub type Files = BTreeMap<String, String>;

pub struct Checkout {
    pub dir: PathBuf,
    parts: Files,
    /// What the last whole build left.
    published: Files,
}

impl Checkout {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, parts: Files::new(), published: Files::new() }
    }

    pub fn set(&mut self, parts: &Files) {
        let folder = self.dir.join("parts");
        fs::create_dir_all(&folder).unwrap();
        for gone in self.parts.keys().filter(|name| !parts.contains_key(*name)) {
            fs::remove_file(folder.join(gone)).unwrap();
        }
        for (name, text) in parts.iter().filter(|(name, text)| self.parts.get(*name) != Some(text)) {
            fs::write(folder.join(name), text).unwrap();
        }
        self.parts = parts.clone();
    }

    pub fn unpublish(&mut self) {
        drop(fs::remove_dir_all(self.out()));
        self.published.clear();
    }

    fn out(&self) -> PathBuf {
        self.dir.join("hermetic-out")
    }

    pub fn expected(&self) -> Files {
        let mut files: Files = self
            .parts
            .iter()
            .map(|(name, text)| (format!("parts/made/{name}"), text.clone() + &extra()))
            .collect();
        files.insert("whole/all".to_owned(), files.values().map(String::as_str).collect());
        files
    }

    /// The artifacts, after checking that the checksums are theirs.
    fn found(&self) -> Files {
        let files =
            ["parts", "whole"].into_iter().flat_map(|job| walkdir::WalkDir::new(self.out().join(job)));
        let read = |path: PathBuf| {
            let text = fs::read_to_string(&path).ok()?;
            Some((path.strip_prefix(self.out()).unwrap().to_str().unwrap().to_owned(), text))
        };
        let files: Files = files.flatten().filter_map(|file| read(file.into_path())).collect();
        if !files.is_empty() || self.out().join("receipt.json").exists() {
            let sums = run(Command::new("sha256sum").args(["-c", "SHA256SUMS"]).current_dir(self.out()));
            assert_eq!(sums.succeeds().stdout.lines().count(), files.len());
            let receipt = fs::read_to_string(self.out().join("receipt.json")).unwrap();
            let sums = fs::read_to_string(self.out().join("SHA256SUMS")).unwrap();
            assert!(sums.lines().all(|line| receipt.contains(&line[..64])), "the receipt is another build's");
        }
        files
    }

    pub fn is_old_or_new(&self) {
        let found = self.found();
        assert!(found == self.published || found == self.expected(), "a mixed output: {:?}", found.keys());
    }

    pub fn is_new(&self) {
        assert!(self.found() == self.expected(), "wrong bytes in {}", self.out().display());
    }

    /// Checks a build that has just succeeded.
    pub fn accept(&mut self) {
        self.is_new();
        self.published = self.expected();
        for folder in [&self.dir, &self.out()] {
            for name in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name()) {
                assert!(
                    name == ".gitignore" || !name.to_str().unwrap().starts_with('.'),
                    "{name:?} was left"
                );
            }
        }
    }
}
