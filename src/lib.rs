//! Reproducible builds in containers, on toolchains pinned by hash.
//!
//! The promised interface is the command line. Each group of modules below uses only the groups
//! above it; `docs/architecture.md` describes them.

// Values.
mod action;
mod cancel;
#[cfg(test)]
mod capped;
mod contract;
mod definition;
mod digest;
mod document;
mod error;
mod escape;
mod event;
mod explain;
mod image_pin;
mod layout;
mod lockfile;
mod manifest;
mod parallel;
mod path;
mod pattern;
mod pins;
mod receipt;
mod secret;
mod shipped;
mod size;
mod sniff;
mod tree;

// Local.
mod archive;
mod config;
mod confined;
mod context;
mod layer_writer;
#[cfg(test)]
mod mutate;
mod plan;
mod project;
mod snapshot;
mod stamps;
mod store;

// Adapters.
mod attest;
mod diff;
mod fetch;
mod image;
mod inventory;
mod normalize;
mod nvcc;
mod pinned;
mod reapi;
mod remote_cache;
mod runtime;

// Composition.
mod exec;
mod output;
mod resolve;
mod toolchain;

// Use cases.
mod build;
mod bundle;
mod check;
#[cfg(test)]
mod fuzz;
mod pinning;
mod sbom;
mod shell;
mod starter;
mod upkeep;
mod verify;
mod why;

// The command line.
mod cli;

pub use cli::main;
