//! Showing a remote job's log once: first what the service streams, then the rest of the stored log.

use std::fs::File;
use std::io::{self, Read, Write};

use crate::base::{Blob, Event, Hashing, IoContext, Result};
use crate::store::Context;

/// Shows what is written to it as a job's output.
struct Screen<'a> {
    cx: &'a Context,
    job: &'a str,
}

/// What has been shown of one run.
pub struct Output<'a>(Hashing<Screen<'a>>);

impl<'a> Output<'a> {
    pub fn new(cx: &'a Context, job: &'a str) -> Self {
        Self(Hashing::new(Screen { cx, job }))
    }

    pub fn show(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).expect("the screen takes every write");
    }

    /// Shows the rest of `log`; or all of it, if it does not start with what was streamed.
    pub fn finish(self, log: Blob) -> Result<()> {
        let (mut screen, shown) = self.0.finish();
        let store = &screen.cx.store;
        if shown.size == 0 {
            return store.copy_blob(log.digest, screen);
        }
        store.copy_blob(log.digest, io::sink())?;
        let path = store.blob_path(log.digest);
        let mut file = File::open(&path).cannot("read", &path)?;
        if Blob::read((&mut file).take(shown.size)).cannot("read", &path)? != shown {
            return store.copy_blob(log.digest, screen);
        }
        io::copy(&mut file, &mut screen).cannot("read", &path).map(drop)
    }
}

impl Write for Screen<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.cx.events.emit(Event::JobOutput { job: self.job, bytes });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
