//! A running step's log, on its way to the screen and into the store.

use std::fs;
use std::io::{self, Write};

use tempfile::NamedTempFile;

use super::{Attempt, disk};
use crate::base::search::StreamSearch;
use crate::base::secret::{Filter, Secrets};
use crate::base::{Blob, Event, Hashing, IoContext, Result};
use crate::store::Context;

pub struct Log<'a> {
    cx: &'a Context,
    job: &'a str,
    file: Hashing<NamedTempFile>,
    written: io::Result<()>,
    filter: Filter<'a>,
    /// Whether the log tells of a full disk.
    pub complaints: StreamSearch<'static>,
}

impl<'a> Log<'a> {
    pub fn start(cx: &'a Context, attempt: &Attempt<'a>, secrets: &'a Secrets) -> Result<Self> {
        let file = cx.store.temp_file()?;
        if let Some(path) = attempt.live_log {
            let link = file.path().with_extension("live");
            // On a file system without hard links, the live log stays empty.
            drop(fs::hard_link(file.path(), &link).and_then(|()| fs::rename(&link, path)));
        }
        let filter = secrets.filter();
        let (file, complaints) = (Hashing::new(file), disk::search_for_complaints());
        Ok(Self { cx, job: attempt.job, file, written: Ok(()), filter, complaints })
    }

    pub fn add(&mut self, piece: &[u8]) {
        let piece = self.filter.pass(piece);
        self.pass_on(&piece);
    }

    /// At the end of the stream, passes on what the filter has held back.
    pub fn flush(&mut self) {
        let rest = std::mem::take(&mut self.filter).finish();
        self.pass_on(&rest);
    }

    fn pass_on(&mut self, bytes: &[u8]) {
        if self.written.is_ok() {
            self.written = self.file.write_all(bytes);
        }
        self.complaints.read(bytes);
        self.cx.events.emit(Event::JobOutput { job: self.job, bytes });
    }

    pub fn store(self) -> Result<Blob> {
        self.written.cannot("write the log in", self.cx.store.root())?;
        let (file, log) = self.file.finish();
        self.cx.store.adopt(file.into_temp_path(), log.digest).map(|()| log)
    }
}
