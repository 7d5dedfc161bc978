//! The cache folder, what it records and how it is trimmed, and the user's configuration.

mod cache;
pub mod compiles;
pub mod config;
pub mod confirmed_pins;
mod context;
pub mod gc;
pub mod known_trees;
pub mod results;
#[cfg(test)]
mod tests;
pub mod verify;

pub use cache::*;
pub use config::Config;
pub use context::Context;
