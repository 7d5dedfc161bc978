//! A client of the Remote Execution API v2: content-addressed storage, the action cache and execution.
//!
//! Its calls block. Each is tried again after a fault that may pass, and ends on a cancel.

mod blobs;
mod endpoint;
mod execute;
mod status;
mod stream;

use std::sync::OnceLock;
use std::time::Duration;

pub use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
pub use bazel_remote_apis::google::protobuf;
pub use blobs::Content;
pub use endpoint::Endpoint;
pub use execute::Ending;

use self::api::action_cache_client::ActionCacheClient;
use self::api::capabilities_client::CapabilitiesClient;
use self::endpoint::Connection;
use self::status::absent_if_not_found;
use crate::base::{Blob, Error, Result};
use crate::store::Context;

/// The largest answer that is read. A result with many files is far above gRPC's usual 4 MiB.
const MAX_ANSWER: usize = 64 << 20;

pub struct Client {
    cx: Context,
    endpoint: Endpoint,
    patience: Patience,
    /// Two connections, since a server limits the calls on one, and waits for jobs could take them all.
    storage: Connection,
    execution: Connection,
    limits: OnceLock<Limits>,
}

/// How long a server that fails is borne with.
#[derive(Clone, Copy)]
pub struct Patience {
    /// For an answer, or for the next piece of a transfer.
    pub silence: Duration,
    /// The pauses between tries start at 0.1 s, and double up to 10 s.
    pub retries: u32,
}

/// What the server's capabilities allow.
#[derive(Clone, Copy)]
struct Limits {
    batch: Option<u64>,
    blob: Option<u64>,
    executes: bool,
}

impl Client {
    /// Contacts nothing.
    pub fn new(cx: &Context, endpoint: Endpoint, patience: Patience) -> Result<Self> {
        let (storage, execution) = endpoint.connections(patience.silence)?;
        Ok(Self { cx: cx.clone(), endpoint, patience, storage, execution, limits: OnceLock::new() })
    }

    fn limits(&self) -> Result<Limits> {
        if let Some(limits) = self.limits.get() {
            return Ok(*limits);
        }
        let request = api::GetCapabilitiesRequest { instance_name: self.endpoint.instance() };
        let found = self.call(async || {
            CapabilitiesClient::new(self.storage.clone()).get_capabilities(request.clone()).await
        })?;
        let limits = Limits::new(found.into_inner())?;
        Ok(*self.limits.get_or_init(|| limits))
    }

    pub fn action_result(&self, action: Blob) -> Result<Option<api::ActionResult>> {
        let request = api::GetActionResultRequest {
            instance_name: self.endpoint.instance(),
            action_digest: Some(to_wire(action)),
            ..Default::default()
        };
        self.call(async || {
            let answer = self.action_cache().get_action_result(request.clone()).await;
            absent_if_not_found(answer.map(tonic::Response::into_inner))
        })
    }

    /// The API wants the action, its command and the result's blobs to be uploaded first.
    pub fn set_action_result(&self, action: Blob, result: api::ActionResult) -> Result<()> {
        let request = api::UpdateActionResultRequest {
            instance_name: self.endpoint.instance(),
            action_digest: Some(to_wire(action)),
            action_result: Some(result),
            ..Default::default()
        };
        self.call(async || self.action_cache().update_action_result(request.clone()).await).map(drop)
    }

    fn action_cache(&self) -> ActionCacheClient<Connection> {
        ActionCacheClient::new(self.storage.clone()).max_decoding_message_size(MAX_ANSWER)
    }
}

impl Limits {
    fn new(found: api::ServerCapabilities) -> Result<Self> {
        const SHA256: i32 = api::digest_function::Value::Sha256 as i32;
        let oldest = found.deprecated_api_version.or(found.low_api_version);
        if let Some(oldest) = oldest.filter(|version| version.major > 2) {
            return Err(Error::machine(format!(
                "it needs version {} of the Remote Execution API, and hermetic speaks version 2",
                oldest.major
            )));
        }
        let cache = found.cache_capabilities.unwrap_or_default();
        if !cache.digest_functions.is_empty() && !cache.digest_functions.contains(&SHA256) {
            return Err(Error::machine("it does not take SHA-256 digests"));
        }
        let limit = |bytes: i64| u64::try_from(bytes).ok().filter(|bytes| *bytes > 0);
        Ok(Self {
            batch: limit(cache.max_batch_total_size_bytes),
            blob: limit(cache.max_cas_blob_size_bytes),
            executes: found.execution_capabilities.is_some_and(|execution| execution.exec_enabled),
        })
    }
}

pub fn to_wire(blob: Blob) -> api::Digest {
    api::Digest { hash: blob.digest.hex(), size_bytes: blob.size as i64 }
}

/// `None` if it is no SHA-256 digest.
pub fn from_wire(digest: &api::Digest) -> Option<Blob> {
    Some(Blob { digest: digest.hash.parse().ok()?, size: digest.size_bytes.try_into().ok()? })
}

#[cfg(test)]
mod tests {
    use bazel_remote_apis::build::bazel::semver::SemVer;

    use super::*;

    #[test]
    fn capabilities_that_rule_hermetic_out_are_named() {
        let with_digests = |functions: &[api::digest_function::Value]| api::ServerCapabilities {
            cache_capabilities: Some(api::CacheCapabilities {
                digest_functions: functions.iter().map(|function| *function as i32).collect(),
                ..Default::default()
            }),
            ..Default::default()
        };
        use api::digest_function::Value::{Blake3, Sha256};
        let limits = Limits::new(with_digests(&[Blake3, Sha256])).unwrap();
        assert_eq!((limits.batch, limits.blob, limits.executes), (None, None, false));
        assert!(Limits::new(with_digests(&[Blake3])).err().unwrap().message.contains("SHA-256"));

        let low_api_version = Some(SemVer { major: 3, ..Default::default() });
        let later = api::ServerCapabilities { low_api_version, ..with_digests(&[Sha256]) };
        assert!(Limits::new(later).err().unwrap().message.contains("version 3"));
    }
}
