//! The output folder: what in it is hermetic's, and replacing that with a new build's.

mod commit;
pub mod flat;
mod listing;
mod observations;
pub mod pip_index;
mod sources;

pub use listing::FolderContents;
pub use observations::{Observations, Observed};
pub use sources::{Origins, SourceList};

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use observations::Listed;
use rayon::prelude::*;

use crate::base::{Blob, Cancel, Error, Events, IoContext, RelPath, Result, read_at_most};
use crate::model::output_names::{
    self, CHECKSUMS, GITIGNORE, OBSERVATIONS, PENDING, RECEIPT, SHARED_GITIGNORE, SOURCES,
};
use crate::model::{Artifact, Leaf, Receipt, ReceiptJob, receipt};
use crate::sandbox::writers;
use crate::source::snapshot;
use crate::source::stamps::Stamps;
use crate::store;
use crate::store::{Access, Context, Scratch, Store, acquire, create_parent};

/// An output folder, held against other builds.
pub struct Folder<'a> {
    store: &'a Store,
    contents: FolderContents,
    stamps: Stamps,
    receipt: Option<Receipt>,
    /// The files and folders that hermetic wrote.
    ours: HashSet<PathBuf>,
    /// It is hermetic's folder, but the record of what hermetic wrote is lost.
    forgotten: bool,
    _turn: File,
}

pub fn read_receipt(path: &Path) -> Result<Receipt> {
    Receipt::parse(&read_at_most(path, receipt::MAX_BYTES)?).map_err(|error| error.within(path.display()))
}

/// The absolute path of an output folder, which need not exist, with no symlink in it. `flag` names it.
pub fn locate(out: &Path, project: &Path, flag: &str) -> Result<PathBuf> {
    let mut path = PathBuf::new();
    for part in std::path::absolute(out).cannot_input("find", out)?.components() {
        if part == std::path::Component::ParentDir {
            path.pop();
        } else {
            path.push(part);
            path = path.canonicalize().unwrap_or(path);
        }
    }
    if project.starts_with(&path) {
        return Err(Error::input(format!(
            "the output folder {} would hold the project itself",
            path.display()
        ))
        .hint(format!("give {flag} a folder of its own")));
    }
    if let Some(file) = path.ancestors().find(|part| part.exists() && !part.is_dir()) {
        return Err(Error::input(format!(
            "cannot put outputs in {}: {} is not a folder",
            path.display(),
            file.display()
        )));
    }
    Ok(path)
}

/// Each artifact's path, and the folders above it.
fn paths(receipt: &Receipt) -> impl Iterator<Item = PathBuf> {
    receipt.artifacts().flat_map(|artifact| artifact.path.as_ref().ancestors()).map(Path::to_owned)
}

impl<'a> Folder<'a> {
    pub fn open(cx: &'a Context, path: &Path) -> Result<Self> {
        let (store, turn) = (&cx.store, lock_folder(path, &cx.events)?);
        // A kill during the swap leaves a folder beside this one.
        store::sweep(path.parent().unwrap_or(path), output_names::STAGING);
        let contents = FolderContents::of(path)?;
        let [receipt, pending] = [RECEIPT, PENDING].map(|name| read_receipt(&path.join(name)).ok());
        let mut ours: HashSet<PathBuf> = receipt.iter().chain(&pending).flat_map(paths).collect();
        let marked = contents.holds(".gitignore", GITIGNORE.as_bytes())
            || fs::read(path.join(".gitignore"))
                .is_ok_and(|text| text.starts_with(SHARED_GITIGNORE.as_bytes()));
        if marked || receipt.is_some() || pending.is_some() {
            ours.extend([RECEIPT, CHECKSUMS, SOURCES, OBSERVATIONS, PENDING].map(PathBuf::from));
        }
        ours.extend(marked.then(|| ".gitignore".into()));
        let forgotten = marked && receipt.is_none();
        let stamps = Stamps::load(store, path, writers::will_show);
        Ok(Self { store, stamps, contents, receipt, ours, forgotten, _turn: turn })
    }

    pub fn receipt(&self) -> Option<&Receipt> {
        self.receipt.as_ref()
    }

    fn has(&self, artifact: &Artifact) -> bool {
        self.contents
            .leaf(artifact.path.as_ref(), &self.stamps)
            .is_ok_and(|found| found.as_ref() == Some(&artifact.leaf))
    }

    /// Whether each of the job's artifacts is intact here, or in the store.
    pub fn can_supply(&self, job: &ReceiptJob) -> bool {
        job.artifacts.iter().all(|artifact| {
            artifact.leaf.blob().is_none_or(|blob| self.store.has(blob)) || self.has(artifact)
        })
    }

