//! Looking after the cache folder: what it holds, trimming it, and checking it.

mod collect;
pub mod inventory;
mod trim;

pub use collect::{Limit, collect};
pub use inventory::Inventory;
pub use trim::trim;
