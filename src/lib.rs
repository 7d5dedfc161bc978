//! Reproducible builds in containers, on toolchains pinned by hash.
//!
//! Each module is a layer, and uses only those listed before it; `docs/contributing.md` describes them.
//! The promised interface is the command line.

mod base;

mod model;

mod recipes;

mod store;

mod formats;

mod net;

mod source;

mod sandbox;

mod toolchain;

mod dependencies;

mod build;

mod audit;

mod cli;

// Fuzzing crosses the layers, and calls what the library does not export.
#[cfg(test)]
#[path = "../tests/fuzz/mod.rs"]
mod fuzz;

pub use cli::main;
