//! A file for each command.

pub mod attest;
pub mod build;
pub mod bundle;
pub mod cache;
pub mod check;
pub mod completions;
pub mod diff;
pub mod doctor;
pub mod fetch;
pub mod image;
pub mod init;
pub mod key;
pub mod lock;
mod lock_wheels;
pub mod log;
pub mod man;
pub mod plan;
pub mod reproduce;
pub mod sbom;
pub mod schema;
pub mod shell;
pub mod verify;
pub mod why;
pub mod work;
