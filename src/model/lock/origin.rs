//! Finding the definition file that a lock was made from, and telling whether it has changed since.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::Lock;
use crate::base::{Digest, Document, Error, Result};
use crate::model::definition::Definition;
use crate::model::image_ref::Reference;

/// In a lock only where the file is not at a usual place, or where the lock's own definition was edited.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// From the lock's folder.
    path: PathBuf,
    /// What the file said when the lock's own definition was edited away from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    was: Option<Digest>,
}

/// A definition file, with the hash of its definition as this lock would hold it.
struct File {
    path: PathBuf,
    digest: Digest,
}

fn digest(definition: &Definition) -> Digest {
    Digest::of(serde_json::to_vec(definition).expect("a definition has string keys"))
}

impl Lock {
    /// Fails if the definition file is there and no longer says what was locked.
    pub fn check_origin(&self) -> Result<()> {
        let Some(file) = self.origin_file()? else { return Ok(()) };
        let was = self.content.origin.as_ref().and_then(|origin| origin.was);
        if Some(file.digest) == was || file.digest == digest(&self.content.definition) {
            return Ok(());
        }
        let here = std::env::current_dir().unwrap_or_default();
        let [definition, lock] =
            [&*file.path, self.path()].map(|path| path.strip_prefix(&here).unwrap_or(path).display());
        Err(Error::input(format!(
            "{lock} is stale: its definition {definition} has changed since it was locked"
        ))
        .hint(format!("run `hermetic lock {definition} -o {lock}`, which keeps the pins that still fit")))
    }

    /// Records that this lock was made from the definition file `file`, which has no symlink among its folders.
    #[must_use]
    pub fn made_from(mut self, file: &Path) -> Self {
        let is_usual = self.usual_places().find(|path| path.is_file()).is_some_and(|path| path == file);
        // A pipe cannot be read again.
        let is_lasting = file.is_file() && !file.starts_with("/dev") && !file.starts_with("/proc");
        self.content.origin =
            (is_lasting && !is_usual).then(|| Origin { path: self.path_to(file), was: None });
        self
    }

    /// Records that this lock was made from the definition in `old`, which may have been edited there.
    pub fn remade_from(mut self, old: &Self) -> Result<Self> {
        let Some(file) = old.origin_file()?.filter(|_| old.path == self.path) else { return Ok(self) };
        self = self.made_from(&file.path);
        if file.digest != digest(&self.content.definition) {
            self.content.origin = Some(Origin { path: self.path_to(&file.path), was: Some(file.digest) });
        }
        Ok(self)
    }

    fn path_to(&self, file: &Path) -> PathBuf {
        crate::base::path::relative(file, &self.real_dir())
    }

    fn real_dir(&self) -> PathBuf {
        self.dir().canonicalize().unwrap_or_else(|_| self.dir().to_owned())
    }

    /// `images/NAME.toml` for `lockfiles/NAME.lock`, and `NAME.toml` beside any lock.
    fn usual_places(&self) -> impl Iterator<Item = PathBuf> {
        let (dir, name) =
            (self.real_dir(), Path::new(self.path.file_name().unwrap_or_default()).with_extension("toml"));
        let images = dir.ends_with("lockfiles").then(|| dir.with_file_name("images").join(&name));
        images.into_iter().chain([dir.join(name)])
    }

    fn origin_file(&self) -> Result<Option<File>> {
        let dir = self.real_dir();
        let path = match &self.content.origin {
            Some(origin) => {
                let path = dir.join(&origin.path);
                let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
                folder
                    .zip(path.file_name())
                    .map(|(folder, name)| folder.join(name))
                    .filter(|path| path.is_file())
            }
            None => self.usual_places().find(|path| path.is_file()),
        };
        let Some(path) = path else { return Ok(None) };
        let document = Document::read(&path)?;
        let is_other = |keys: toml::Table| !keys.contains_key("image") && !keys.contains_key("conda");
        let mut definition: Definition = match document.parse() {
            // Another program's file can have the same name.
            Err(_) if self.content.origin.is_none() && document.parse().is_ok_and(is_other) => {
                return Ok(None);
            }
            parsed => {
                parsed.map_err(|error| error.hint(format!("it is the definition of {}", self.name())))?
            }
        };
        if let Some(text) = &mut definition.image
            && let Ok(asked) = text.get_ref().parse::<Reference>()
            && let moved = asked.clone().moved(path.parent().unwrap_or(&dir), &dir)
            && moved != asked
        {
            *text = Spanned::new(text.span(), moved.to_string());
        }
        Ok(Some(File { digest: digest(&definition), path }))
    }
}
