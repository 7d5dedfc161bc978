//! What a gRPC status means: whether to try again, when, and what to tell the user.

use std::error::Error as _;
use std::time::Duration;

use bazel_remote_apis::google::{protobuf, rpc};
use prost::Message;
use tonic::{Code, Status};

use crate::base::{Error, Result};
use crate::net::{certificate_hint, root_cause};

/// Whether another try may succeed. A lost connection arrives under several of these codes.
pub(super) fn is_transient(status: &Status) -> bool {
    use Code::{Aborted, Cancelled, DeadlineExceeded, Internal, ResourceExhausted, Unavailable, Unknown};
    matches!(
        status.code(),
        Unavailable | Unknown | Internal | Aborted | Cancelled | DeadlineExceeded | ResourceExhausted
    ) && !http_status(status).is_some_and(|http| http.starts_with("40") && !http.starts_with("408"))
}

/// Such as `401 Unauthorized`, if a proxy answered with a page. tonic gives this only as text in its message.
fn http_status(status: &Status) -> Option<&str> {
    let starts = ["while receiving response with status: ", "mapped from HTTP status code "];
    starts.into_iter().find_map(|start| Some(status.message().rsplit_once(start)?.1))
}

/// The API asks clients to respect a `google.rpc.RetryInfo`.
pub(super) fn requested_pause(status: &Status) -> Option<Duration> {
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

/// Fails unless a status that came inside an answer is OK.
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
    let text = match (http, status.source()) {
        (Some(http), _) => format!("it answered with the HTTP status {http}, and not in gRPC"),
        (None, Some(cause)) => root_cause(cause),
        (None, None) => format!("{} ({:?})", status.message(), status.code()),
    };
    // The server chose these words, and they go to a terminal or a CI log.
    let error = Error::machine(text.trim().replace(char::is_control, " "));
    // bazel-remote's words.
    if status.message().contains("exceeds maximum allowed size")
        || http.is_some_and(|http| http.starts_with("413"))
    {
        error.because(crate::base::Cause::TooLarge)
    } else if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied)
        || http.is_some_and(|http| http.starts_with("401") || http.starts_with("403"))
    {
        error.hint("check the token or headers that hold your login")
    } else {
        certificate_hint(status).into_iter().fold(error, Error::hint)
    }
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
        assert_eq!(requested_pause(&check(Some(busy)).unwrap_err()), Some(Duration::from_secs(7)));
        assert_eq!(requested_pause(&Status::unavailable("busy")), None);
    }
}