    /// Nothing in the folder changes until every new file has been written beside it.
    pub fn publish(
        self,
        cancel: &Cancel,
        receipt: &Receipt,
        origins: &Origins,
        mut observations: Observations,
    ) -> Result<()> {
        let artifacts: Vec<&Artifact> = receipt.artifacts().collect();
        let (mut intact, missing): (Vec<&Artifact>, Vec<&Artifact>) =
            artifacts.into_par_iter().partition(|artifact| self.has(artifact));
        let mut files = vec![(CHECKSUMS, receipt.checksums().into_bytes()), (RECEIPT, receipt.bytes())];
        let kept = self.current_listing(origins);
        let file = kept.as_ref().and_then(|kept| kept.leaf.blob()).unwrap_or_else(|| {
            files.insert(0, (SOURCES, origins.list().into_bytes()));
            Blob::of(&files[0].1)
        });
        intact.extend(&kept);
        observations.sources = Some(Listed { origins: origins.id(), file });
        if self.ours.contains(Path::new(".gitignore"))
            || !self.contents.entries.contains_key(Path::new(".gitignore"))
        {
            files.insert(0, (".gitignore", self.gitignore(receipt).into_bytes()));
        }
        let unchanged = missing.is_empty()
            && !self.contents.entries.contains_key(Path::new(PENDING))
            && files.iter().all(|(name, bytes)| self.contents.holds(name, bytes));
        files.insert(0, (OBSERVATIONS, observations.bytes()));
        if unchanged {
            files.truncate(1);
        }
        self.check_room(
            missing
                .iter()
                .map(|artifact| artifact.path.as_ref())
                .chain(files.iter().map(|(name, _)| Path::new(name))),
        )?;

        let staging = Scratch::new(&self.contents.folder, output_names::STAGING)?;
        let draft = staging.path().join("new");
        fs::create_dir(&draft).cannot("create", &draft)?;
        missing.par_iter().try_for_each(|artifact| self.write(&draft, artifact))?;
        for (name, bytes) in &files {
            fs::write(draft.join(name), bytes).cannot("write", self.contents.folder.join(name))?;
        }

        let _whole = cancel.guard(|| {})?;
        if unchanged {
            let path = self.contents.folder.join(OBSERVATIONS);
            fs::rename(draft.join(OBSERVATIONS), &path).cannot("write", &path)?;
        } else {
            let own = files.iter().map(|(name, _)| *name).chain([SOURCES]);
            let wanted = paths(receipt).chain(own.map(PathBuf::from)).collect();
            commit::commit(&self.contents, &self.ours, &wanted, &intact, staging)?;
        }
        self.stamps.save(self.store)
    }

    /// In a folder that the user had files in first, it hides only what is hermetic's.
    fn gitignore(&self, receipt: &Receipt) -> String {
        let mut files = self.contents.entries.iter().filter(|(_, found)| !found.is_dir());
        if self.contents.holds(".gitignore", GITIGNORE.as_bytes())
            || files.all(|(path, _)| self.ours.contains(path))
        {
            return GITIGNORE.to_owned();
        }
        let jobs = receipt.jobs.iter().filter(|job| job.is_published());
        let names = output_names::OWN_FILES.into_iter().chain(jobs.map(|job| job.name.as_str()));
        SHARED_GITIGNORE.to_owned() + &String::from_iter(names.map(|name| format!("/{name}\n")))
    }

    /// The source listing, if the one in the folder was made from `origins` and is intact.
    fn current_listing(&self, origins: &Origins) -> Option<Artifact> {
        let listed = Observations::read(&self.contents.folder)?.sources?;
        let listing = Artifact { path: RelPath::new(SOURCES).ok()?, leaf: Leaf::file(listed.file, false) };
        (listed.origins == origins.id() && self.has(&listing)).then_some(listing)
    }

    /// Fails if writing the `files` would destroy something that hermetic did not write.
    fn check_room<'p>(&self, files: impl Iterator<Item = &'p Path>) -> Result<()> {
        let entries = &self.contents.entries;
        for file in files {
            let above = file.ancestors().skip(1).filter_map(|dir| entries.get_key_value(dir));
            let below = entries.range(file.to_owned()..).take_while(|(path, _)| path.starts_with(file));
            let ours = |path: &Path| self.ours.contains(path) || self.forgotten && path == file;
            if let Some((path, _)) =
                above.filter(|(_, found)| !found.is_dir()).chain(below).find(|(path, _)| !ours(path))
            {
                let path = self.contents.folder.join(path);
                return Err(Error::input(format!(
                    "{} is in the way of an output, and hermetic did not write it",
                    crate::base::printable(&path.to_string_lossy())
                ))
                .hint("move it away, or choose another folder with --out"));
            }
        }
        Ok(())
    }

    fn write(&self, draft: &Path, artifact: &Artifact) -> Result<()> {
        let path = draft.join(&artifact.path);
        create_parent(&path)?;
        match &artifact.leaf {
            Leaf::Link { link } => std::os::unix::fs::symlink(link, &path).cannot("create", &path),
            &Leaf::File { digest, executable, .. } => {
                let file = snapshot::create(&path, executable).cannot("create", &path)?;
                self.store
                    .copy_blob(digest, file)
                    .map_err(|error| error.within(format_args!("cannot publish `{}`", artifact.path)))
            }
        }
    }
}

/// Makes the folder if need be, and holds it against other builds until the file is dropped. The file lock
/// is on the folder itself, so builds with different caches share it.
fn lock_folder(path: &Path, events: &Events) -> Result<File> {
    loop {
        fs::create_dir_all(path).cannot("create", path)?;
        let folder = File::open(path).cannot("open", path)?;
        acquire(&folder, Access::Exclusive, &format!("the output folder {}", path.display()), events)
            .cannot("lock", path)?;
        // The build that we waited for has probably put another folder in this one's place.
        let held = folder.metadata().cannot("read", path)?;
        if fs::metadata(path).is_ok_and(|found| (found.dev(), found.ino()) == (held.dev(), held.ino())) {
            return Ok(folder);
        }
    }
}
