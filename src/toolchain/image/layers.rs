//! Applying layers in order, while later ones download and the present one is inflated on another thread.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, ScopedJoinHandle};

use super::source::Source;
use super::whiteout::Whiteouts;
use crate::base::{Blob, Error, Hashing, IoContext, Result, Task};
use crate::formats::confined::{Confined, decompress};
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

fn apply(cx: &Context, layer: Blob, root: &Confined, task: &Task) -> Result<()> {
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
