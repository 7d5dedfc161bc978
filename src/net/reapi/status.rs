//! Waiting for a call, trying it again, and saying why it failed.

use std::error::Error as _;
use std::time::Duration;

use bazel_remote_apis::google::rpc;
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use super::{Client, protobuf};
use crate::base::{Error, Result};
use crate::net::tokio;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Counts the failures in a row of one piece of work.
pub(super) struct Tries<'a> {
    client: &'a Client,
    failures: u32,
}

impl Client {
    /// Runs `work` until it ends or a cancel arrives.
    pub(super) fn block<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let token = CancellationToken::new();
        let stop = token.clone();
        let _guard = self.cx.cancel.guard(move || stop.cancel())?;
        tokio().block_on(token.run_until_cancelled(work)).ok_or_else(Error::cancelled)
    }

    /// Fails as a server does whose time is up, if `work` takes too long.
    pub(super) async fn promptly<T>(
        &self,
        work: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        let limit = self.patience.silence;
        let silent = |_| Status::deadline_exceeded(format!("no answer in {} s", limit.as_secs()));
        tokio::time::timeout(limit, work).await.map_err(silent)?
    }

    /// One request and its answer. The request must be safe to repeat.
    pub(super) fn call<T>(&self, request: impl AsyncFn() -> Result<T, Status>) -> Result<T> {
        let mut tries = self.tries();
        loop {
            match self.block(self.promptly(request()))? {
                Ok(answer) => return Ok(answer),
                Err(status) => tries.failed(&status)?,
            }
        }
    }

    pub(super) fn tries(&self) -> Tries<'_> {
        Tries { client: self, failures: 0 }
    }
}

impl Tries<'_> {
    /// Pauses if another try is worth making, and else fails.
    pub fn failed(&mut self, status: &Status) -> Result<()> {
        // A server that has never answered is more likely misnamed than restarting.
        let retries = self.client.patience.retries;
        let retries = if self.client.limits.get().is_some() { retries } else { retries.min(3) };
        if !may_pass(status) || self.failures >= retries {
            return Err(explain(status));
        }
        let usual = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.failures)).min(LONGEST_PAUSE);
        let pause = asked_pause(status).unwrap_or_default().min(self.client.patience.silence).max(usual);
        tracing::debug!("trying again in {pause:?}: {}", explain(status));
        self.failures += 1;
        self.client.block(async { tokio::time::sleep(pause).await })
    }

    pub fn progressed(&mut self) {
        self.failures = 0;
    }
}

/// A lost connection arrives under several of these codes.
pub(super) fn may_pass(status: &Status) -> bool {
    use Code::{Aborted, Cancelled, DeadlineExceeded, Internal, ResourceExhausted, Unavailable, Unknown};
    matches!(
        status.code(),
        Unavailable | Unknown | Internal | Aborted | Cancelled | DeadlineExceeded | ResourceExhausted
    ) && !http_status(status).is_some_and(|http| http.starts_with("40") && !http.starts_with("408"))
}

/// Such as `401 Unauthorized`, if a proxy answered with a page. tonic tells only in its message.
fn http_status(status: &Status) -> Option<&str> {
    Some(status.message().rsplit_once("while receiving response with status: ")?.1)
}

/// The API asks clients to respect a `google.rpc.RetryInfo`.
fn asked_pause(status: &Status) -> Option<Duration> {
    #[derive(Message)]
    struct RetryInfo {
        #[prost(message, optional, tag = "1")]
        delay: Option<protobuf::Duration>,
    }
    let details = rpc::Status::decode(status.details()).ok()?.details;
    let info = details.iter().find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(&info.value[..]).ok()?.delay?;
    Duration::try_from_secs_f64(delay.seconds as f64 + f64::from(delay.nanos) / 1e9).ok()
}

/// A status that came inside an answer.
pub(super) fn check(status: Option<rpc::Status>) -> Result<(), Status> {
    let Some(status) = status.filter(|status| status.code != Code::Ok as i32) else { return Ok(()) };
    Err(Status::with_details(status.code.into(), &status.message, status.encode_to_vec().into()))
}

pub(super) fn absent_if_not_found<T>(answer: Result<T, Status>) -> Result<Option<T>, Status> {
    match answer {
        Err(status) if status.code() == Code::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn explain(status: &Status) -> Error {
    let http = http_status(status);
    let said = match (http, status.source()) {
        (Some(http), _) => format!("it answered with the HTTP status {http}, and not in gRPC"),
        (None, Some(cause)) => root_cause(cause),
        (None, None) => format!("{} ({:?})", status.message(), status.code()),
    };
    // The server chose these words, and they go to a terminal or a CI log.
    let error = Error::machine(said.trim().replace(char::is_control, " "));
    if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied)
        || http.is_some_and(|http| http.starts_with("401") || http.starts_with("403"))
    {
        error.hint("check the token or headers that hold your login")
    } else if error.message.contains("peer certificate") {
        error.hint("to trust a private authority, add it to the system's store or set SSL_CERT_FILE")
    } else {
        error
    }
}

pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_can_ask_for_a_pause() {
        let info = protobuf::Any {
            type_url: "type.googleapis.com/google.rpc.RetryInfo".into(),
            value: vec![0x0a, 0x02, 0x08, 0x07],
        };
        let busy =
            rpc::Status { code: Code::Unavailable as i32, message: "busy".into(), details: vec![info] };
        assert_eq!(asked_pause(&check(Some(busy)).unwrap_err()), Some(Duration::from_secs(7)));
        assert_eq!(asked_pause(&Status::unavailable("busy")), None);
    }
}
