//! The kinds of shared cache.

pub mod folder;
pub mod grpc;
pub mod http;
pub mod s3;
