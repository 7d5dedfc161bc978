//! The top of a step's root: one writable file system, with the toolchain mounted into it part by part.
//!
//! `rename` and `link` work only within one mount. So `/src` and the temporary folders are plain folders
//! of the mount at `/`, and the folders above them are kept from the step by their modes.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::mounts::{self, resolve};
use crate::base::{IoContext, Result, entries, remove_tree};
use crate::model::contract::{SOURCE_DIR, TEMPORARY_DIRS};
use crate::model::definition::MOUNT_POINTS;
use crate::store::create_parent;

/// The mode of a folder that is neither the step's nor part of the read-only toolchain.
const CLOSED: u32 = 0o555;

/// Paths are from the root, with no symlink in them.
pub struct Frame {
    /// The empty folders that the step may write in, with their modes.
    temporary: Vec<(PathBuf, u32)>,
    /// The folders above those, each before what is in it.
    above: Vec<PathBuf>,
    parts: Vec<(PathBuf, Part)>,
}

enum Part {
    Folder,
    File,
    Link(PathBuf),
    /// Something else is mounted there.
    MountPoint,
}

impl Frame {
    pub fn around(toolchain: &Path) -> Result<Self> {
        let mut frame = Self { temporary: Vec::new(), above: Vec::new(), parts: Vec::new() };
        for (folder, mode) in TEMPORARY_DIRS {
            let real =
                resolve(toolchain, folder)?.strip_prefix(toolchain).expect("it stays inside").to_owned();
            frame.above.extend(real.ancestors().skip(1).map(Path::to_owned));
            frame.temporary.push((real, mode));
        }
        frame.above.sort();
        frame.above.dedup();
        for folder in frame.above.iter().filter(|folder| toolchain.join(folder).is_dir()) {
            for entry in fs::read_dir(toolchain.join(folder)).cannot("list", folder)? {
                let entry = entry.cannot("list", folder)?;
                let (path, kind) =
                    (folder.join(entry.file_name()), entry.file_type().cannot("list", folder)?);
                let is = |absolute: &str| path == Path::new(&absolute[1..]);
                if is(SOURCE_DIR)
                    || frame.above.contains(&path)
                    || frame.temporary.iter().any(|own| own.0 == path)
                {
                    continue;
                }
                let part = match kind {
                    _ if MOUNT_POINTS.into_iter().any(is) => Part::MountPoint,
                    _ if kind.is_dir() => Part::Folder,
                    _ if kind.is_symlink() => Part::Link(fs::read_link(entry.path()).cannot("read", &path)?),
                    _ => Part::File,
                };
                frame.parts.push((path, part));
            }
        }
        frame.parts.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(frame)
    }

    /// Removes all but `/src` and the temporary folders from the `top` that an earlier process left.
    pub fn clear(&self, top: &Path) -> Result<()> {
        let temporary = self.temporary.iter().map(|(folder, _)| folder);
        let mut kept = Vec::from_iter(temporary.chain(&self.above).map(|folder| top.join(folder)));
        kept.push(top.join(&SOURCE_DIR[1..]));
        for folder in self.above.iter().map(|folder| top.join(folder)).filter(|folder| folder.exists()) {
            mounts::make_folder(&folder, 0o755)?;
            // The process may have put a symlink in a folder's place.
            let is_kept = |path: &PathBuf| kept.contains(path) && !path.is_symlink() && path.is_dir();
            for old in entries(&folder).into_iter().filter(|path| !is_kept(path)) {
                remove_tree(&old).cannot("remove", &old)?;
            }
        }
        Ok(())
    }

    /// Makes the temporary folders in `top`, and the mount points and links in `below`, which is a lower
    /// layer of `top` or the same folder.
    pub fn make_in(&self, top: &Path, below: &Path) -> Result<()> {
        self.temporary.iter().try_for_each(|(folder, mode)| mounts::make_folder(&top.join(folder), *mode))?;
        for (path, part) in &self.parts {
            let path = below.join(path);
            create_parent(&path)?;
            match part {
                Part::Folder | Part::MountPoint => fs::create_dir(&path),
                Part::File => File::create_new(&path).map(drop),
                Part::Link(target) => symlink(target, &path),
            }
            .cannot("create", &path)?;
        }
        self.above.iter().try_for_each(|folder| mounts::make_folder(&top.join(folder), CLOSED))
    }

    /// A mount of a read-only mount is read-only too.
    pub fn mount_parts(&self, toolchain: &Path, root: &Path) -> Result<()> {
        let mut mounted = self.parts.iter().filter(|(_, part)| matches!(part, Part::Folder | Part::File));
        mounted.try_for_each(|(path, _)| mounts::bind(&toolchain.join(path), &root.join(path)))
    }
}
