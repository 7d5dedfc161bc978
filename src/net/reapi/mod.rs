//! A client of the Remote Execution API v2: content-addressed storage, the action cache and execution.
//!
//! Its calls block. Each is tried again after a transient failure, and ends on a cancel.

mod blobs;
mod client;
mod endpoint;
mod execute;
mod live_log;
mod status;

pub use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
pub use bazel_remote_apis::google::protobuf;
pub use blobs::Content;
pub use client::{Client, from_wire, to_wire};
pub use endpoint::Endpoint;
pub use execute::{ExecutionStatus, Progress};

const SHA256: i32 = api::digest_function::Value::Sha256 as i32;
