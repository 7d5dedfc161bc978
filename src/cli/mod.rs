//! The command line: arguments, rendering and exit codes.

mod commands;
mod flags;
mod global;
mod render;
mod run;
mod save;
mod signals;
#[cfg(test)]
mod tests;

pub use run::main;
