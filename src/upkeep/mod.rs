//! Looking after the cache folder: what it holds, trimming it, and checking it.

mod gc;
mod inventory;
mod trim;
mod verify;

pub use gc::{Limit, collect};
pub use inventory::Inventory;
pub use trim::trim;
pub use verify::verify;
