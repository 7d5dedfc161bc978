//! Whether a lock that a manifest names must be made again, and from which file.

use std::path::{Path, PathBuf};

use super::{definition_file, project};
use crate::base::{Document, Error, Result, from_here};
use crate::model::Lock;
use crate::model::lock::Content;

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
    let content = match Content::parse(&document) {
        Ok(content) => content,
        // As after a merge conflict.
        Err(error) => {
            return match definition_file::usual_places(&path).find(|file| file.is_file()) {
                Some(from) if update => Ok(Some(Outdated { from, lock: path })),
                Some(_) => Err(error.hint("`hermetic lock --update` replaces a damaged lock")),
                None => Err(error),
            };
        }
    };
    let lock = Lock::new(&path, content)?;
    let was_edited = Lock::parse(&path, &document).is_err();
    let outdated = |from: &Path| Ok(Some(Outdated { from: from.to_owned(), lock: path.clone() }));
    let is_stale =
        || was_edited || definition_file::check_unchanged(&lock).is_err() || has_changed_files(&lock);
    let Some(file) = definition_file::origin_file(&lock)? else {
        return if is_stale() { outdated(&path) } else { Ok(None) };
    };
    let has_own_definition = definition_file::has_own_definition(&lock);
    if file.is_as_locked(&lock) {
        let is_inside = path.canonicalize().is_ok_and(|path| path.starts_with(root));
        return match update && is_inside || is_stale() {
            true => outdated(if has_own_definition { &path } else { &file.path }),
            false => Ok(None),
        };
    }

    // The two definitions differ. One that the pins do not fit was edited; but not every edit shows in the pins.
    let (written, locked) = (&file.definition, &lock.content().definition);
    let mut from_file = lock.content().clone();
    from_file.definition = written.clone();
    let file_fits = Lock::parse(&path, &Document::new(&path.to_string_lossy(), &from_file.to_toml())).is_ok();
    let has_same_rest =
        (&written.env, &written.links, &written.check) == (&locked.env, &locked.links, &locked.check);
    let modified = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
    let may_be_edited = file_fits && modified(&path) > modified(&file.path);
    match (has_own_definition, was_edited) {
        (false, true) if file_fits && has_same_rest => outdated(&path),
        (false, false) if !may_be_edited => outdated(&file.path),
        _ => {
            let [file, lock] = [&file.path, &path].map(|path| from_here(path).display());
            Err(Error::input(format!(
                "the definition in {lock} differs from {file}, and either may hold an edit"
            ))
            .hint(format!(
                "`hermetic lock {file} -o {lock}` takes the file's, and `hermetic lock {lock}` the lock's"
            )))
        }
    }
}
