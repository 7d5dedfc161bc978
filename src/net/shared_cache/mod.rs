//! A cache of results that many machines share.
//!
//! Nothing that it sends is believed: each blob is hashed, and the caller judges each record.

mod address;
mod backend;
mod backends;
mod content;
mod entry;
mod objects;
mod watchdog;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use address::Address;
use backend::Backend;
use bazel_remote_apis::build::bazel::remote::execution::v2::ActionResult;
use entry::Entry;
use watchdog::{Meter, Patience};

use crate::base::{Blob, Error, Fault, Result, Task};
use crate::model::{Leaf, ResultKey, Tree, TreeId};
use crate::store::Context;

/// Smaller transfers are over before anyone could read about them.
const SHOWN_BYTES: u64 = 4 << 20;

/// An error of `Fault::Mismatch` is about one entry, and any other about the server.
pub struct SharedCache {
    connection: Arc<Connection>,
    patience: Patience,
}

struct Connection {
    cx: Context,
    address: Address,
    writing: bool,
    backend: OnceLock<Result<Box<dyn Backend>>>,
}

pub enum Lookup {
    Absent,
    Evicted,
    Found(Offer),
}

/// An entry whose outputs have not been downloaded.
pub struct Offer {
    pub record: Vec<u8>,
    pub signature: Option<Vec<u8>>,
    folders: Blob,
}

/// A result whose outputs and log are in the store.
pub struct Parcel<'a> {
    pub record: &'a [u8],
    pub signature: Option<&'a [u8]>,
    pub outputs: &'a Tree,
    pub log: Blob,
    /// The record of the entry that is there now, if there is a sound one.
    pub replaces: Option<Blob>,
}

impl SharedCache {
    /// Costs nothing until the first call.
    pub fn new(cx: &Context, address: Address, writing: bool, timeout: Duration) -> Self {
        let connection = Connection { cx: cx.clone(), address, writing, backend: OnceLock::new() };
        Self { connection: Arc::new(connection), patience: Patience::new(timeout) }
    }

    pub fn address(&self) -> &Address {
        &self.connection.address
    }

    pub fn look_up(&self, key: ResultKey) -> Result<Lookup> {
        let Some(result) = self.call(None, move |backend, _| backend.entry(key))? else {
            return Ok(Lookup::Absent);
        };
        let Some(entry) = Entry::decode(&result)? else { return Ok(Lookup::Evicted) };
        self.download("an entry", entry.description())?;
        let read = |blob: Blob| self.connection.cx.store.read_blob(blob.digest);
        let signature = entry.signature.map(read).transpose()?;
        Ok(Lookup::Found(Offer { record: read(entry.record)?, signature, folders: entry.folders }))
    }

    /// Brings the tree `outputs` and `log`, which the offer's record names, into the store.
    pub fn pull(&self, job: &str, offer: &Offer, outputs: TreeId, log: Blob) -> Result<Arc<Tree>> {
        let store = &self.connection.cx.store;
        let outputs = entry::decode_folders(&store.read_blob(offer.folders.digest)?, outputs)?;
        self.download(&format!("`{job}`"), outputs.listing().values().filter_map(Leaf::blob).chain([log]))?;
        store.put_tree(&outputs).map(|()| outputs)
    }

    /// With `mend`, the blobs that the server seems to have are sent too, since one may be damaged.
    pub fn push(&self, job: &str, key: ResultKey, parcel: &Parcel<'_>, mend: bool) -> Result<()> {
        let store = &self.connection.cx.store;
        let entry = Entry {
            record: store.put_bytes(parcel.record)?,
            signature: parcel.signature.map(|bytes| store.put_bytes(bytes)).transpose()?,
            folders: store.put_bytes(&entry::encode_folders(parcel.outputs))?,
            log: parcel.log,
        };
        self.supply(job, parcel.outputs, entry.description().into_iter().chain([entry.log]), mend)?;
        // Another machine may have pushed its own result in the same moment.
        let is_new = |found: Entry| {
            found == entry || ![Some(entry.record), parcel.replaces].contains(&Some(found.record))
        };
        if self.replace(key, entry.encode())?.is_some_and(is_new) { Ok(()) } else { Err(not_kept()) }
    }

