//! What every layer needs: errors, events, cancellation, digests, paths and patterns.

pub mod cancel;
pub mod digest;
pub mod document;
pub mod env;
pub mod error;
pub mod escape;
pub mod event;
pub mod folders;
pub mod gitignore;
pub mod json;
pub mod parallel;
pub mod path;
pub mod pattern;
pub mod search;
pub mod secret;
pub mod size;

pub use cancel::Cancel;
pub use digest::{Blob, Digest, Hashing};
pub use document::{Document, read_at_most};
pub use error::{Cause, Error, Fault, IoContext, Place, Result};
pub use escape::printable;
pub use event::{Event, Events, Task};
pub use folders::{allow, entries, remove_tree, walk_sorted};
pub use path::{RelPath, from_disk, from_here, to_disk};
pub use pattern::{Cursor, Pattern, Patterns};
