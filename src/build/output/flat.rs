//! `--collect`: the published files in one flat folder, beside whatever else is there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::lock_folder;
use crate::base::{Blob, Error, IoContext, RelPath, Result, from_here, printable};
use crate::model::output_names::STAGING;
use crate::model::{Leaf, Receipt};
use crate::source::snapshot::{self, collected};
use crate::store::{self, Context, Scratch, create_parent};

/// A folder that hermetic adds files to, held against other builds. It lists them, so that they are no source.
pub struct FlatFolder<'a> {
    cx: &'a Context,
    path: PathBuf,
    ours: BTreeSet<String>,
    _turn: File,
}

pub enum Content {
    Stored(Leaf),
    Text(String),
}

impl<'a> FlatFolder<'a> {
    pub fn open(cx: &'a Context, path: &Path) -> Result<Self> {
        let turn = lock_folder(path, &cx.events)?;
        store::sweep(path, STAGING);
        Ok(Self { cx, path: path.to_owned(), ours: collected::read(path), _turn: turn })
    }

    /// Writes all of `files` or, if a file of someone else's is in the way, none.
    pub fn add(mut self, files: &BTreeMap<String, Content>) -> Result<()> {
        let changed =
            Vec::from_iter(files.iter().filter(|(name, content)| !holds(&self.path.join(name), content)));
        let is_foreign =
            |name: &String| !self.ours.contains(name) && self.path.join(name).symlink_metadata().is_ok();
        if let Some((name, _)) =
            changed.iter().find(|(name, _)| is_foreign(name) || collected::LISTS.contains(&&name[..]))
        {
            let path = printable(&from_here(&self.path.join(name)).to_string_lossy());
            return Err(Error::input(format!(
                "{path} is in the way of an output, and hermetic did not write it"
            ))
            .hint("move it away, or choose another folder"));
        }
        let staging = Scratch::new(&self.path, STAGING)?;
        let draft = |index: usize| staging.path().join(index.to_string());
        for (index, (_, content)) in changed.iter().enumerate() {
            self.write(&draft(index), content)?;
        }
        self.ours.retain(|name| self.path.join(name).symlink_metadata().is_ok());
        self.ours.extend(changed.iter().map(|(name, _)| (*name).clone()));
        let (list, text) = collected::list(&self.path, &self.ours);
        self.write(&draft(changed.len()), &Content::Text(text))?;

        let _whole = self.cx.cancel.guard(|| {})?;
        fs::rename(draft(changed.len()), &list).cannot("write", &list)?;
        changed.iter().enumerate().try_for_each(|(index, (name, _))| {
            let path = self.path.join(name);
            create_parent(&path)?;
            fs::rename(draft(index), &path).cannot("write", &path)
        })
    }

    fn write(&self, path: &Path, content: &Content) -> Result<()> {
        let create = |executable| snapshot::create(path, executable).cannot("create", path);
        match content {
            Content::Text(text) => create(false)?.write_all(text.as_bytes()).cannot("write", path),
            Content::Stored(Leaf::Link { link }) => {
                std::os::unix::fs::symlink(link, path).cannot("create", path)
            }
            &Content::Stored(Leaf::File { digest, executable, .. }) => {
                self.cx.store.copy_blob(digest, create(executable)?)
            }
        }
    }
}

fn holds(path: &Path, content: &Content) -> bool {
    let has = |blob: Blob| {
        path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() == blob.size)
            && File::open(path).and_then(|file| Blob::read(&file)).is_ok_and(|found| found == blob)
    };
    match content {
        Content::Text(text) => has(Blob::of(text.as_bytes())),
        Content::Stored(Leaf::Link { link }) => {
            fs::read_link(path).is_ok_and(|found| found == Path::new(link))
        }
        Content::Stored(file) => file.blob().is_some_and(has),
    }
}

/// The receipt's published files by their last names. A symlink is kept if it leads to one of them.
pub fn flatten(receipt: &Receipt) -> Result<BTreeMap<String, Content>> {
    let last = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let mut files = BTreeMap::<String, (&RelPath, &Leaf)>::new();
    for artifact in receipt.artifacts() {
        let name = last(artifact.path.as_str());
        let is_wheel = Path::new(&name).extension().is_some_and(|extension| extension == "whl");
        // Each Python makes the same wheel of a pure package.
        if let Some((other, leaf)) = files.insert(name.clone(), (&artifact.path, &artifact.leaf))
            && !(is_wheel && *leaf == artifact.leaf)
        {
            let message = format!("cannot collect two files of one name: {other} and {}", artifact.path);
            return Err(Error::input(printable(&message)).hint(match name.rsplit('-').nth(1).filter(|_| is_wheel) {
                Some("abi3") => "one abi3 wheel serves all later Pythons: keep only the oldest in `python`, as \"3.N-abi3\"",
                Some("none") => "this wheel serves every Python: keep one in `python`",
                _ => "rename one in its step, give a step `publish = false`, or build fewer jobs",
            }));
        }
    }
    let kept = files.iter().filter_map(|(name, (_, leaf))| {
        let leaf = match leaf {
            Leaf::Link { link } => {
                Leaf::Link { link: Some(last(link)).filter(|to| to != name && files.contains_key(to))? }
            }
            file => (*file).clone(),
        };
        Some((name.clone(), Content::Stored(leaf)))
    });
    Ok(kept.collect())
}