    /// Writes an entry, and gives the one that the server has afterwards. Some servers accept what a
    /// client may not write, and drop it.
    fn replace(&self, key: ResultKey, entry: ActionResult) -> Result<Option<Entry>> {
        let found = self.call(None, move |backend, meter| {
            backend.put_entry(key, &entry)?;
            meter.answered()?;
            backend.entry(key)
        })?;
        Ok(found.as_ref().map(Entry::decode).transpose()?.flatten())
    }

    /// Uploads the files of `outputs`, and `others`: those that the server lacks, or with `mend` all.
    pub fn supply(
        &self,
        job: &str,
        outputs: &Tree,
        others: impl IntoIterator<Item = Blob>,
        mend: bool,
    ) -> Result<()> {
        let mut blobs: Vec<Blob> = outputs.listing().values().filter_map(Leaf::blob).chain(others).collect();
        if self.address().wants_folders() {
            self.connection.cx.store.put_tree(outputs)?;
            blobs.extend(entry::folders_below(outputs).into_values().chain([outputs]).map(Tree::blob));
        }
        let mut blobs = distinct(blobs);
        if !mend {
            blobs = self.call(None, move |backend, meter| backend.missing(&blobs, meter))?;
        }
        let task = self.task(&format!("uploading `{job}`"), &blobs);
        self.call(task, move |backend, meter| backend.upload(&blobs, meter))
    }

    /// Says whether there was an entry, sound or not.
    pub fn evict(&self, key: ResultKey) -> Result<bool> {
        let found = self.call(None, move |backend, _| backend.entry(key));
        match found.and_then(|found| Ok(found.as_ref().map(Entry::decode).transpose()?.flatten())) {
            Ok(None) => Ok(false),
            Err(error) if error.fault != Fault::Mismatch => Err(error),
            _ => self
                .replace(key, entry::tombstone())?
                .map_or(Ok(true), |_| Err(not_kept().blame(Fault::Machine))),
        }
    }

    fn download(&self, what: &str, blobs: impl IntoIterator<Item = Blob>) -> Result<()> {
        let store = &self.connection.cx.store;
        store.put_bytes(b"")?;
        let blobs: Vec<Blob> = blobs.into_iter().filter(|&blob| !store.has(blob)).collect();
        if blobs.iter().any(|blob| blob.size == 0) {
            return Err(Error::mismatch("it gives a wrong size for a blob"));
        }
        let blobs = distinct(blobs);
        if blobs.is_empty() {
            return Ok(());
        }
        let task = self.task(&format!("downloading {what}"), &blobs);
        self.call(task, move |backend, meter| backend.download(&blobs, meter))
    }

    fn task(&self, label: &str, blobs: &[Blob]) -> Option<Task> {
        let bytes = blobs.iter().fold(0_u64, |sum, blob| sum.saturating_add(blob.size));
        (bytes >= SHOWN_BYTES).then(|| self.connection.cx.events.task(label, Some(bytes)))
    }

    fn call<T: Send + 'static>(
        &self,
        task: Option<Task>,
        call: impl FnOnce(&dyn Backend, &Meter) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.connection.cx.cancel.check()?;
        let connection = self.connection.clone();
        self.patience.wait(task, move |meter| {
            let Connection { cx, address, writing, backend } = &*connection;
            call(
                backend.get_or_init(|| address.connect(cx, *writing)).as_deref().map_err(Error::clone)?,
                meter,
            )
        })
    }
}

fn not_kept() -> Error {
    Error::mismatch("the server accepted the entry, and did not keep it")
        .hint("does this login allow writing?")
}

/// Without the empty blob, which every store and server is taken to have.
fn distinct(blobs: impl IntoIterator<Item = Blob>) -> Vec<Blob> {
    let blobs: std::collections::BTreeSet<Blob> = blobs.into_iter().filter(|blob| blob.size > 0).collect();
    blobs.into_iter().collect()
}
