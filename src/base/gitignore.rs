//! Git's ignore rules, as they apply in one folder.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix_ignore::glob::Pattern;
use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::wildmatch::Mode;

use super::error::{IoContext, Result};

/// The ignore files that apply in a folder, the strongest first.
#[derive(Clone, Default)]
pub struct Rules {
    innermost: Option<Arc<IgnoreFile>>,
    /// Git's `core.ignoreCase`.
    fold_case: bool,
}

struct IgnoreFile {
    /// The folder that its patterns start from, with a slash at the end.
    base: PathBuf,
    patterns: Vec<Pattern>,
    outer: Option<Arc<IgnoreFile>>,
}

impl Rules {
    pub fn new(fold_case: bool) -> Self {
        Self { innermost: None, fold_case }
    }

    /// Adds the `.gitignore` of `folder`. Like git, it passes over a symlink.
    pub fn with_gitignore(&self, folder: &Path) -> Result<Self> {
        let file = folder.join(".gitignore");
        if file.is_symlink() { Ok(self.clone()) } else { self.with_file(&file, folder) }
    }

    /// Adds `file`, if it is there, with patterns that start from `base`.
    pub fn with_file(&self, file: &Path, base: &Path) -> Result<Self> {
        if !file.is_file() {
            return Ok(self.clone());
        }
        Ok(self.with_patterns(&std::fs::read(file).cannot_input("read", file)?, base))
    }

    /// Adds the lines of `text`, as patterns that start from `base`.
    #[must_use]
    pub fn with_patterns(&self, text: &[u8], base: &Path) -> Self {
        let patterns: Vec<_> = gix_ignore::parse(text, false).map(|(pattern, ..)| pattern).collect();
        if patterns.is_empty() {
            return self.clone();
        }
        let file = IgnoreFile { base: base.join(""), patterns, outer: self.innermost.clone() };
        Self { innermost: Some(Arc::new(file)), ..*self }
    }

    /// `path` lies in the folder that these rules are for.
    pub fn ignore(&self, path: &Path, is_folder: bool) -> bool {
        let case = if self.fold_case { Case::Fold } else { Case::Sensitive };
        let mut files = std::iter::successors(self.innermost.as_deref(), |file| file.outer.as_deref());
        let decisive = files.find_map(|file| {
            let path = path.as_os_str().as_bytes().strip_prefix(file.base.as_os_str().as_bytes())?;
            let name = memchr::memrchr(b'/', path).map(|slash| slash + 1);
            file.patterns.iter().rev().find(|pattern| {
                let mode = Mode::NO_MATCH_SLASH_LITERAL;
                pattern.matches_repo_relative_path(path.into(), name, Some(is_folder), case, mode)
            })
        });
        decisive.is_some_and(|pattern| !pattern.is_negative())
    }
}
