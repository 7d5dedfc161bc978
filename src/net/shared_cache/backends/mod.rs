//! The kinds of shared cache. A new one is a file here that defines a `KIND`, and an entry in `KINDS`.
//!
//! It implements `ObjectStore` if the server only keeps bytes by name, and else `Backend`.

mod folder;
mod grpc;
mod http;
mod s3;

use super::backend::Kind;

pub const KINDS: &[Kind] = &[folder::KIND, http::KIND, s3::KIND, grpc::KIND];
