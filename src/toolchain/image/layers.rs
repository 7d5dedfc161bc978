//! Applying an image's layers in order, with the whiteouts by which a layer deletes what lower ones made.
//! Later layers download meanwhile, and the present one is inflated on another thread.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, ScopedJoinHandle};

use super::source::Source;
use crate::base::{Blob, Error, Hashing, IoContext, Result, Task};
use crate::formats::confined::{Confined, UnpackHooks, decompress};
use crate::store::Context;

const CHUNK_BYTES: usize = 256 << 10;
/// Enough that a stretch of small files does not stall the inflater.
const CHUNKS_AHEAD: usize = 64;

pub fn unpack(cx: &Context, source: &dyn Source, layers: &[Blob], dest: &Path) -> Result<()> {
    let root = Confined::open(dest)?;
    let bytes = layers.iter().fold(0u64, |sum, layer| sum.saturating_add(layer.size));
    thread::scope(|scope| {
        let (announce, arrivals) = mpsc::channel();
        let fetching = scope.spawn(move || {
            source.blobs(layers, &|index| announce.send(index).map_err(|_| Error::cancelled()))
        });
        let (mut stored, mut task) = (BTreeSet::new(), None);
        for (index, layer) in layers.iter().enumerate() {
            while !stored.contains(&index) {
                let Ok(arrival) = arrivals.recv() else { return join(fetching) };
                stored.insert(arrival);
            }
            let task = task.get_or_insert_with(|| cx.events.task("unpacking the image", Some(bytes)));
            apply(cx, *layer, &root, task)
                .map_err(|error| error.within(format_args!("layer {}", layer.digest.short())))?;
        }
        join(fetching)
    })
}

pub fn apply(cx: &Context, layer: Blob, root: &Confined, task: &Task) -> Result<()> {
    let path = cx.store.blob_path(layer.digest);
    let file = File::open(&path).cannot("read", &path)?;
    let (unpacked, found) = thread::scope(|scope| {
        let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
        let inflating = scope.spawn(move || {
            let mut blob = Hashing::new(ProgressReader { file, task });
            if let Err(cause) = inflate(&mut blob, &sender) {
                drop(sender.send(Err(cause)));
            }
            // The rest is hashed even after a failure, to tell a damaged cache from a bad layer.
            io::copy(&mut blob, &mut io::sink()).map(|_| blob.finish().1)
        });
        let mut whiteouts = Whiteouts::new(root);
        let unpacked = root.unpack_with(ChunkReader { chunks, chunk: Cursor::default() }, &mut whiteouts);
        (unpacked.and_then(|()| whiteouts.finish()), join(inflating))
    });
    cx.store.check_blob(layer.digest, found.cannot("read", &path)?.digest)?;
    unpacked
}

fn inflate(blob: impl Read + Send, sender: &SyncSender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let mut tar = decompress(blob)?;
    loop {
        let mut chunk = vec![0; CHUNK_BYTES];
        let count = tar.read(&mut chunk)?;
        chunk.truncate(count);
        if count == 0 || sender.send(Ok(chunk)).is_err() {
            return Ok(());
        }
    }
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

struct ChunkReader {
    chunks: Receiver<io::Result<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            self.chunk = Cursor::new(self.chunks.recv().unwrap_or(Ok(Vec::new()))?);
        }
        self.chunk.read(buffer)
    }
}

struct ProgressReader<'a> {
    file: File,
    task: &'a Task,
}

impl Read for ProgressReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).inspect(|count| self.task.advance(*count as u64))
    }
}

const PREFIX: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
/// Layers made on AUFS keep the content of some hard links here.
const AUFS_LINKS: &str = ".wh..wh.plnk";

pub struct Whiteouts<'a> {
    root: &'a Confined,
    /// What this layer has made, and the folders that lead to it.
    upper: HashSet<PathBuf>,
    /// Folders with nothing left in them from lower layers.
    cleared: HashSet<PathBuf>,
}

impl<'a> Whiteouts<'a> {
    pub fn new(root: &'a Confined) -> Self {
        Self { root, upper: HashSet::new(), cleared: HashSet::new() }
    }

    pub fn finish(self) -> Result<()> {
        self.root.remove(AUFS_LINKS)
    }

    /// Where the lower layers' content of the folder `path` lies, if any is left.
    fn lower_folder(&self, path: &Path) -> Result<Option<PathBuf>> {
        // When a layer turns a folder into a symlink, the whiteouts of its old content must not follow the link.
        let mut above = PathBuf::new();
        for name in path {
            above.push(name);
            if !self.upper.contains(&above) {
                break;
            }
            if !self.is_folder(&above) {
                return Ok(None);
            }
        }
        Ok(self.root.resolve(path)?.filter(|real| self.is_folder(real)))
    }

    /// `real` has no symlink before its last name.
    fn is_folder(&self, real: &Path) -> bool {
        fs::symlink_metadata(self.root.path().join(real)).is_ok_and(|found| found.is_dir())
    }

    /// Removes what lower layers made at or under these paths.
    fn hide(&mut self, mut pending: Vec<PathBuf>) -> Result<()> {
        while let Some(real) = pending.pop() {
            if !self.upper.contains(&real) {
                self.root.remove(&real)?;
            } else if self.is_folder(&real) {
                pending.extend(self.lower_content(real)?);
            }
        }
        Ok(())
    }

    fn lower_content(&mut self, folder: PathBuf) -> Result<Vec<PathBuf>> {
        if !self.cleared.insert(folder.clone()) {
            return Ok(Vec::new());
        }
        let path = self.root.path().join(&folder);
        let list = || {
            fs::read_dir(&path)?
                .map(|entry| Ok(folder.join(entry?.file_name())))
                .collect::<std::io::Result<_>>()
        };
        list().cannot("read", &path)
    }
}

impl UnpackHooks for Whiteouts<'_> {
    fn admit(&mut self, path: &Path) -> Result<bool> {
        let parent = path.parent().unwrap_or(path);
        if parent.iter().any(|name| name.as_bytes().starts_with(PREFIX)) {
            return Ok(parent == Path::new(AUFS_LINKS));
        }
        let Some(hidden) = path.file_name().and_then(|name| name.as_bytes().strip_prefix(PREFIX)) else {
            return Ok(true);
        };
        if matches!(hidden, b"" | b"." | b"..") {
            return Err(Error::input(format!("the whiteout {path:?} names no file")));
        }
        if let Some(folder) = self.lower_folder(parent)? {
            let pending = match hidden {
                OPAQUE => self.lower_content(folder)?,
                _ => vec![folder.join(OsStr::from_bytes(hidden))],
            };
            self.hide(pending)?;
        }
        Ok(false)
    }

    fn made(&mut self, real: &Path) {
        for path in real.ancestors() {
            if self.upper.contains(path) {
                break;
            }
            self.upper.insert(path.to_owned());
        }
    }
}
