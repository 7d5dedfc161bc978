//! Keeping secrets out of the cache: searching the files that a step wrote.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::base::secret::Secrets;
use crate::base::{Cause, Error, IoContext, Result, allow, printable, remove_tree};
use crate::formats::diff::{self, Part};
use crate::store::{Context, Store};

fn leak(place: &str, secret: &str) -> Error {
    Error::step(format!("{place} holds {secret}"))
        .because(Cause::StepFailed)
        .hint("keep it out of that file, or leave the file out with a `!` pattern")
}

pub fn check_text(secrets: &Secrets, text: &str, place: impl Fn() -> String) -> Result<()> {
    secrets.find(text.as_bytes()).map_or(Ok(()), |secret| Err(leak(&place(), secret)))
}

/// Fails if the output `name` holds a secret.
pub fn check_content(cx: &Context, secrets: &Secrets, file: &Path, name: &str) -> Result<()> {
    if secrets.is_empty() {
        return Ok(());
    }
    let shown = |place: &str| printable(&secrets.mask(place));
    let warn = |place: &str, why: &str| {
        cx.events.warning(format!("`{}` was not searched for secrets, because {why}", shown(place)));
    };
    search(&cx.store, secrets, file, name, warn)?
        .map_or(Ok(()), |(place, secret)| Err(leak(&format!("the output `{}`", shown(&place)), secret)))
}

/// Searches the bytes of `file`, and all that can be unpacked from them. Gives the place and the secret's name.
fn search<'a>(
    store: &Store,
    secrets: &'a Secrets,
    file: &Path,
    name: &str,
    unreadable: impl Fn(&str, &str),
) -> Result<Option<(String, &'a str)>> {
    let as_it_is = File::open(file).and_then(|file| secrets.find_in(file)).cannot("search", name)?;
    let mut found = as_it_is.map(|secret| (name.to_owned(), secret));
    diff::walk(store, file, name, &mut |at, part| {
        let secret = match part {
            _ if found.is_some() => None,
            Part::Bytes(bytes) => secrets.find_in(bytes.reader())?,
            Part::Text(text) => secrets.find(text.as_bytes()),
            Part::Unreadable(why) => {
                unreadable(&at.join("/"), why);
                None
            }
            Part::Time(_) | Part::Program(_) | Part::LibraryPaths(_) => None,
        };
        found = found.take().or(secret.map(|secret| (at.join("/"), secret)));
        Ok(())
    })?;
    Ok(found)
}

/// The cache may be archived, so no file with one of `secrets` stays among those of a failed step, in `top`.
pub fn remove_secrets(cx: &Context, secrets: &Secrets, top: &Path) -> Result<()> {
    if let Some(name) = remove_from(&cx.store, secrets, top)?.into_iter().min() {
        cx.events
            .notice(format!("files that hold a secret, such as `{name}`, are not kept for `shell --failed`"));
    }
    Ok(())
}

/// Removes all under `top` that has a secret in its name, target or content, and gives the file names.
fn remove_from(store: &Store, secrets: &Secrets, top: &Path) -> Result<Vec<String>> {
    let (mut folders, mut removed) = (vec![top.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        allow(&folder, 0o500).cannot("search", &folder)?;
        for entry in fs::read_dir(&folder).cannot("search", &folder)? {
            let entry = entry.cannot("search", &folder)?;
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            let kind = entry.file_type().cannot("search", &path)?;
            let holds_one = if secrets.find(name.as_bytes()).is_some() {
                true
            } else if kind.is_symlink() {
                secrets.find(fs::read_link(&path).cannot("search", &path)?.as_os_str().as_bytes()).is_some()
            } else if kind.is_file() {
                allow(&path, 0o400).cannot("search", &path)?;
                search(store, secrets, &path, &name, |_, _| ())?.is_some()
            } else {
                false
            };
            if holds_one {
                allow(&folder, 0o700).and_then(|_| remove_tree(&path)).cannot("remove", &path)?;
                removed.push(printable(&secrets.mask(&name)));
            } else if kind.is_dir() {
                folders.push(path);
            }
        }
    }
    Ok(removed)
}
