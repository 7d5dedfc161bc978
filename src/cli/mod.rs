//! The command line: arguments, rendering and exit codes.

mod commands;
mod flags;
mod global;
mod render;
mod run;
mod save;
#[cfg(test)]
mod tests;

pub use run::main;
