//! Whether a lock that a manifest names must be made again, and from which file.

use std::path::{Path, PathBuf};

use super::{definition_file, project};
use crate::base::{Document, Error, Result, from_here};
use crate::model::lock::Content;
use crate::model::{Definition, Lock};

pub struct Outdated {
    /// A definition; or the lock itself, if its own definition was edited.
    pub from: PathBuf,
    pub lock: PathBuf,
}

/// `name` is as the manifest in `root` has it. With `update`, every lock in the project that has a definition file is
/// outdated; one above the project is shared with others, and is left alone.
/// `has_changed_files` tells whether a local file that the lock pins has changed.
pub fn find(
    root: &Path,
    name: &str,
    update: bool,
    has_changed_files: impl Fn(&Lock) -> bool,
) -> Result<Option<Outdated>> {
    let Some(path) = project::find_lock(root, name, root) else {
        return Ok(project::unlocked_definition(root, name).map(|(from, lock)| Outdated { from, lock }));
    };
    let document = Document::read(&path)?;
    let lock = Lock::new(&path, Content::parse(&document)?)?;
    let was_edited = Lock::parse(&path, &document).is_err();
    let outdated = |from: &Path| Ok(Some(Outdated { from: from.to_owned(), lock: path.clone() }));
    let Some(file) = definition_file::path_of(&lock)? else {
        return if was_edited || has_changed_files(&lock) { outdated(&path) } else { Ok(None) };
    };
    let has_own_definition = lock.content().origin.as_ref().is_some_and(|origin| origin.was.is_some());
    if definition_file::check_unchanged(&lock).is_ok() {
        let is_inside = path.canonicalize().is_ok_and(|path| path.starts_with(root));
        return match was_edited || update && is_inside || has_changed_files(&lock) {
            true => outdated(if has_own_definition { &path } else { &file }),
            false => Ok(None),
        };
    }

    // The two definitions differ. The hash of the package lists shows which was edited, unless the edit was elsewhere.
    let written = Definition::parse(&Document::read(&file)?)?;
    let has_same_lists = written.request() == lock.content().request;
    let modified = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
    let locked = &lock.content().definition;
    let may_be_edited = has_same_lists
        && modified(&path) > modified(&file)
        && (&written.env, &written.links, &written.check) != (&locked.env, &locked.links, &locked.check);
    match (was_edited, has_same_lists) {
        (true, true) => outdated(&path),
        (false, _) if !has_own_definition && !may_be_edited => outdated(&file),
        _ => {
            let [file, lock] = [&file, &path].map(|path| from_here(path).display());
            Err(Error::input(format!(
                "the definition in {lock} differs from {file}, and either may hold an edit"
            ))
            .hint(format!(
                "`hermetic lock {file} -o {lock}` takes the file's, and `hermetic lock {lock}` the lock's"
            )))
        }
    }
}
