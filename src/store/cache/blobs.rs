//! Bytes stored under their SHA-256. A tree is stored as a blob for each of its folders.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Area, Store};
use crate::base::{Blob, Cause, Digest, Error, IoContext, Result};
use crate::model::{Node, Tree, TreeId};

impl Store {
    /// Whoever reads this file directly must hash what it reads; see `check_blob`.
    pub fn blob_path(&self, digest: Digest) -> PathBuf {
        let hex = digest.hex();
        self.area(Area::Blobs).join(format!("{}/{hex}", &hex[..2]))
    }

    /// Whether the blob is there. If so, it is marked as used, which keeps gc from it.
    pub fn has(&self, blob: Blob) -> bool {
        self.contains(blob) && self.mark_used(&self.blob_path(blob.digest))
    }

    /// Like `has`, without marking: gc may take the blob at any time, unless a marked result holds it.
    ///
    /// Only the size is compared, until this process meets damage. From then on each blob is hashed once,
    /// so that one more try repairs every blob that a build needs.
    pub fn contains(&self, blob: Blob) -> bool {
        fs::metadata(self.blob_path(blob.digest)).is_ok_and(|found| found.len() == blob.size)
            && (self.evictions() == 0 || self.is_sound(blob.digest))
    }

    fn is_sound(&self, digest: Digest) -> bool {
        let sound = || self.sound.lock();
        let mut is_sound = sound().contains(&digest);
        if !is_sound && self.copy_blob(digest, io::sink()).is_ok() {
            sound().insert(digest);
            is_sound = true;
        }
        is_sound
    }

    pub fn put(&self, reader: impl Read) -> Result<Blob> {
        let mut file = self.temp_file()?;
        let blob =
            Blob::copy(reader, file.as_file_mut()).cannot("store a file in", self.area(Area::Blobs))?;
        self.adopt(file.into_temp_path(), blob.digest)?;
        Ok(blob)
    }

    pub fn put_bytes(&self, bytes: &[u8]) -> Result<Blob> {
        let blob = Blob::of(bytes);
        if !self.has(blob) {
            self.write(&self.blob_path(blob.digest), bytes)?;
        }
        Ok(blob)
    }

    /// Takes over a file from `temp_file` whose bytes the caller hashed to `digest`.
    pub fn adopt(&self, file: tempfile::TempPath, digest: Digest) -> Result<()> {
        self.move_in(file, &self.blob_path(digest))
    }

    /// Copies a blob to `writer`, and fails at the end if the bytes were not the right ones.
    pub fn copy_blob(&self, digest: Digest, writer: impl Write) -> Result<()> {
        let path = self.blob_path(digest);
        let file = match File::open(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                self.damaged.fetch_add(1, Ordering::Relaxed);
                return Err(
                    Error::mismatch(format!("the cache has lost {digest}")).because(Cause::CacheDamage)
                );
            }
            opened => opened.cannot("read", &path)?,
        };
        self.check_blob(digest, Blob::copy(file, writer).cannot("copy", &path)?.digest)
    }

    /// The bytes of a small blob, verified.
    pub fn read_blob(&self, digest: Digest) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy_blob(digest, &mut bytes)?;
        Ok(bytes)
    }

    /// How many blobs and kept folders this process has found damaged or lost. Work that failed on one can be tried again.
    pub fn evictions(&self) -> usize {
        self.damaged.load(Ordering::Relaxed)
    }

    /// Evicts a blob that was read and hashed to something else, so that the next try makes it anew.
    pub fn check_blob(&self, expected: Digest, found: Digest) -> Result<()> {
        if found == expected {
            return Ok(());
        }
        let path = self.blob_path(expected);
        // Another process may have found the same damage, and been first.
        drop(fs::remove_file(&path));
        self.damaged.fetch_add(1, Ordering::Relaxed);
        Err(Error::mismatch(format!(
            "{} was damaged\n  expected {expected}\n  found    {found}",
            path.display()
        ))
        .because(Cause::CacheDamage)
        .hint("it has been removed from the cache; run the command again"))
    }

    /// Writes each folder that is not there, also below one that is, since any blob can be lost.
    pub fn put_tree(&self, tree: &Tree) -> Result<()> {
        for (_, node) in tree.entries() {
            if let Node::Folder(child) = node {
                self.put_tree(child)?;
            }
        }
        if self.has(tree.blob()) { Ok(()) } else { self.put_bytes(&tree.encode()).map(drop) }
    }

    /// Folders that are the same in `similar` are taken from there, and not read.
    pub fn read_tree(&self, id: TreeId, similar: Option<&Arc<Tree>>) -> Result<Arc<Tree>> {
        if let Some(same) = similar.filter(|tree| tree.id() == id) {
            return Ok(same.clone());
        }
        Tree::decode(&self.read_blob(id.0)?, |name, id| {
            self.read_tree(id, similar.and_then(|tree| tree.folder(name)))
        })
    }
}
