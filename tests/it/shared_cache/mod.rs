//! Runners that share results through a folder, nginx, MinIO or buildbox-casd.

mod back_ends;
mod compiles;
mod formats;
mod http;
mod incremental;
pub mod runner;
mod s3;
mod secrets;
mod servers;
mod signing;
mod trouble;
mod unkept;
