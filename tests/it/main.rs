//! End-to-end tests of the `hermetic` binary, a file for each behaviour.

#[macro_use(apply)]
extern crate macro_rules_attribute;

// It comes first, so that the other modules see its macro.
#[macro_use]
mod harness;

mod audit;
mod build;
mod casd;
mod check;
mod ci_services;
mod compiles;
mod conformance;
mod cures;
mod dependencies;
mod dice;
mod diff;
mod engine;
mod examples;
mod executor;
mod faults;
mod first_use;
mod fixture;
mod gpu;
mod house;
mod image;
mod incremental;
mod init;
mod live_view;
mod local_cache;
mod messages;
mod native;
mod normalize;
mod nvcc;
mod pipeline;
mod reproduce;
mod shared_cache;
mod toolchain;
mod wheels;

fn main() -> std::process::ExitCode {
    harness::main()
}
