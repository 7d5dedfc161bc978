//! A cache of results that many machines share.
//!
//! Nothing that it sends is trusted: each blob is hashed, and the caller checks each record.

mod address;
mod backend;
mod backends;
mod entry;
mod objects;
mod watchdog;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use address::Address;
pub use backend::CacheError;
use backend::{Backend, Target};
use entry::Entry;
use watchdog::{Progress, Watchdog};

use super::reapi::api::ActionResult;
use super::transfer::total_size;
use crate::base::{Blob, Error, Task};
use crate::model::{Leaf, ResultKey, Tree, TreeId};
use crate::store::{Context, Store};

type Result<T, E = CacheError> = std::result::Result<T, E>;

/// A smaller transfer is over too soon to be worth a progress line.
const SHOWN_BYTES: u64 = 4 << 20;
const NOT_KEPT: &str = "the server accepted the entry, and did not keep it";
const NOT_KEPT_HINT: &str = "does this login allow writing?";

pub struct SharedCache {
    address: Address,
    connection: Arc<Connection>,
    watchdog: Watchdog,
}

/// Is made on the first call, and shared with the threads that calls run on.
struct Connection {
    target: Target,
    backend: OnceLock<Result<Box<dyn Backend>, Error>>,
}

pub enum Lookup {
    Absent,
    Evicted,
    Found(FoundEntry),
}

/// An entry whose outputs have not been downloaded.
pub struct FoundEntry {
    pub record: Vec<u8>,
    pub signature: Option<Vec<u8>>,
    folders: Blob,
}

/// A result to push. Its outputs and log are in the store.
pub struct NewEntry<'a> {
    pub record: &'a [u8],
    pub signature: Option<&'a [u8]>,
    pub outputs: &'a Tree,
    pub log: Blob,
    /// The record of the entry that is there now, if it can be read.
    pub replaces: Option<Blob>,
}

