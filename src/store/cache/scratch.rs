//! Temporary folders that are cleaned up even when their owner was killed.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::base::{IoContext, Result, remove_tree};

/// How many letters and digits follow the prefix in a temporary folder's name.
const RANDOM_LENGTH: usize = 12;

/// A folder that its owner keeps locked. If nobody has it locked, its owner has exited, and it may be removed.
pub struct Scratch {
    path: PathBuf,
    _held: File,
}

impl Scratch {
    /// Makes a folder in `parent` whose name starts with `prefix`, after removing abandoned ones.
    pub fn new(parent: &Path, prefix: &str) -> Result<Self> {
        sweep(parent, prefix);
        create_locked(parent, prefix).map(|(path, held)| Self { path, _held: held })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Drops it, with many threads if it is large: a disk that is told of each freed block makes each removal wait.
    /// Nothing else may be changing it, since paths are followed.
    pub fn remove_quickly(self) {
        const FEW: usize = 1000;
        const THREADS: usize = 16;
        let entries = walkdir::WalkDir::new(&self.path).into_iter().flatten();
        let files =
            parking_lot::Mutex::new(entries.filter(|entry| !entry.file_type().is_dir()).skip(FEW).peekable());
        let threads = if files.lock().peek().is_some() { THREADS } else { 0 };
        let remove =
            || std::iter::from_fn(|| files.lock().next()).for_each(|file| drop(fs::remove_file(file.path())));
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(remove))));
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What cannot be removed now is left to a later sweep.
        drop(remove_tree(&self.path));
    }
}

/// A new folder in `parent`, which counts as abandoned once the file is closed.
pub(super) fn create_locked(parent: &Path, prefix: &str) -> Result<(PathBuf, File)> {
    fs::create_dir_all(parent).cannot("create", parent)?;
    loop {
        let made = tempfile::Builder::new().prefix(prefix).rand_bytes(RANDOM_LENGTH).tempdir_in(parent);
        let path = made.cannot("create a folder in", parent)?.keep();
        // Another process's sweep can take the folder before it is locked.
        let held = match File::open(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
            opened => opened.cannot("open", &path)?,
        };
        held.lock().cannot("lock", &path)?;
        if path.exists() {
            return Ok((path, held));
        }
    }
}

/// The temporary folders in `parent` whose owners are gone, each with the lock that is now ours.
pub(super) fn abandoned(parent: &Path, prefix: &str) -> impl Iterator<Item = (PathBuf, File)> {
    fs::read_dir(parent).into_iter().flatten().flatten().filter_map(move |entry| {
        let name = entry.file_name();
        let random = name.as_encoded_bytes().strip_prefix(prefix.as_bytes())?;
        let is_ours = random.len() == RANDOM_LENGTH
            && random.iter().all(u8::is_ascii_alphanumeric)
            && entry.file_type().is_ok_and(|kind| kind.is_dir());
        let folder = is_ours.then(|| File::open(entry.path()).ok())??;
        folder.try_lock().is_ok().then(|| (entry.path(), folder))
    })
}

/// Removes the temporary folders in `parent` whose owners are gone.
pub fn sweep(parent: &Path, prefix: &str) {
    abandoned(parent, prefix).for_each(|(path, _held)| drop(remove_tree(&path)));
}
