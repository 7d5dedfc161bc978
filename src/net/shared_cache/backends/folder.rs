//! A shared cache in a folder, such as a network mount.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use bytes::Bytes;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};

use crate::base::{IoContext, Result};
use crate::net::shared_cache::backend::{Backend, CacheError, Kind, Target, check_no_query};
use crate::net::shared_cache::objects::{self, ObjectStore, Upload};
use crate::net::transfer::{CHUNK_BYTES, Chunks, read_chunks};
use crate::store::{TAG, TAG_FILE, create_parent};

pub const KIND: Kind = Kind {
    schemes: &["file"],
    form: "file:///FOLDER",
    check: |text, url| match url.to_file_path() {
        Ok(_) if text.trim_start().starts_with("file:/") => check_no_query(url),
        _ => Err("the folder's path must be absolute"),
    },
    connect,
    needs_network: false,
    needs_folder_blobs: false,
};

struct Folder {
    root: PathBuf,
    writing: bool,
}

fn connect(target: &Target) -> Result<Box<dyn Backend>> {
    let folder =
        Folder { root: target.url.to_file_path().expect("the address was checked"), writing: target.writing };
    if folder.writing && !fs::read_dir(&folder.root).is_ok_and(|mut entries| entries.next().is_some()) {
        // The tag keeps a cache inside a checkout out of the source. If it cannot be written,
        // the folder is not there, which is reported below.
        drop(folder.put_bytes(TAG_FILE, TAG.into()));
    }
    fs::read_dir(&folder.root).cannot("open", &folder.root)?;
    Ok(objects::backend(&target.cx, folder))
}

impl Folder {
    /// The object's path. A writer marks it as just used, so that the folder can be trimmed by age.
    fn touch(&self, name: &str) -> PathBuf {
        let (path, now) = (self.root.join(name), Timespec { tv_sec: 0, tv_nsec: UTIME_NOW });
        if self.writing {
            let times = Timestamps { last_access: now, last_modification: now };
            let _ = rustix::fs::utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW);
        }
        path
    }

    fn put(&self, name: &str, chunks: impl IntoIterator<Item = Result<Bytes>>) -> Result<()> {
        let path = self.root.join(name);
        create_parent(&path)?;
        // Opened by hand, so that the umask and not a temporary file's 0600 says who may read it.
        let temporary = tempfile::Builder::new()
            .rand_bytes(16)
            .make_in(path.with_file_name(""), |at| File::create_new(at));
        let mut temporary = temporary.cannot("write", &path)?;
        for chunk in chunks {
            temporary.write_all(&chunk?).cannot("write", &path)?;
        }
        temporary.into_temp_path().persist(&path).map_err(|failure| failure.error).cannot("write", &path)
    }
}

impl ObjectStore for Folder {
    fn has(&self, name: &str, size: u64) -> Result<bool> {
        Ok(fs::metadata(self.touch(name)).is_ok_and(|found| found.len() == size))
    }

    fn get(&self, name: &str) -> Result<Option<Chunks>> {
        let path = self.touch(name);
        let file = match File::open(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.cannot("read", &path)?,
        };
        Ok(Some(Box::new(read_chunks(file).map(move |chunk| chunk.cannot("read", &path)))))
    }

    fn put_bytes(&self, name: &str, bytes: Vec<u8>) -> Result<(), CacheError> {
        Ok(self.put(name, [Ok(bytes.into())])?)
    }

    fn put_blob(&self, name: &str, upload: &Upload) -> Result<(), CacheError> {
        Ok(upload.allow_commit(|| self.put(name, upload.chunks(CHUNK_BYTES)?))?)
    }
}