impl SharedCache {
    /// Costs nothing until the first call.
    pub fn new(cx: &Context, address: Address, writing: bool, timeout: Duration) -> Self {
        let target =
            Target { cx: cx.clone(), url: address.url.clone(), headers: address.headers.clone(), writing };
        let connection = Arc::new(Connection { target, backend: OnceLock::new() });
        Self { address, connection, watchdog: Watchdog::new(timeout) }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn look_up(&self, key: ResultKey) -> Result<Lookup> {
        let Some(result) = self.call(None, move |backend, _| backend.entry(key))? else {
            return Ok(Lookup::Absent);
        };
        let Some(entry) = decode(Some(result))? else { return Ok(Lookup::Evicted) };
        self.download("an entry", entry.description())?;
        let read = |blob: Blob| self.store().read_blob(blob.digest);
        let signature = entry.signature.map(read).transpose()?;
        Ok(Lookup::Found(FoundEntry { record: read(entry.record)?, signature, folders: entry.folders }))
    }

    /// Brings the tree `outputs` and `log`, which the entry's record names, into the store.
    pub fn pull(&self, job: &str, found: &FoundEntry, outputs: TreeId, log: Blob) -> Result<Arc<Tree>> {
        let folders = self.store().read_blob(found.folders.digest)?;
        let outputs = entry::decode_folders(&folders, outputs).map_err(CacheError::Entry)?;
        self.download(&format!("`{job}`"), outputs.listing().values().filter_map(Leaf::blob).chain([log]))?;
        self.store().put_tree(&outputs)?;
        Ok(outputs)
    }

    /// With `overwrite`, the blobs that the server seems to have are sent too, since one may be damaged.
    pub fn push(&self, job: &str, key: ResultKey, new: &NewEntry<'_>, overwrite: bool) -> Result<()> {
        let store = self.store();
        let entry = Entry {
            record: store.put_bytes(new.record)?,
            signature: new.signature.map(|bytes| store.put_bytes(bytes)).transpose()?,
            folders: store.put_bytes(&entry::encode_folders(new.outputs))?,
            log: new.log,
        };
        self.upload(job, new.outputs, entry.description().into_iter().chain([entry.log]), overwrite)?;
        // Another machine may have pushed its own result in the same moment.
        let is_new = |found: Entry| {
            found == entry || ![Some(entry.record), new.replaces].contains(&Some(found.record))
        };
        if self.replace(key, entry.encode())?.is_some_and(is_new) {
            return Ok(());
        }
        Err(CacheError::Entry(Error::mismatch(NOT_KEPT).hint(NOT_KEPT_HINT)))
    }

    /// Uploads the files of `outputs`, and `others`: those that the server lacks, or with `overwrite` all.
    pub fn upload(
        &self,
        job: &str,
        outputs: &Tree,
        others: impl IntoIterator<Item = Blob>,
        overwrite: bool,
    ) -> Result<()> {
        let mut blobs: Vec<Blob> = outputs.listing().values().filter_map(Leaf::blob).chain(others).collect();
        if self.address.kind.needs_folder_blobs {
            self.store().put_tree(outputs)?;
            blobs.extend(entry::folders_below(outputs).into_values().chain([outputs]).map(Tree::blob));
        }
        let mut blobs = distinct(blobs);
        if !overwrite {
            blobs = self.call(None, move |backend, progress| backend.missing(&blobs, progress))?;
        }
        let task = self.task(&format!("uploading `{job}`"), &blobs);
        self.call(task, move |backend, progress| backend.upload(&blobs, progress))
    }

    /// Says whether there was an entry, usable or not.
    pub fn evict(&self, key: ResultKey) -> Result<bool, Error> {
        match self.call(None, move |backend, _| backend.entry(key)).and_then(decode) {
            Ok(None) => return Ok(false),
            Err(CacheError::Server(error)) => return Err(error),
            Ok(Some(_)) | Err(CacheError::Entry(_)) => {}
        }
        let left = self.replace(key, entry::tombstone()).map_err(|failure| failure.error().clone())?;
        left.map_or(Ok(true), |_| Err(Error::machine(NOT_KEPT).hint(NOT_KEPT_HINT)))
    }

    /// Writes an entry, and gives the one that the server has afterwards. Some servers accept what a
    /// client may not write, and drop it.
    fn replace(&self, key: ResultKey, entry: ActionResult) -> Result<Option<Entry>> {
        self.call(None, move |backend, progress| {
            backend.put_entry(key, &entry)?;
            progress.answered()?;
            decode(backend.entry(key)?)
        })
    }

    /// Brings those of `blobs` that the store lacks into it, each checked against its hash.
    pub fn download(&self, what: &str, blobs: impl IntoIterator<Item = Blob>) -> Result<()> {
        self.store().put_bytes(b"")?;
        let blobs: Vec<Blob> = blobs.into_iter().filter(|&blob| !self.store().has(blob)).collect();
        if blobs.iter().any(|blob| blob.size == 0) {
            return Err(CacheError::entry("it gives a wrong size for a blob"));
        }
        let blobs = distinct(blobs);
        if blobs.is_empty() {
            return Ok(());
        }
        let task = self.task(&format!("downloading {what}"), &blobs);
        self.call(task, move |backend, progress| backend.download(&blobs, progress))
    }

    fn store(&self) -> &Store {
        &self.connection.target.cx.store
    }

    fn task(&self, label: &str, blobs: &[Blob]) -> Option<Task> {
        let bytes = total_size(blobs.iter().copied());
        (bytes >= SHOWN_BYTES).then(|| self.connection.target.cx.events.task(label, Some(bytes)))
    }

    /// Connects if need be, and runs `call` under the watchdog.
    fn call<T: Send + 'static>(
        &self,
        task: Option<Task>,
        call: impl FnOnce(&dyn Backend, &Progress) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.connection.target.cx.cancel.check()?;
        let (connection, connect) = (self.connection.clone(), self.address.kind.connect);
        self.watchdog.run(task, move |progress| {
            let backend = connection.backend.get_or_init(|| connect(&connection.target));
            call(backend.as_deref().map_err(Error::clone)?, progress)
        })?
    }
}

/// `None` for no entry, and for an evicted one.
fn decode(found: Option<ActionResult>) -> Result<Option<Entry>> {
    found.map_or(Ok(None), |found| Entry::decode(&found).map_err(CacheError::Entry))
}

/// Without the empty blob, which every store and server is taken to have.
fn distinct(blobs: impl IntoIterator<Item = Blob>) -> Vec<Blob> {
    let blobs: std::collections::BTreeSet<Blob> = blobs.into_iter().filter(|blob| blob.size > 0).collect();
    blobs.into_iter().collect()
}
