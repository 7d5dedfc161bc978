//! Explaining how two things differ: the smallest differences, and the kind of each.
//!
//! Equality is decided by bytes alone. Parsers only explain, so a format that is unknown, damaged
//! or past a limit makes the answer coarser and never makes it "the same".

mod bytes;
mod classify;
mod compare;
mod difference;
mod equivalence;
mod executable;
mod fatbin;
mod file_type;
pub mod html;
mod layout;
mod lists;
mod receipts;
mod rpm;
mod sections;
mod shifts;
mod tree;
mod walk;

pub use compare::files;
pub use difference::{Difference, causes, indented, is_cut, most_telling};
pub use equivalence::{SetAside, equivalent};
pub use receipts::{is_at_hand, is_receipt, receipts, trees};
pub use tree::{Entry, Listing, listings, read_folder, shown};
pub use walk::{Part, is_archive, walk};

pub use super::archive::container::Kind;
