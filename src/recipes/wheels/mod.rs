//! The manifest's `[wheels]` table, as ordinary steps and definitions.
//!
//! `steps` works from the table and `hermetic.lock` alone, for every command. `toolchains` also reads the project's
//! build files, and only `hermetic lock` calls it. The steps run the programs in `tools`, which each lock holds, so
//! a later hermetic builds a locked project's wheels in the same way.

mod axes;
mod cibuildwheel;
mod compatibility;
pub mod steps;
pub mod table;
#[cfg(test)]
mod tests;
pub mod toolchains;

pub use axes::{Variant, variants};
