//! A shared cache in a folder, such as a network mount.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;

use bytes::Bytes;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use url::Url;

use crate::base::{IoContext, Result};
use crate::net::shared_cache::content::{Chunks, Upload};
use crate::net::shared_cache::objects::Objects;
use crate::store::{TAG, TAG_FILE, create_parent};

const CHUNK: u64 = 256 << 10;

pub struct Folder {
    root: PathBuf,
    writing: bool,
}

impl Folder {
    pub fn open(url: &Url, writing: bool) -> Result<Self> {
        let folder = Self { root: url.to_file_path().expect("the address was checked"), writing };
        if writing && !fs::read_dir(&folder.root).is_ok_and(|mut entries| entries.next().is_some()) {
            // The tag keeps a cache inside a checkout out of the source. If it cannot be written,
            // the folder is not there, which is reported below.
            drop(folder.put_bytes(TAG_FILE, TAG.into()));
        }
        fs::read_dir(&folder.root).cannot("open", &folder.root)?;
        Ok(folder)
    }

    /// The object's path. A writer marks it as just used, so that the folder can be trimmed by age.
    fn visit(&self, name: &str) -> PathBuf {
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
        let draft = tempfile::Builder::new()
            .rand_bytes(16)
            .make_in(path.with_file_name(""), |at| File::create_new(at));
        let mut draft = draft.cannot("write", &path)?;
        for chunk in chunks {
            draft.write_all(&chunk?).cannot("write", &path)?;
        }
        draft.into_temp_path().persist(&path).map_err(|failure| failure.error).cannot("write", &path)
    }
}

impl Objects for Folder {
    fn has(&self, name: &str, size: u64) -> Result<bool> {
        Ok(fs::metadata(self.visit(name)).is_ok_and(|found| found.len() == size))
    }

    fn get(&self, name: &str) -> Result<Option<Chunks>> {
        let path = self.visit(name);
        let file = match File::open(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.cannot("read", &path)?,
        };
        Ok(Some(Box::new(std::iter::from_fn(move || {
            let mut chunk = Vec::with_capacity(CHUNK as usize);
            match (&file).take(CHUNK).read_to_end(&mut chunk).cannot("read", &path) {
                Ok(0) => None,
                read => Some(read.map(|_| chunk.into())),
            }
        }))))
    }

    fn put_bytes(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.put(name, [Ok(bytes.into())])
    }

    fn put_blob(&self, name: &str, upload: &Upload) -> Result<()> {
        upload.settling(|| self.put(name, upload.chunks(CHUNK)?))
    }
}
