//! Reading and rewriting archives, compressed files and compiled Python, which anyone may have made.
//!
//! Each format is one module that implements `Handler`, and is listed in `registry.rs`. The readers
//! copy no content: a member is a `Span` of the file that holds it.

mod access;
mod budget;
mod codec;
pub mod container;
pub mod error;
pub mod handler;
pub mod members;
mod object_reader;
mod padding;
mod registry;
mod span;
mod times;

// The formats.
mod ar;
mod compressed;
mod cpio;
mod pyc;
pub mod tar;
pub mod zip;

pub use ar::clear_library_times;
pub use budget::{ExpansionBudget, Spool};
pub use codec::{Codec, decompress};
pub use object_reader::ObjectReader;
pub use registry::Format;
pub use span::{CHUNK, Span, le_number};
