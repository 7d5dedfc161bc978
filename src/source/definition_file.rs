//! Finding the definition file that a lock was made from, and telling whether it has changed since.

use std::path::{Path, PathBuf};

use super::requirements;
use crate::base::path::relative;
use crate::base::{Digest, Document, Error, Result, from_here};
use crate::model::definition::words;
use crate::model::lock::Origin;
use crate::model::{Definition, Lock};

/// A definition file.
pub(super) struct File {
    pub path: PathBuf,
    /// As this lock would hold it, with its paths from the lock's folder.
    pub definition: Definition,
    digest: Digest,
}

impl File {
    /// Whether it says what it said when `lock` was made.
    pub fn is_as_locked(&self, lock: &Lock) -> bool {
        let was = lock.content().origin.as_ref().and_then(|origin| origin.was);
        Some(self.digest) == was || self.digest == Digest::of_json(&lock.content().definition)
    }
}

/// Whether the definition inside the lock was edited away from its file, and then locked.
pub fn has_own_definition(lock: &Lock) -> bool {
    lock.content().origin.as_ref().is_some_and(|origin| origin.was.is_some())
}

/// Fails if the definition file, or a file of its `requirements`, is there and no longer says what was locked.
pub fn check_unchanged(lock: &Lock) -> Result<()> {
    let Some(file) = origin_file(lock)? else { return check_requirements(lock, lock.path()) };
    if file.is_as_locked(lock) {
        let definition = if has_own_definition(lock) { lock.path() } else { file.path.as_path() };
        return check_requirements(lock, definition);
    }
    let [definition, lock] = [&*file.path, lock.path()].map(|path| from_here(path).display());
    Err(Error::input(format!("{lock} is stale: its definition {definition} has changed since it was locked"))
        .hint(format!("run `hermetic lock {definition} -o {lock}`, which keeps the pins that still fit")))
}

/// Fails if the files of the definition's `requirements` no longer ask for what was locked.
/// `definition` is the file to lock again. If that is the lock, which works alone, those files may be absent.
fn check_requirements(lock: &Lock, definition: &Path) -> Result<()> {
    let paths = requirements::paths(&lock.content().definition, &real_dir(lock));
    let is_alone = definition == lock.path() && !paths.iter().any(|path| path.exists());
    if paths.is_empty()
        || is_alone
        || Some(requirements::read_all(&paths)?.digest()) == lock.content().requirements
    {
        return Ok(());
    }
    let files = words(&lock.content().definition.requirements).join(", ");
    let [definition, lock] = [definition, lock.path()].map(|path| from_here(path).display());
    Err(Error::input(format!(
        "{lock} is stale: the requirements in {files} have changed since it was locked"
    ))
    .hint(format!("run `hermetic lock {definition} -o {lock}`, which keeps the pins that still fit")))
}

/// Records that `lock` was made from the definition file `file`, which has no symlink among its folders.
pub fn made_from(lock: Lock, file: &Path) -> Lock {
    let is_usual = usual_places(lock.path()).find(|path| path.is_file()).is_some_and(|path| path == file);
    // A pipe cannot be read again.
    let is_lasting = file.is_file() && !file.starts_with("/dev") && !file.starts_with("/proc");
    let origin = (is_lasting && !is_usual).then(|| Origin { path: path_to(&lock, file), was: None });
    lock.with_origin(origin)
}

/// Records that `lock` was made from the definition in `old`, which may have been edited there.
pub fn remade_from(lock: Lock, old: &Lock) -> Result<Lock> {
    let Some(file) = origin_file(old)?.filter(|_| old.path() == lock.path()) else { return Ok(lock) };
    if file.digest == Digest::of_json(&lock.content().definition) {
        return Ok(made_from(lock, &file.path));
    }
    let origin = Origin { path: path_to(&lock, &file.path), was: Some(file.digest) };
    Ok(lock.with_origin(Some(origin)))
}

/// The file that the lock was made from, if it is there.
pub fn path_of(lock: &Lock) -> Result<Option<PathBuf>> {
    Ok(origin_file(lock)?.map(|file| file.path))
}

fn path_to(lock: &Lock, file: &Path) -> PathBuf {
    relative(file, &real_dir(lock))
}

fn real_dir(lock: &Lock) -> PathBuf {
    lock.dir().canonicalize().unwrap_or_else(|_| lock.dir().to_owned())
}

/// `images/NAME.toml` for `lockfiles/NAME.lock`, and `NAME.toml` beside any lock.
pub(super) fn usual_places(lock: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let dir = lock.parent().unwrap_or(lock);
    let dir = dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
    let name = Path::new(lock.file_name().unwrap_or_default()).with_extension("toml");
    let images = dir.ends_with("lockfiles").then(|| dir.with_file_name("images").join(&name));
    images.into_iter().chain([dir.join(name)])
}

pub(super) fn origin_file(lock: &Lock) -> Result<Option<File>> {
    let dir = real_dir(lock);
    let path = match &lock.content().origin {
        Some(origin) => {
            let path = dir.join(&origin.path);
            let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
            folder.zip(path.file_name()).map(|(folder, name)| folder.join(name)).filter(|path| path.is_file())
        }
        None => usual_places(lock.path()).find(|path| path.is_file()),
    };
    let Some(path) = path else { return Ok(None) };
    let document = Document::read(&path)?;
    let is_other = |keys: toml::Table| !keys.contains_key("image") && !keys.contains_key("conda");
    let mut definition: Definition = match document.parse() {
        // Another program's file can have the same name.
        Err(_) if lock.content().origin.is_none() && document.parse().is_ok_and(is_other) => {
            return Ok(None);
        }
        parsed => parsed.map_err(|error| error.hint(format!("it is the definition of {}", lock.name())))?,
    };
    definition.move_paths(path.parent().unwrap_or(&dir), &dir);
    Ok(Some(File { digest: Digest::of_json(&definition), path, definition }))
}
