//! A running step's log, on its way to the screen and into the store.

use std::fs;
use std::io::{self, Write};

use tempfile::NamedTempFile;

use super::Attempt;
use super::disk::Complaints;
use crate::base::secret::{Filter, ProxyLogins};
use crate::base::{Blob, Event, Hashing, IoContext, Result};
use crate::store::Context;

pub struct Log<'a> {
    cx: &'a Context,
    job: &'a str,
    file: Hashing<NamedTempFile>,
    written: io::Result<()>,
    filter: Filter<'static>,
    pub complaints: Complaints,
}

impl<'a> Log<'a> {
    /// A step that `has_network` is given the proxy's address, whose login is then masked.
    pub fn start(cx: &'a Context, attempt: &Attempt<'a>, has_network: bool) -> Result<Self> {
        let file = cx.store.temp_file()?;
        if let Some(path) = attempt.live_log {
            let link = file.path().with_extension("live");
            // Without hard links, the empty file that is there stays.
            drop(fs::hard_link(file.path(), &link).and_then(|()| fs::rename(&link, path)));
        }
        let filter = if has_network { ProxyLogins::of_this_process().filter() } else { Filter::default() };
        Ok(Self {
            cx,
            job: attempt.job,
            file: Hashing::new(file),
            written: Ok(()),
            filter,
            complaints: Complaints::default(),
        })
    }

    pub fn add(&mut self, piece: &[u8]) {
        let piece = self.filter.pass(piece);
        self.pass_on(&piece);
    }

    /// For the end of the stream.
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
