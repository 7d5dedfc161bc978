//! What a kind of server must offer to be a shared cache.

use bazel_remote_apis::build::bazel::remote::execution::v2::ActionResult;

use super::watchdog::Meter;
use crate::base::{Blob, Result};
use crate::model::ResultKey;

/// Its calls block and come from several threads. They need no timeout: the caller walks away from
/// one that shows too little progress on its meter.
///
/// An error of `Fault::Mismatch` condemns one entry; any other gives up the server for this run.
/// No error holds a credential. No list of blobs has a repeat or an empty blob.
pub trait Backend: Send + Sync {
    fn entry(&self, key: ResultKey) -> Result<Option<ActionResult>>;

    /// Replaces what is there. Every blob that `entry` names has been uploaded.
    fn put_entry(&self, key: ResultKey, entry: &ActionResult) -> Result<()>;

    /// Those that the server lacks.
    fn missing(&self, blobs: &[Blob], meter: &Meter) -> Result<Vec<Blob>>;

    /// From the store, whether or not the server has them.
    fn upload(&self, blobs: &[Blob], meter: &Meter) -> Result<()>;

    /// Into the store, verified. One that is absent or damaged is a mismatch.
    fn download(&self, blobs: &[Blob], meter: &Meter) -> Result<()>;
}
