//! The client: its connections, what the server can do, how a call is retried, and the action cache.

use std::sync::OnceLock;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::api;
use super::api::action_cache_client::ActionCacheClient;
use super::api::capabilities_client::CapabilitiesClient;
use super::endpoint::{Connection, Endpoint};
use super::status::{absent_if_not_found, explain, is_transient, requested_pause};
use crate::base::{Blob, Error, Result};
use crate::net::retry::{Retries, RetryPolicy};
use crate::net::tokio;
use crate::store::Context;

/// The largest answer that is read. A result with many files is far above gRPC's usual 4 MiB.
pub(super) const MAX_ANSWER: usize = 64 << 20;
/// A server that has never answered is more likely misnamed than restarting.
const RETRIES_BEFORE_CONTACT: u32 = 3;

pub struct Client {
    pub(super) cx: Context,
    pub(super) endpoint: Endpoint,
    /// For an answer, or for the next piece of a transfer.
    pub(super) timeout: Duration,
    retry: RetryPolicy,
    /// Separate connections, since a server limits the calls on one, and waits for jobs could take them all.
    pub(super) storage: Connection,
    pub(super) execution: Connection,
    pub(super) logs: Connection,
    limits: OnceLock<Limits>,
}

/// What the server's capabilities allow.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub batch: Option<u64>,
    pub blob: Option<u64>,
    pub executes: bool,
}

/// Why one try at a call failed.
pub(super) enum CallError {
    /// The status says whether another try is worth making.
    Server(Status),
    Final(Error),
}

impl From<Status> for CallError {
    fn from(status: Status) -> Self {
        Self::Server(status)
    }
}

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl Client {
    /// Contacts nothing. The pauses between `retries` double, up to 10 s.
    pub fn new(cx: &Context, endpoint: Endpoint, timeout: Duration, retries: u32) -> Result<Self> {
        let [storage, execution, logs] = endpoint.connections(timeout)?;
        let retry = RetryPolicy::exponential(retries, 2, Duration::from_secs(10));
        Ok(Self {
            cx: cx.clone(),
            endpoint,
            timeout,
            retry,
            storage,
            execution,
            logs,
            limits: OnceLock::new(),
        })
    }

    /// Runs `attempt` until it succeeds, fails for good, or a cancel arrives. One that makes progress
    /// resets the retries that it is given.
    pub(super) fn with_retries<T>(
        &self,
        mut attempt: impl AsyncFnMut(&mut Retries<'_>) -> Result<T, CallError>,
    ) -> Result<T> {
        let token = CancellationToken::new();
        let stop = token.clone();
        let _guard = self.cx.cancel.guard(move || stop.cancel())?;
        let mut retries = self.retry.start(&self.cx.cancel);
        loop {
            let status = match tokio().block_on(token.run_until_cancelled(attempt(&mut retries))) {
                None => return Err(Error::cancelled()),
                Some(Ok(answer)) => return Ok(answer),
                Some(Err(CallError::Final(error))) => return Err(error),
                Some(Err(CallError::Server(status))) => status,
            };
            let never_answers = self.limits.get().is_none() && retries.used() >= RETRIES_BEFORE_CONTACT;
            if !is_transient(&status) || !retries.any_left() || never_answers {
                return Err(explain(&status));
            }
            let pause =
                requested_pause(&status).unwrap_or_default().min(self.timeout).max(retries.next_pause());
            tracing::debug!("trying again in {pause:?}: {}", explain(&status));
            retries.wait_for(pause)?;
        }
    }

    /// If `work` takes too long, fails with the status that a server gives when its own time is up.
    pub(super) async fn timed<T>(&self, work: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        let silent = |_| Status::deadline_exceeded(format!("no answer in {} s", self.timeout.as_secs()));
        tokio::time::timeout(self.timeout, work).await.map_err(silent)?
    }

    /// One request and its answer. The request must be safe to repeat.
    pub(super) fn call<T>(&self, request: impl AsyncFn() -> Result<T, Status>) -> Result<T> {
        self.with_retries(async |_| Ok(self.timed(request()).await?))
    }

    pub(super) fn limits(&self) -> Result<Limits> {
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
            digest_function: super::SHA256,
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
            digest_function: super::SHA256,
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
        let oldest = found.deprecated_api_version.or(found.low_api_version);
        if let Some(oldest) = oldest.filter(|version| version.major > 2) {
            return Err(Error::machine(format!(
                "it needs version {} of the Remote Execution API, and hermetic speaks version 2",
                oldest.major
            )));
        }
        let cache = found.cache_capabilities.unwrap_or_default();
        if !cache.digest_functions.is_empty() && !cache.digest_functions.contains(&super::SHA256) {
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

/// `None` unless it is a SHA-256 digest.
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
