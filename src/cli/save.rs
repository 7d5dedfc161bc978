//! Writing a file that a command makes, so that it is never seen half written.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use super::render::streams::say;
use crate::base::{IoContext, Result, from_here, secret};
use crate::formats::diff::html::Page;
use crate::model::output_names;
use crate::source::project::LOCKS_FOLDER;
use crate::store::Scratch;

/// Replaces a regular file, or the one that a link leads to, only once `write` has succeeded.
/// Anything else, such as `/dev/stdout`, is written through.
pub fn save(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    if path.parent() == Some(Path::new("/dev")) || path.metadata().is_ok_and(|found| !found.is_file()) {
        return write(&File::create(path).cannot_input("write", path)?);
    }
    let target = path.canonicalize().or_else(|_| std::path::absolute(path)).cannot_input("find", path)?;
    let scratch = Scratch::new(target.parent().unwrap_or(&target), output_names::STAGING)?;
    let draft = scratch.path().join("draft");
    let file = File::create_new(&draft).cannot("write", path)?;
    write(&file)?;
    file.sync_all().and_then(|()| fs::rename(&draft, &target)).cannot("write", path)
}

pub fn save_bytes(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    save(path, |mut file| file.write_all(bytes.as_ref()).cannot("write", path))
}

/// Writes a report, with this process's command line in it.
pub fn save_page(path: &Path, page: &Page<'_>) -> Result<()> {
    let arguments =
        Vec::from_iter(std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()));
    let words = ["hermetic"].into_iter().chain(arguments.iter().map(String::as_str));
    page.save(path, &secret::mask(&shlex::try_join(words).expect("no argument holds a NUL")))
}

/// Writes a file in the folder of locks under `root` or keeps the existing one, and tells the user which it did.
pub fn write_or_keep(root: &Path, name: &str, text: &str) -> Result<()> {
    let folder = root.join(LOCKS_FOLDER);
    fs::create_dir_all(&folder).cannot("create", &folder)?;
    let path = folder.join(name);
    say(format_args!(
        "{} {}",
        if create(&path, text)? { "wrote" } else { "kept the existing" },
        from_here(&path).display()
    ));
    Ok(())
}

/// Writes a new file. Returns false if something is at `path` already.
pub fn create(path: &Path, text: &str) -> Result<bool> {
    let mut file = match File::create_new(path) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => return Ok(false),
        created => created.cannot("create", path)?,
    };
    // A partial file is removed, or the next run would keep it.
    file.write_all(text.as_bytes()).inspect_err(|_| drop(fs::remove_file(path))).cannot("write", path)?;
    Ok(true)
}
