//! Explaining how two things differ: the smallest differences, and the kind of each.
//!
//! Equality is decided by bytes alone. Parsers only explain, so a format that is unknown, damaged
//! or past a limit makes the answer coarser and never makes it "the same".

mod bytes;
mod classify;
mod compare;
mod difference;
mod executable;
mod file_type;
pub mod html;
mod receipts;
mod sections;
mod tree;
mod walk;

pub use compare::files;
pub use difference::{Difference, causes};
pub use receipts::{is_receipt, receipts, trees};
pub use tree::{Entry, listings, read_folder};
pub use walk::{Part, walk};

pub use super::archive::container::Kind;
