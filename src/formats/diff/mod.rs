//! Explaining how two things differ: the smallest differences, and the kind of each.
//!
//! Equality is decided by bytes alone. Parsers only explain, so a format that is unknown, damaged
//! or past a limit makes the answer coarser and never makes it "the same".

mod bytes;
mod classify;
mod compare;
mod difference;
mod expand;
#[path = "../archive/container.rs"]
mod format;
pub mod html;
mod program;
mod receipts;
mod tree;
mod walk;

use std::path::Path;

pub use difference::{Difference, Kind, causes};
pub use receipts::{is_receipt, receipts, trees};
pub use tree::{Entry, listings, read_folder};
pub use walk::{Part, walk};

use super::archive::Span;
use crate::base::{IoContext, Result};
use crate::store::Store;

/// How many differences one comparison lists.
const MAX_DIFFERENCES: usize = 1000;

/// How the bytes of two files differ; empty only if they are the same. `name` starts each location.
pub fn files(store: &Store, a: &Path, b: &Path, name: &str) -> Result<Vec<Difference>> {
    let (a, b) = (Span::open(a).cannot_input("read", a)?, Span::open(b).cannot_input("read", b)?);
    let room = expand::room_for(store, a.len() + b.len());
    let found = compare::spans(&room, &a, &b, name, 0).cannot("compare", name)?;
    Ok(found.into_iter().map(|difference| difference.inside(name)).collect())
}

/// Compares `items` in parallel and lists the differences in their order, up to the limit.
fn gather<T: Sync, E: Send>(
    items: &[T],
    compare: impl Fn(&T) -> Result<Vec<Difference>, E> + Sync + Send,
) -> Result<Vec<Difference>, E> {
    use rayon::prelude::*;
    let mut found = Vec::new();
    for batch in items.chunks(256) {
        found.extend(batch.par_iter().map(&compare).collect::<Result<Vec<_>, E>>()?.into_iter().flatten());
        if found.len() > MAX_DIFFERENCES {
            found.truncate(MAX_DIFFERENCES);
            found.push(Difference::cut_short(format!("the list stops at {MAX_DIFFERENCES} differences")));
            break;
        }
    }
    Ok(found)
}
